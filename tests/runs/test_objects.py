"""Runs on images that hold several objects."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from globox import AnnotationSet
from labelformat.formats import YOLOv8ObjectDetectionInput
from PIL import Image
from pycocotools.coco import COCO

import curate
from tests.pictures import column, encoded, picture, write_folder

CLASSES = ["common", "usual", "rare"]
CELLS = [(x, y, x + 32, y + 32) for y in (0, 32) for x in (0, 32, 64)]
PLAIN = {"score.ecle": False, "filter.duplicates": False}
WITH_RARE = {f"{number}.png" for number in range(0, 30, 6)}


def write_scene(folder, number, kinds):
    """An image of 96 x 64 with an object of each kind in its first cells, and its Pascal VOC file."""
    image = Image.new("RGB", (96, 64), "gray")
    objects = ""
    for place, (kind, box) in enumerate(zip(kinds, CELLS, strict=False)):
        rng = np.random.default_rng([folder.name == "pool", number, place])
        colours = rng.integers(0, 50, 3) + rng.integers(0, 80, (2, 2, 3)) + 125 * (np.arange(3) == kind)
        image.paste(Image.fromarray(colours.astype(np.uint8)).resize((32, 32)), box)
        edges = "".join(f"<{n}>{v}</{n}>" for n, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        objects += f"<object><name>{CLASSES[kind]}</name><bndbox>{edges}</bndbox></object>"
    xml = f"<annotation><size><width>96</width><height>64</height></size>{objects}</annotation>"
    write_folder(folder, {f"images/{number}.png": encoded(image), f"Annotations/{number}.xml": xml.encode()})


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """A seed set and a pool with the same file names. The rare object is never an image's leading box."""
    root = tmp_path_factory.mktemp("scenes")
    for number in range(10):
        write_scene(root / "seed", number, [2 * (number < 3), 1, 0, 1, 0, 1])
    for number in range(30):
        write_scene(root / "pool", number, [0, 2 * (f"{number}.png" in WITH_RARE), 1, 1, 0][: 5 - number % 2])
    write_scene(root / "seed", 10, [])
    write_scene(root / "pool", 30, [])
    return root


@pytest.fixture
def boxed(curate_run, scenes):
    def run(settings=None, **arguments):
        usual = {"seed_set": scenes / "seed/images", "pool": scenes / "pool/images", "budget": 5}
        usual["boxes"] = [scenes / "seed/Annotations", scenes / "pool/Annotations"]
        return curate_run(PLAIN | (settings or {}), **usual | arguments)

    return run


def record(run):
    return json.loads(Path(run, "run.json").read_text())


