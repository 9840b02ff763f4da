"""The embed stage's work on boxes and tiles: a row for each on its way through the models, and what is said of them."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...data.annotations.boxes import Region
from ...data.boxes.annotation import ImageBoxes
from ...data.boxes.index import Seen
from ...data.decode import Box, Decoded, decode
from ...data.formats import IMAGES, suffix
from ...data.samples import Ref, Sample, Unit
from ...data.sources.folder import FilesUnit
from ...errors import InputError
from ...runfolder.boxes import Boxes, annotations_of, annotations_text
from ...runfolder.embeddings import REF_COLUMNS, ROLES, embeddings_files, refs_of
from ...runfolder.record import Run, StageState
from ...runfolder.results import Embedded
from ..common.encoder import Encoding
from .steps import Known, Row


@dataclass(frozen=True)
class Cut:
    """An image, cut into its objects."""

    decoded: Decoded
    """With enough pixels for the smallest."""
    box: Box | None = None
    """What the image's own row shows: its leading box, or all of it."""
    objects: list[Box] = field(default_factory=list)
    """Empty if that is its only object."""
    annotations: str | None = None

    @classmethod
    def of(cls, sample: Sample, decoded: Decoded, boxes: Boxes | None, side: int) -> "Cut":
        if boxes is None:
            return cls(decoded)
        found = boxes.lookup(sample.ref)
        if isinstance(found, Region):
            return cls(*found.decode(sample.image, side))
        annotations = found.on(decoded) if isinstance(found, ImageBoxes) else None
        objects = boxes.objects(annotations or [], decoded.width, decoded.height)
        text = annotations_text(annotations)
        if len(objects) > 1:
            is_whole = decoded.image.size == (decoded.width, decoded.height)
            return cls(decoded if is_whole else decode(sample.image), None if boxes.tile else objects[0], objects, text)
        if objects:
            return cls(*Region(objects[0], in_pixels=False).decode(sample.image, side), [], text)
        return cls(decoded, annotations=text)

    @property
    def cells(self) -> dict[str, object]:
        return {"annotations": self.annotations, "objects": self.objects or None}

    def further_rows(self, ref: Ref, encoding: Encoding, known: Known) -> Iterator[Row]:
        """One for each object but that of the image's own row. `folded` puts them into that row."""
        for box in self.objects:
            if box != self.box:
                embedding, features = known.get((ref.id, box), (None, None))
                view = encoding.clean_view(self.decoded.image, box) if embedding is None else None
                yield Row(ref, {"object": box, "features": features}, view, embedding)


def folded(rows: list[Row]) -> list[Row]:
    """The images' rows, each with its objects' embeddings in its `objects` cell."""
    further = {(row.ref.id, row.cells["object"]): row for row in rows if "object" in row.cells}
    images = [row for row in rows if "object" not in row.cells]
    for image in images:
        if boxes := image.cells.get("objects"):
            own = (further.get((image.ref.id, box), image) for box in boxes)
            image.cells["objects"] = [
                {"box": box, "embedding": np.asarray(row.embedding, "<f2").tobytes(), "features": row.cells["features"]}
                for box, row in zip(boxes, own, strict=True)
            ]
    return images


def known_objects(old: pa.Table) -> Iterator[tuple[tuple[str, Box | None], tuple[np.ndarray, bytes | None]]]:
    """Items of `Known`, from the `id` and `objects` of an older file."""
    for image, cell in zip(old["id"].to_pylist(), old["objects"].to_pylist(), strict=True):
        for each in cell or ():
            yield (image, tuple(each["box"])), (np.frombuffer(each["embedding"], "<f2"), each["features"])


def loose_images(units: Iterable[Unit]) -> Iterator[tuple[Ref, int]]:
    """The images whose names are known before they are read, each with its size in bytes."""
    files = (file for unit in units if isinstance(unit, FilesUnit) for file in unit.files)
    return ((Ref("-", file.base, file.name, ""), file.size) for file in files if suffix(file.name) in IMAGES)


def count_objects(run: Run, boxes: Boxes, counts: Embedded, state: StageState) -> None:
    """Check the boxes against the images that were embedded, and put what later stages need into `counts`."""
    objects = Counter[str]()
    classes: dict[str, Counter[str]] = {role: Counter() for role in ROLES}
    seed_sides: dict[str, list[float]] = {}

    def seen() -> Iterator[Seen]:
        for role in ROLES:
            for file in embeddings_files(run, role):
                table = file.read([*REF_COLUMNS, "digest", "width", "height", "annotations"])
                cells = (table[name].to_pylist() for name in ("digest", "width", "height", "annotations"))
                for ref, digest, width, height, cell in zip(refs_of(table), *cells, strict=True):
                    found = annotations_of(cell)
                    objects[role] += max(len(boxes.objects(found, width, height)), 1) if digest else 1
                    classes[role].update(box.label or "" for box in found)
                    for box in found if role == "seed" else ():
                        left, top, right, bottom = box.corners
                        side = max((right - left) * width, (bottom - top) * height)
                        seed_sides.setdefault(box.label or "", []).append(side)
                    if digest:  # which stored embeddings lack
                        yield Seen(ref, digest, width, height, len(found))

    checked = boxes.index().check(seen(), boxes.homes, doubts_corners=not boxes.one_box)
    counts.box_rows_unmatched = checked.unmatched
    if boxes.one_box:
        return
    if boxes.locations and not classes["seed"]:
        _refuse_losing_seed_boxes(run)
    counts.objects = {role: objects[role] for role in ("seed", "pool")}
    counts.boxes_by_class = {role: dict(classes[role]) for role in ("seed", "pool")}
    counts.class_numbers = boxes.index().classes
    counts.box_homes = {sheet: list(folders) for sheet, folders in boxes.homes.items()}
    for note in checked.notes:
        state.note(note)
    if seed_sides and not (classes["pool"] or boxes.tile):
        rarest = min(seed_sides, key=classes["seed"].__getitem__)
        side = round(2 * statistics.median(seed_sides[rarest]))
        state.note(
            "The seed set has boxes and the pool has none, so objects are compared with whole images. Unless the pool "
            f"is cropped already, give its boxes too, or cut it into tiles with --set embed.tile={max(side, 16)}."
        )


def _refuse_losing_seed_boxes(run: Run) -> None:
    """A round's own `--boxes` replace all earlier ones, and it is easy to give only the new pool's."""
    for earlier in map(Run.read, run.inputs.after[-1:]):
        if earlier.inputs.seed_set == run.inputs.seed_set and earlier.embedded.boxes_by_class.get("seed"):
            raise InputError(
                f"The seed set had boxes in {earlier.root}, and has none now. --boxes replaces the earlier round's, "
                f"so give the seed set's again. They were among: {', '.join(earlier.inputs.listed('boxes'))}"
            )
