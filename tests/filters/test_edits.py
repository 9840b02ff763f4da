"""Edited copies of excluded images, and large images that differ only in detail."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from curate import storage
from curate.errors import CurateError
from curate.scoring.filters.gallery import Gallery
from curate.stages.common import signed
from curate.stages.filter import batches, edited
from tests.pictures import column

from .helpers import encoded, frame, make_run, photo, verdicts
from .test_stage import Unruly

SEED = {"seed": photo(100)}
WORDS = ["disk", "network", "printer", "failed", "denied", "timeout", "memory", "update", "missing", "socket"]


def cropped(image, *shares):
    left, top, right, bottom = np.array(shares) * [*image.size, *image.size]
    return image.crop((round(left), round(top), round(image.width - right), round(image.height - bottom)))


EDITS = {
    "slight crop": lambda image: cropped(image, 0.02, 0.02, 0.02, 0.02),
    "deep crop": lambda image: cropped(image, 0.2, 0.2, 0.2, 0.2),
    "uneven crop": lambda image: cropped(image, 0.2, 0.06, 0, 0.14),
    "square": lambda image: ImageOps.fit(image, (96, 96)),
    "border": lambda image: ImageOps.expand(image, image.height // 8, "white"),
    "thin border": lambda image: ImageOps.expand(image, 2, "red"),
    "padded": lambda image: ImageOps.pad(image, (max(image.size),) * 2),
    "mirror": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "turned left": lambda image: image.rotate(90, expand=True),
    "turned right": lambda image: image.rotate(270, expand=True),
    "grey": ImageOps.grayscale,
    "grey by the mean": lambda image: image.convert("L", (1 / 3, 1 / 3, 1 / 3, 0)),
    "grey mirrored crop": lambda image: ImageOps.mirror(cropped(image, 0.1, 0, 0.05, 0.15)).convert("L"),
}


def words(rng, count):
    return " ".join(rng.choice(WORDS, count))


def dialog(text):
    image = Image.new("RGB", (1280, 720), (240, 240, 240))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 1280, 40), fill=(30, 30, 60))
    draw.rectangle((0, 40, 300, 720), fill=(60, 60, 80))
    draw.rectangle((460, 290, 900, 420), fill="white", outline="gray")
    draw.text((480, 340), text, font=ImageFont.load_default(12), fill="black")
    return image


def screenshot(number):
    return dialog(words(np.random.default_rng(number), 5))


def form(number):
    """Two forms differ in one digit."""
    return dialog(f"Invoice 2041{number} is due")


def page(number):
    """Justified lines of faint small print."""
    rng, image = np.random.default_rng(number), Image.new("L", (900, 1200), 250)
    for top in range(100, 1100, 40):
        ImageDraw.Draw(image).text((80, top), words(rng, 30), font=ImageFont.load_default(9), fill=110)
    return image.convert("RGB")


@pytest.mark.parametrize("size", [(120, 90), (420, 560)])
def test_edited_copies_of_excluded_images_are_dropped(tmp_path, size):
    exclude = {f"test {name}": photo(n, size) for n, name in enumerate(EDITS)}
    pool = {name: encoded(edit(exclude[f"test {name}"]), 80) for name, edit in EDITS.items()}
    pool |= {f"other {name}": encoded(edit(photo(50 + n)), 80) for n, (name, edit) in enumerate(EDITS.items())}
    pool["mirrored seed"] = ImageOps.mirror(SEED["seed"])
    found = verdicts(make_run(tmp_path, seed=SEED, pool=pool, exclude=exclude))
    assert found == {name: ("excluded copy", f"test {name}") for name in EDITS}


def test_the_uncut_original_and_the_copies_of_an_edit_are_dropped_too(tmp_path):
    mirrored = ImageOps.mirror(photo(1))
    pool = {"uncut": photo(0), "mirrored": mirrored, "again": encoded(mirrored, 70), "other": photo(2)}
    exclude = {"square": EDITS["square"](photo(0)), "test": photo(1)}
    found = verdicts(make_run(tmp_path, seed=SEED, pool=pool, exclude=exclude))
    assert found == {"uncut": ("excluded copy", "square")} | dict.fromkeys(
        ["mirrored", "again"], ("excluded copy", "test")
    )


def test_random_crops_are_found_however_the_work_is_cut(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    exclude = {f"test{n}": photo(n, (96, 80)) for n in range(40)}
    pool = {name[4:]: encoded(cropped(image, *rng.uniform(0, 0.2, 4)), 85) for name, image in exclude.items()}
    run = make_run(tmp_path, seed=SEED, pool=pool, exclude=exclude)
    assert verdicts(run) == {name: ("excluded copy", f"test{name}") for name in pool}
    first = storage.read_table(run.path("filtered.parquet"))
    monkeypatch.setattr(batches, "BATCH_ROWS", 20)
    monkeypatch.setattr(edited, "SEARCH_ROWS", 5)
    verdicts(run, Unruly())
    assert storage.read_table(run.path("filtered.parquet")).equals(first)


def test_the_shortlist_holds_the_best_view_of_a_full_search():
    def records(images):
        rows = [{"signature": signed.signature(x), "width": x.width, "height": x.height} for x in images]
        return signed.images_of(pa.Table.from_pylist(rows))

    rng = np.random.default_rng(1)
    originals = [photo(n, (64, 64)) for n in range(60)]
    gallery = Gallery.of(records(originals))
    one_list = gallery._replace(centres=gallery.centres[:1], starts=gallery.starts[[0, -1]])
    images = records([cropped(image, *rng.uniform(0, 0.2, 4)) for image in originals])
    fast, slow = (each.shortlist(images) for each in (gallery, one_list))
    best = [matches[np.unique(matches["image"], return_index=True)[1]] for matches in (fast, slow)]
    assert best[0]["original"].tolist() == best[1]["original"].tolist() == list(range(60))
    assert np.mean(best[0]["cosine"] == best[1]["cosine"]) > 0.95


@pytest.mark.parametrize("make", [screenshot, form, page])
def test_other_words_make_another_picture(tmp_path, make):
    first = make(0)
    smaller = first.width * 3 // 4, first.height * 3 // 4
    copies = {
        "compressed": encoded(first, 60),
        "smaller": encoded(first.resize(smaller), 85),
        "darker": encoded(ImageEnhance.Brightness(first).enhance(0.95), 85),
    }
    pool = {f"own{n}": make(n) for n in (1, 2)} | {
        "own3": encoded(make(3), 85),
        "own8": encoded(make(8).resize(smaller), 85),
    }
    run = make_run(tmp_path, seed={"seed": make(4)}, exclude={"test": first}, pool=pool | copies)
    assert verdicts(run) == dict.fromkeys(copies, ("excluded copy", "test"))


def test_a_screenshot_is_found_among_many_of_its_layout(tmp_path):
    exclude = {f"test{n}": screenshot(n) for n in range(12)}
    edits = [EDITS[name] for name in ("uneven crop", "mirror", "turned left", "border", "grey")]
    pool = {f"edit{n}": encoded(edit(screenshot(n)), 85) for n, edit in enumerate(edits)}
    pool |= {f"other{n}": encoded(edit(screenshot(20 + n)), 85) for n, edit in enumerate(edits)}
    found = verdicts(make_run(tmp_path, seed=SEED, exclude=exclude, pool=pool))
    assert found == {f"edit{n}": ("excluded copy", f"test{n}") for n in range(len(edits))}


def test_an_excluded_empty_frame_takes_no_frame_with_an_object(tmp_path):
    scene = photo(0, (320, 240), contrast=0.6)
    pool = {f"object{n}": frame(scene, n, (colour, 0.04)) for n, colour in enumerate([40, 200, (200, 80, 80)] * 2)}
    run = make_run(tmp_path, seed=SEED, exclude={"test": frame(scene, 20)}, pool=pool | {"empty": frame(scene, 21)})
    assert verdicts(run) == {"empty": ("excluded copy", "test")}


def test_thumbnails_decide_where_a_file_is_gone_but_not_where_it_is_out_of_reach(tmp_path, monkeypatch):
    pool = {"mirror": ImageOps.mirror(photo(0)), "other": photo(1)}
    run = make_run(tmp_path, seed=SEED, exclude={"test": photo(0)}, pool=pool)
    shutil.rmtree(tmp_path / "images/exclude")
    assert verdicts(run) == {"mirror": ("excluded copy", "test")}

    def down(refs, fields):
        raise CurateError("Cannot read") from TimeoutError()

    monkeypatch.setattr(signed, "fetch", down)
    with pytest.raises(CurateError):
        verdicts(run)


def test_images_in_a_parquet_file_are_compared_in_detail(curate_run, tmp_path):
    images = [encoded(form(1)), encoded(form(2)), encoded(form(1), 80), encoded(ImageOps.mirror(form(3)))]
    for name, rows in (("pool", images), ("test", [encoded(form(3))])):
        storage.write_table(str(tmp_path / f"{name}.parquet"), pa.table({"image": rows}))
    curate_run(pool=tmp_path / "pool.parquet", exclude=tmp_path / "test.parquet", until="score")
    assert column(tmp_path / "run", "reason", "filtered.parquet") == ["copy", "excluded copy"]