def test_an_image_is_picked_for_its_rarest_object_and_counts_once(boxed, scenes, tmp_path):
    out = tmp_path / "run"
    (tmp_path / "test").mkdir()
    for name in ("pool/images/0.png", "seed/images/9.png"):
        (tmp_path / "test" / f"copy of {name[0]}.png").write_bytes((scenes / name).read_bytes())
    settings = {"export.format": "folder", "export.with_seed": True, "score.ecle": True}
    run = boxed(settings, budget=4, exclude=tmp_path / "test", until="retrain")
    assert set(column(out, "member")) == WITH_RARE - {"0.png"}
    assert set(column(out, "suggested_label")) == {"rare"}
    assert set(column(out, "object_box")) == {"0.3333 0.0000 0.6667 0.5000"} == {run.explain("12.png")["object_box"]}
    counts = {name: stage["counts"] for name, stage in record(out)["stages"].items()}
    assert (counts["embed"]["seed"], counts["embed"]["pool"], counts["embed"]["objects"]["pool"]) == (11, 31, 136)
    assert counts["score"]["seed_sizes"] == {"common": 27, "usual": 30, "rare": 3}
    assert counts["export"]["images"] == counts["retrain"]["images"] == 4 + 10
    with open(out / "picks/picks.csv", encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 4
    cards = json.loads((out / "work/report/contents.json").read_text())["images"]
    assert cards[f"pool/{column(out, 'id')[0]}"]["box"] == pytest.approx([1 / 3, 0, 2 / 3, 0.5])
    assert run.explain(scenes / "seed/images/1.png")["concept"]["name"] == "rare"
    assert "no box" in run.explain(scenes / "seed/images/10.png")["reason"]

    later = {"select.max_per": {"width": 3}, "retrain.method": "classifier"}
    curate.run(after=out, budget=6, out=tmp_path / "next", settings=later, until="retrain")
    picks = column(tmp_path / "next", "member")
    assert len(set(picks) - WITH_RARE) == len(picks) == 3
    assert "rare" in json.loads((tmp_path / "next/model/config.json").read_text())["label_names"]


def test_a_class_that_only_the_pool_has_is_the_rarest(boxed, scenes, tmp_path):
    boxed(seed_set=[scenes / f"seed/images/{number}.png" for number in range(3, 10)])
    assert len(WITH_RARE.intersection(column(tmp_path / "run", "member"))) >= 4


@pytest.mark.parametrize(("beside", "is_avoided"), [(5, False), (5, True), (0, False)])
def test_a_new_kind_without_a_class_is_picked_only_from_familiar_scenes(boxed, scenes, tmp_path, beside, is_avoided):
    pool = tmp_path / "pool"
    for number in range(48):
        write_scene(pool, number, [2, *[0, 1, 0, 1, 0][:beside]] if number < 16 else [1, 0] * 3)
    for file in pool.glob("Annotations/*.xml"):
        file.write_text(re.sub("<name>.*?</name>", "<name>animal</name>", file.read_text()))
    write_scene(tmp_path / "avoid", 0, [2])
    Image.open(tmp_path / "avoid/images/0.png").crop(CELLS[0]).save(tmp_path / "avoided.png")
    boxed(
        seed_set=[scenes / f"seed/images/{number}.png" for number in range(3, 10)],
        pool=pool / "images",
        boxes=[scenes / "seed/Annotations", pool / "Annotations"],
        avoid=[tmp_path / "avoided.png"] * is_avoided,
    )
    for_new_kind = [
        int(Path(member).stem) < 16 and box.startswith("0.0000 0.0000")
        for member, box in zip(column(tmp_path / "run", "member"), column(tmp_path / "run", "object_box"), strict=True)
    ]
    assert sum(for_new_kind) >= 2 if beside and not is_avoided else not any(for_new_kind)
    scored = record(tmp_path / "run")["stages"]["score"]
    assert scored["counts"]["classes"] == ["common", "usual"]
    assert any("among familiar ones" in note for note in scored.get("notes", ())) == any(for_new_kind)


def test_tiles_find_it_in_a_pool_without_boxes(boxed, scenes, tmp_path):
    boxed(boxes=scenes / "seed/Annotations", until="embed")
    assert "embed.tile=64" in record(tmp_path / "run")["stages"]["embed"]["notes"][0]
    boxed({"embed.tile": 32}, boxes=scenes / "seed/Annotations")
    assert len(WITH_RARE.intersection(column(tmp_path / "run", "member"))) >= 4


def test_a_corrected_box_is_all_that_is_embedded_again(boxed, tmp_path):
    rows = [f"pool/images/{n}.png,{x},0,32,32" for n in range(3) for x in (0, 32)]
    table = tmp_path / "boxes.csv"
    for passes in (11 + 31 + 3, 11 + 31 + 4):
        table.write_text("\n".join(["file,left,top,w,h", *rows]))
        boxed(boxes=table, until="embed")
        assert sum(record(tmp_path / "run")["encoder_passes"].values()) == passes
        rows[0] = "pool/images/0.png,1,0,30,30"


def test_boxes_survive_voc_in_coco_out_coco_in_and_yolo_out(boxed, scenes, tmp_path):
    def boxes_of(found):
        return sorted((label, *np.round(box, 3)) for label, box in found)

    boxed({"export.format": "coco"}, budget=31, strategy="random", until="export")
    first = tmp_path / "run/coco"
    coco = COCO(first / "annotations.json")
    assert len(coco.anns) == 135 and all((first / "images" / each["file_name"]).exists() for each in coco.imgs.values())
    assert AnnotationSet.from_coco(first / "annotations.json").nb_boxes() == 135
    given = {"pool": first / "images", "boxes": [scenes / "seed/Annotations", first / "annotations.json"]}
    boxed({"export.format": "yolo"}, budget=31, strategy="random", until="export", out=tmp_path / "second", **given)
    labels = list(YOLOv8ObjectDetectionInput(tmp_path / "second/yolo/data.yaml", "train").get_labels())
    assert len(labels) == len(coco.imgs) >= 30
    for each in labels:
        xml = (scenes / f"pool/Annotations/{Path(each.image.filename).stem.rpartition('_')[2]}.xml").read_text()
        original = [
            (name, list(map(int, re.findall(r"\d+", box)))) for name, box in re.findall(r"e>(\w+)</name>(.*?)</b", xml)
        ]
        assert boxes_of((o.category.name, list(vars(o.box).values())) for o in each.objects) == boxes_of(original)


def test_a_turned_photo_is_exported_upright_with_its_class_numbers(boxed, tmp_path):
    stored = picture(0, 1, 64).resize((64, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {"images/a.jpg": encoded(stored, "JPEG", exif=exif), "labels/a.txt": b"1 0.5 0.25 1 0.5"}
    pool = write_folder(tmp_path / "set", files | {"data.yaml": b"names: [zebra, no]"})
    boxed({"export.format": "yolo"}, pool=pool / "images", boxes=pool / "data.yaml", strategy="random", until="export")
    (found,) = YOLOv8ObjectDetectionInput(tmp_path / "run/yolo/data.yaml", "train").get_labels()
    (box,) = found.objects
    assert (found.image.width, box.category.id, box.category.name, box.box.ymax) == (32, 1, "no", 32)
    boxed({"export.format": "coco"}, pool=pool / "images", boxes=pool / "data.yaml", strategy="random", until="export")
    assert not (tmp_path / "run/yolo").exists()


def test_a_run_of_an_older_release_keeps_its_one_box(boxed, tmp_path):
    (tmp_path / "boxes.csv").write_text(
        "file,x,y,w,h,conf\npool/images/1.png,0,0,32,32,.1\npool/images/1.png,32,0,9,9,.05"
    )
    boxed(boxes=tmp_path / "boxes.csv", until="embed")
    older = {name: value for name, value in record(tmp_path / "run").items() if name != "one_box"}
    (tmp_path / "run/run.json").write_text(json.dumps(older))
    boxed(boxes=tmp_path / "boxes.csv", until="embed")
    rows = pq.read_table(tmp_path / "run/embeddings/pool")
    assert rows["objects"].null_count == rows["annotations"].null_count == 31
    assert sum("curate.box" in cell for cell in rows["metadata"].to_pylist()) == 1


def test_the_manuals_commands_run(scenes, cli, tiny_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").symlink_to(scenes / "seed")
    Path("new").symlink_to(scenes / "pool")
    page = (Path(__file__).parents[2] / "docs/objects.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("\\\n", " ").splitlines()
    for line in lines:
        _, *words = shlex.split(line.replace("tile=96", "tile=48").replace("budget 100", "budget 3"))
        done = cli(*words, *([*tiny_flags, "--set", "score.ecle=false"] if words[0] == "run" else ()))
        assert done.returncode == 0, f"{line}\n{done.stderr}"
    assert len(lines) == 3 and Path("runs/objects/coco/annotations.json").exists() and Path("runs/tiles/yolo").exists()
