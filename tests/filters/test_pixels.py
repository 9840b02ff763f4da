"""Copies and junk among images."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from curate.scoring.filters.signature import SIGNATURE_BYTES, signature

from .helpers import encoded, frame, make_run, photo, picture, verdicts


def photos(numbers, **look):
    return {f"photo{n}": photo(n, **look) for n in numbers}


def noise(number, side):
    return picture(np.random.default_rng(number).integers(0, 256, (side, side, 3)))


SEED = photos(range(100, 104))


@pytest.mark.parametrize("size", [(1, 1), (28, 28), (3, 900), (1001, 750)])
def test_a_signature_has_one_length(size):
    assert len(signature(photo(0, size))) == SIGNATURE_BYTES


@pytest.mark.parametrize("size", [(64, 64), (160, 120), (615, 457)])
def test_edited_copies_point_at_the_best_one(tmp_path, size):
    original = photo(0, size)
    edits = {
        "compressed": encoded(original, 60),
        "smaller": encoded(original.resize((size[0] * 3 // 4, size[1] * 3 // 4)), 80),
        "brighter": encoded(ImageEnhance.Brightness(original).enhance(1.1), 85),
        "darker": encoded(original.point(lambda level: level - 12), 85),
    }
    pool = edits | photos(range(1, 6)) | {"original": encoded(original, 95)}
    assert verdicts(make_run(tmp_path, seed=SEED, pool=pool)) == dict.fromkeys(edits, ("copy", "original"))


def test_brightening_into_white_is_still_a_copy(tmp_path):
    original = photo(0, level=200, contrast=1.5)
    brighter = ImageEnhance.Brightness(original).enhance(1.1)
    assert (np.asarray(brighter) == 255).mean() > 0.1
    run = make_run(tmp_path, seed=SEED, pool={"original": original, "brighter": encoded(brighter, 90)})
    assert verdicts(run) == {"brighter": ("copy", "original")}


def test_another_colour_is_another_picture(tmp_path):
    luma, blue, red = photo(0).convert("YCbCr").split()
    recoloured = Image.merge("YCbCr", [luma, red, blue]).convert("RGB")
    assert verdicts(make_run(tmp_path, seed=SEED, pool={"a": photo(0), "b": recoloured})) == {}


def test_dark_photos_that_are_close_in_levels_are_not_copies(tmp_path):
    shared = np.asarray(photo(0), float)
    pool = {f"dark{n}": picture(0.06 * shared + 0.03 * np.asarray(photo(n))) for n in range(1, 7)}
    assert verdicts(make_run(tmp_path, seed=photos(range(100, 104), level=10, contrast=0.07), pool=pool)) == {}


def test_a_small_object_makes_a_frame_its_own(tmp_path):
    scene = photo(0, (320, 240), contrast=0.6)
    things = [(colour, share) for colour in (40, 200, (200, 40, 40)) for share in (0.03, 0.03, 0.03, 0.06, 0.15)]
    pool = {f"empty{n}": frame(scene, n) for n in range(10)}
    pool |= {f"object{n}": frame(scene, 50 + n, thing) for n, thing in enumerate(things)}
    found = verdicts(make_run(tmp_path, seed=SEED, pool=pool))
    assert len(found) == 9
    assert all(name.startswith("empty") and original.startswith("empty") for name, (_, original) in found.items())


def test_junk_is_named_by_its_kind(tmp_path):
    pool = photos(range(3)) | {
        "black": Image.new("RGB", (100, 100)),
        "black again": Image.new("RGB", (100, 100)),
        "teal": encoded(Image.new("RGB", (200, 90), "teal"), 50),
        "static": encoded(noise(0, 128), 75),
        "large static": encoded(noise(1, 900), 90),
        "icon": photo(9, (16, 16)),
        "rule": photo(8, (400, 3)),
        "bird": frame(Image.new("RGB", (320, 240), (150, 180, 230)), 0, (60, 0.03)),
    }
    kinds = {"flat": ["black", "black again", "teal"], "noise": ["static", "large static"], "tiny": ["icon", "rule"]}
    expected = {name: (f"junk: {kind}", None) for kind, names in kinds.items() for name in names}
    assert verdicts(make_run(tmp_path / "on", seed=SEED, pool=pool)) == expected
    found = verdicts(make_run(tmp_path / "off", settings={"filter.junk": False}, seed=SEED, pool=pool))
    assert [reason for reason, _ in found.values()] == ["copy"]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda n: photo(n, (28, 28)), "junk: tiny"),
        (lambda n: photo(n, level=6, contrast=0.014), "junk: flat"),
        (lambda n: noise(n, 64), "junk: noise"),
    ],
)
def test_junk_is_judged_against_the_seed_set_alone(tmp_path, make, reason):
    pool, alike = {"odd": make(0)}, {f"alike{n}": make(n) for n in range(1, 6)}
    assert verdicts(make_run(tmp_path / "like", seed=alike, pool=pool)) == {}
    assert verdicts(make_run(tmp_path / "unlike", seed=SEED, pool=pool, exclude=alike)) == {"odd": (reason, None)}


def test_a_stray_in_a_large_seed_set_leaves_the_junk_filter_on(tmp_path):
    strays = {"flat": Image.new("RGB", (40, 40)), "noise": noise(0, 40)}
    seed = photos(range(100, 200), size=(40, 40)) | strays
    pool = {"flat": Image.new("RGB", (40, 40), "red"), "noise": noise(1, 28), "tiny": photo(0, (8, 8))}
    assert verdicts(make_run(tmp_path, 50, seed=seed, pool=pool)) == {kind: (f"junk: {kind}", None) for kind in pool}


@pytest.mark.parametrize("duplicates", [True, False])
def test_copies_of_references(tmp_path, duplicates):
    pool = {f"near{n}": encoded(photo(n), 70) for n in range(5)} | {f"exact{n}": photo(n) for n in range(5)}
    references = {"seed": photos([0, 3]), "earlier": photos([1]), "exclude": photos([2, 3, 9])}
    run = make_run(tmp_path, settings={"filter.duplicates": duplicates}, pool=pool, **references)
    reasons = {1: "earlier round", 2: "excluded copy", 3: "excluded copy"} | ({0: "seed copy"} if duplicates else {})
    expected = {f"{kind}{n}": (reason, f"photo{n}") for n, reason in reasons.items() for kind in ("near", "exact")}
    assert verdicts(run) == expected | ({"near4": ("copy", "exact4")} if duplicates else {})
