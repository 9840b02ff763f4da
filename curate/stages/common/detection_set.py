"""The picks as a data set for a detector: `coco/` or `yolo/`."""

from collections.abc import Collection

import pyarrow as pa

from ... import storage
from ...data.boxes import writing
from ...data.decode import decode
from ...data.formats import stem
from ...data.sources import fetch
from ...data.writers.loose_files import file_name
from ...runfolder import paths
from ...runfolder.boxes import annotations_of
from ...runfolder.embeddings import REF_COLUMNS, refs_of
from ...runfolder.manifest import Manifest
from ...runfolder.record import Run, StageState
from .held_out import without_ids

FOLDERS = {"coco": paths.COCO, "yolo": paths.YOLO}
COLUMNS = [*REF_COLUMNS, "width", "height", "annotations"]


def write_detection_set(
    run: Run, picks: pa.Table, seed: pa.Table | None, left_out: Collection[str], state: StageState
) -> None:
    """From rows with `COLUMNS`. A pick has the same name as in `picks/`, which is written first."""
    folder = run.path(FOLDERS[run.settings.export.format])
    storage.remove(folder)  # what a stopped export left under `work/`, where this path leads for now
    pick_names = Manifest.of(run).pick_names
    images = []
    unannotated = 0
    for table in (picks,) if seed is None else (picks, seed):
        rows = without_ids(table, left_out)
        unannotated += rows["annotations"].null_count
        for number, (row, sample) in enumerate(zip(rows.to_pylist(), fetch(refs_of(rows), fields=False), strict=True)):
            name = pick_names[row["id"]] if table is picks else f"seed_{file_name(number, sample)}"
            name, data = writing.upright_file(name, sample.image)
            storage.write_bytes(storage.join(folder, "images", name), data)
            width, height = (row["width"], row["height"]) if row["width"] else decode(data).image.size
            images.append(writing.Annotated(name, width, height, annotations_of(row["annotations"])))
    classes = writing.with_unnamed(run.embedded.class_numbers, images)
    if run.settings.export.format == "coco":
        storage.write_bytes(storage.join(folder, "annotations.json"), writing.coco_file(images, classes))
    else:
        names = writing.yolo_names(classes)
        numbers = {name: number for number, name in enumerate(names)}
        storage.write_bytes(storage.join(folder, "data.yaml"), writing.yolo_config(names))
        for image in images:
            labels = writing.yolo_labels(image, numbers)
            storage.write_bytes(storage.join(folder, "labels", f"{stem(image.name)}.txt"), labels)
    if unannotated:
        state.note(
            f"{unannotated:,} of the {len(images):,} images have no annotation. Draw their boxes before you train, or "
            "a detector learns that they are empty."
        )
