"""Boxes in every format, as tools write them."""

import json

import pytest
from PIL import Image

from curate.data.annotations.boxes import Region
from curate.data.boxes.annotation import Annotation, ImageBoxes
from curate.data.boxes.formats import read_boxes
from curate.data.boxes.index import BoxIndex, Seen
from curate.data.boxes.tiles import MOST_OBJECTS, shows, tiles
from curate.data.decode import BadImage, Decoded, decode
from curate.data.samples import Ref
from curate.errors import InputError
from tests.pictures import encoded, write_folder

IMAGE = Decoded(Image.new("RGB", (8, 4)), 800, 400)
DOE = (0.25, 0.5, 0.75, 0.75)
FOX = (0, 0, 0.125, 0.25)


def voc(*boxes, head=""):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox>"
        "<part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part></object>"
        for name, a, b, c, d in boxes
    )
    return f"{head}<annotation><filename>old.jpg</filename><path>C:\\é</path>{objects}</annotation>"


def coco(name, *boxes, **image):
    return json.dumps(
        {
            "images": [{"id": "7", "file_name": name, "width": 800, "height": 400} | image],
            "annotations": [{"image_id": 7, "category_id": number, "bbox": bbox} for number, bbox in boxes],
            "categories": [{"id": 3, "name": "doe"}, {"id": 9, "name": "fox"}],
        }
    )


def megadetector(*detections):
    images = [{"file": "a\\1.jpg", "detections": detections}, {"file": "b\\2.jpg", "failure": "Failure image access"}]
    names = {"detection_categories": {"1": "animal", "2": "fox"}, "classification_categories": {"0": "elk", "1": "doe"}}
    return json.dumps({"images": images} | names)


BOTH = [("doe", 200, 200, 600, 300), ("fox", 0, 0, 100.0, 100), ("fox", 5, 5, 5, 9)]
YOLO = "0 0.5 0.625 0.5 0.25\n1 0.0625 0.125 0.125 0.25\n1 0.5 0.5 0 0.1\n"
COCO = [(3, [200, 200, 400, 100]), (9, [0, 0, 100, 100]), (9, [1, 2, 3])]
STRAYS = {"notes.xml": "<notes/>", "out/run.json": "{}", "out/yolo/labels/9.txt": YOLO}
FORMATS = {
    "voc": ("Annotations", {"Annotations/1.xml": voc(*BOTH), "Annotations/._1.xml": "\0"}),
    "voc from Windows": (".", {"x/1.xml": voc(*BOTH).encode("cp1252"), "ImageSets/train.txt": "1 -1"}),
    "voc in utf-16": (".", {"1.xml": voc(*BOTH, head='<?xml version="1.0" encoding="UTF-16"?>').encode("utf-16")}),
    "coco": ("c.json", {"c.json": coco("/elsewhere/images/1.jpg", *COCO).encode("utf-8-sig")}),
    "coco in a folder": (".", {"a/_annotations.coco.json": coco("1.jpg", *COCO), "README.roboflow.txt": "Deer v1"}),
    "coco of larger images": (
        "c.json",
        {"c.json": coco("1.jpg", *((c, [2 * n for n in box]) for c, box in COCO), width=1600, height=800)},
    ),
    "yolo": ("labels", {"labels/train/1.txt": YOLO, "data.yaml": "names:\n  0: doe\n  1: fox"}),
    "yolo by labelImg": (
        ".",
        {"1.txt": "\ufeff" + YOLO.replace("\n", " \r\n\r\n"), "Classes.TXT": "doe\r\nfox\r\n"} | STRAYS,
    ),
    "yolo by Roboflow": (
        "data.yaml",
        {"train/labels/1.txt": YOLO, "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [doe, fox]"},
    ),
    "yolo's predictions and polygons": (
        ".",
        {
            "obj/1.txt": "0 .25 .5 .75 .5 .75 .75 .9\n1 .0625 .125 .125 .25 .8 12\n1 .5 .5 .1 .1 .01\n1 90 90 20 20",
            "obj.names": "doe\nfox",
            "train.txt": "data/obj/1.jpg",
        },
    ),
    "megadetector": (
        "md.json",
        {
            "md.json": megadetector(
                {"category": "1", "conf": 0.9, "bbox": [0.25, 0.5, 0.5, 0.25], "classifications": [["1", 0.7]]},
                {"category": "2", "conf": 0.2, "bbox": [0, 0, 0.125, 0.25]},
                {"category": "1", "conf": 0.005, "bbox": [0.5, 0.5, 0.1, 0.1]},
                {"category": "1", "conf": 0.9, "bbox": [0.5, 0.5, -0.1, 0.1]},
            )
        },
    ),
    "table": (
        "t.csv",
        {"t.csv": "file,class,xmin,ymin,xmax,ymax\n" + "".join(f"a/1.jpg,{','.join(map(str, b))}\n" for b in BOTH)},
    ),
}


