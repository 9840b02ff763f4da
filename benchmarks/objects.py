"""Do the picks hold a small rare object more often than chance would? And do boxes survive every format?

    python benchmarks/objects.py BCCD OUT

BCCD has `JPEGImages/` and `Annotations/`: blood smears with boxes around red cells, white cells and platelets. Each
draw has a seed set of 30 images without a platelet and a few with some, and a pool in which 20 images of about 150 have
any. The figure is the platelets in 15 picks over those in as many random ones.
"""

import argparse
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from globox import AnnotationSet
from pycocotools.coco import COCO

import curate

RARE = "Platelets"
BUDGET = 15
CASES = {
    "pool boxes with classes": ("classes", (2, 0)),
    "pool boxes without classes": ("plain", (2, 0)),
    "all boxes without classes": ("none", (2, 0)),
    "tiles alone": (None, (2, 0)),
}
"""By name: whose boxes have classes, and the numbers of seed images with platelets to try."""


def linked(folder: Path, files: list[Path]) -> Path:
    """Hard links keep the files' times, so that `reuse` finds their embeddings."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in files:
        os.link(file, folder / file.name)
    return folder


def ratios(data: Path, options: argparse.Namespace, pool_boxes: str | None, rich_seeds: int) -> list[float]:
    out = options.out / ("boxes" if pool_boxes else "tiles")
    settings = {} if pool_boxes else {"embed.tile": options.tile}
    boxes = data / "Annotations" if pool_boxes else None
    common = {"image_size": options.image_size, "settings": settings}
    curate.run(pool=data / "JPEGImages", boxes=boxes, until="embed", out=out / "all", **common)
    rare = {file.stem: file.read_text().count(f">{RARE}<") for file in sorted(data.glob("Annotations/*.xml"))}
    found = []
    for draw in range(options.draws):
        rng = np.random.default_rng(draw)
        rich, poor = (rng.permutation([name for name in rare if bool(rare[name]) == has]) for has in (True, False))
        sets = {"seed": [*poor[:30], *rich[:rich_seeds]], "pool": [*poor[30:], *rich[5:25]]}
        task = out / "task"
        shutil.rmtree(task, ignore_errors=True)
        for role, names in sets.items():
            linked(task / role / "images", [data / "JPEGImages" / f"{name}.jpg" for name in names])
            (task / role / "Annotations").mkdir()
            for name in names:
                text = (data / "Annotations" / f"{name}.xml").read_text()
                if pool_boxes == "none" or (role == "pool" and pool_boxes == "plain"):
                    text = re.sub(r"<name>.*?</name>", "<name></name>", text)
                (task / role / "Annotations" / f"{name}.xml").write_text(text)
        given = [task / role / "Annotations" for role in ("seed", "pool")[: 1 + bool(pool_boxes)]]
        images = task / "seed/images", task / "pool/images"
        curate.run(*images, BUDGET, task / "run", boxes=given, reuse=out / "all", until="select", **common)
        picks = pq.read_table(task / "run/selection.parquet")["member"].to_pylist()
        by_chance = BUDGET * np.mean([rare[name] for name in sets["pool"]])
        found.append(sum(rare[Path(pick).stem] for pick in picks) / by_chance)
    return found


def round_trip(data: Path, options: argparse.Namespace) -> str:
    """Pascal VOC in, COCO out, COCO in, YOLO out, for every image."""
    images = sorted(data.glob("JPEGImages/*.jpg"))
    seed = linked(options.out / "trip/seed", images[:1])
    given = {"pool": data / "JPEGImages", "boxes": data / "Annotations", "reuse": options.out / "boxes/all"}
    for form in ("coco", "yolo"):
        out = options.out / "trip" / form
        settings = {"export.format": form, "filter.duplicates": False, "filter.junk": False}
        options_of_run = {"image_size": options.image_size, "strategy": "random", "until": "export"}
        curate.run(seed, budget=len(images), out=out, settings=settings, **options_of_run, **given)
        given = {"pool": out / "coco/images", "boxes": out / "coco/annotations.json"}
    COCO(options.out / "trip/coco/coco/annotations.json")
    names = re.findall(r"\d+: (.*)", (out / "yolo/data.yaml").read_text())
    last = AnnotationSet.from_yolo_v5(out / "yolo/labels", image_folder=out / "yolo/images")
    first = AnnotationSet.from_pascal_voc(data / "Annotations")
    errors = []
    for image in last:
        original = [box for box in first[image.image_id.split("_", 2)[2]].boxes if box.area]
        for before, after in zip(original, image.boxes, strict=True):
            assert before.label == names[int(after.label)]
            errors.append(np.abs(np.subtract(before.ltrb, after.ltrb)).max())
    return f"{len(errors):,} boxes of {len(last)} images came back, at most {max(errors):.6f} pixels off"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--image-size", type=int, default=56)
    parser.add_argument("--tile", type=int, default=96)
    parser.add_argument("--only", default="", help="Run the cases with this in their name.")
    options = parser.parse_args()
    data = options.out / "data"
    if not data.exists():
        shutil.copytree(options.data, data)
    for name, (pool_boxes, seeds) in CASES.items():
        for rich_seeds in seeds if options.only in name else ():
            found = ratios(data, options, pool_boxes, rich_seeds)
            draws = " ".join(f"{ratio:.1f}" for ratio in found)
            print(f"{name}, {rich_seeds} seed images with platelets: {np.mean(found):.1f} ({draws})", flush=True)
    if options.only in "round trip":
        print(round_trip(data, options))


if __name__ == "__main__":
    main()