@pytest.fixture
def index(tmp_path):
    def written(files, *locations):
        write_folder(tmp_path, {name: text.encode() if isinstance(text, str) else text for name, text in files.items()})
        return BoxIndex(read_boxes([str(tmp_path / location) for location in locations or files]), 0.2)

    return written


def ref(path, source="/pool"):
    return Ref(path, str(source), path, "")


def seen(path, source="/pool", boxes=1):
    return Seen(ref(path, source), path, 800, 400, boxes)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_boxes_and_leaves_out_the_bad_one(index, name):
    location, files = FORMATS[name]
    boxes = index(files, location)
    found = boxes.lookup(ref("a/1.jpg"), {}).on(IMAGE)
    assert [(box.label, box.corners) for box in found] == [("doe", DOE), ("fox", FOX)]
    assert boxes.lookup(ref("b/2.jpg"), {}) is None
    checked = boxes.check([seen("a/1.jpg", boxes=2)], {})
    assert checked.unmatched == 0 and len(checked.notes) == 1 and "left out: 1," in checked.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "file,x,y,w,h\na/1.png,0.25,0.5,0.5,0.25\na/1.png,0,0,0.1,0.1\nb/2.png,,,,",
        "file;CX;CY;W;H;conf\na/1.png;0,5;0,625;0,5;0,25;0,9\na/1.png;0,5;0,5;1;1;0,2",
        "filename,width,height,xmin,ymin,xmax,ymax\na/1.png,800,400,200,200,600,300",
        "file,bbox_x,bbox_y,bbox_width,bbox_height,width,height\na/1.png,200,200,400,100,800,400",
    ],
    ids=range(4),
)
def test_a_tables_leading_box(index, text):
    found = index({"t.csv": text}).lookup(ref("a/1.png"), {})
    decoded, box = found.decode(encoded(Image.new("RGB", (800, 400)), "JPEG"), 40)
    assert (box, decoded.image.size) == (DOE, (400, 200))


BOMB = '<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt"><!ENTITY y "&x;&x;">]>'


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", 'file,bbox\na/1.png,"[1,2,3,4]"', "four columns"),
        ("t.csv", "file,x,y,w,h\na/1.png,0,0,.5,.5\nb/2.png,0,0,50,50", "one unit"),
        ("t.csv", "file,x1,y1,x2,y2\na/1.png,50,50,20,20", "no area"),
        ("t.csv", "file,x,y,w,h\na/1.png,0,0,5,", "four numbers"),
        ("t.csv", "file,x,y,w,h\n1.png,0,0,5,5", "could be"),
        ("t.csv", "file;x;y;w;h\na/1.png;10,5;0;1.200;50", "thousands"),
        ("t.csv", "file,x,y,w,h\na/1.png,0.5,0.5,0.8,0.8", "cx,cy"),
        ("t.csv", "file,x,y,width,height\na/1.png,700,200,180,100", "cx,cy"),
        ("c.json", coco("a/1.png", *COCO)[:-9], "no whole JSON"),
        ("c.json", coco("walk.mp4", *COCO), "name each frame"),
        ("c.json", "", "is empty"),
        ("c.json", coco("other.png", *COCO), "names an image"),
        ("c.json", '[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "COCO results"),
        ("1.xml", voc(("&y;", 1, 1, 5, 5), head=BOMB), "Entit"),
        ("data.yaml", "names: [doe", "YAML"),
    ],
)
def test_doubtful_boxes_get_a_message(index, name, text, cause):
    with pytest.raises(InputError, match=cause):
        boxes = index({name: text})
        boxes.refuse_centres()
        boxes.check([seen("a/1.png"), seen("b/1.png")], {})


def test_a_table_that_fits_both_as_corners_and_as_centres_says_how_it_was_read(index):
    (note,) = index({"t.csv": "file,x,y,w,h\n1.png,.5,.5,.2,.2"}).check([seen("1.png")], {}).notes
    assert "cx,cy" in note
    assert not index({"t.csv": "file,left,top,w,h\n1.png,.5,.5,.8,.8"}).check([seen("1.png")], {}).notes


def test_sets_that_were_annotated_apart_may_use_the_same_names(index, tmp_path):
    files = {"notes/boxes_seed.json": coco("1.jpg", COCO[0]), "notes/boxes_pool.json": coco("1.jpg", COCO[1])}
    write_folder(tmp_path, {f"{folder}/1.jpg": folder[:4].encode() for folder in ("seed", "pool", "test", "seeds")})
    images = [(ref(f"{folder}/1.jpg", tmp_path), 4) for folder in ("seed", "pool", "test")]
    copy = ref("seeds/1.jpg", tmp_path)
    boxes = index(files)
    homes = boxes.homes([*images, (copy, 4)])
    found = [boxes.lookup(image, homes) for image in (*dict(images), copy)]
    assert [each and each.boxes[0].label for each in found] == ["doe", "fox", None, "doe"]
    with pytest.raises(InputError, match="could be"):
        index({"boxes.json": coco("1.jpg", COCO[0])}).homes(images)


def test_a_detectors_class_numbers_take_the_names_of_the_seed_set(index):
    files = {"mine/labels/0.txt": YOLO, "mine/data.yaml": "names: [doe, fox]", "runs/detect/labels/1.txt": YOLO}
    boxes = index(files | {"2.xml": voc(("Fox", 1, 1, 5, 5))}, "runs/detect/labels", "mine", "2.xml")
    assert boxes.lookup(ref("2.jpg"), {}).boxes[0].label == "fox"
    assert [box.label for box in boxes.lookup(ref("1.jpg"), {}).boxes] == ["doe", "fox"]
    assert boxes.classes == {"doe": 0, "fox": 1}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_follows_its_object_when_the_image_is_turned_upright(orientation):
    stored = Image.new("RGB", (80, 40))
    stored.paste("white", (10, 4, 30, 16))
    exif = Image.Exif()
    exif[0x0112] = orientation
    decoded = decode(encoded(stored, exif=exif))
    upright = decoded.image.getbbox()
    for corners, size in ((10, 4, 30, 16), (80, 40)), (upright, (40, 80)), (upright, None):
        (box,) = ImageBoxes([Annotation(corners)], True, size).on(decoded)
        assert [edge * length for edge, length in zip(box.corners, (40, 80) * 2, strict=True)] == pytest.approx(upright)


def test_a_box_is_clipped_to_its_image_or_left_out():
    boxes = [Annotation((400, -5, 900, 500)), Annotation((900, 0, 950, 50))]
    assert [box.corners for box in ImageBoxes(boxes, True).on(IMAGE)] == [(0.5, 0, 1, 1)]
    assert ImageBoxes(boxes, True, (400, 800)).on(IMAGE) == []
    with pytest.raises(BadImage, match="outside"):
        Region(boxes[1].corners, True).decode(encoded(Image.new("RGB", (8, 8))), 8)


@pytest.mark.parametrize("size", [(640, 480), (97, 20), (6000, 4000), (30_000, 10)])
def test_tiles_cover_the_image_and_are_bounded(size):
    found = tiles(*size, 96)
    assert 1 < len(found) <= MOST_OBJECTS and all(0 <= edge <= 1 for tile in found for edge in tile)
    for x in (0, 0.37, 0.999):
        assert any(shows(tile, (x, x, x + 0.001, x + 0.001)) for tile in found)
    assert tiles(96, 50, 96) == []
