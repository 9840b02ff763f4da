import json
import os
import pickle
import shutil
import uuid

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curate import storage
from curate.data import formats
from curate.data.sources import braces, fetch, find_units
from curate.errors import CurateError, InputError
from tests.data.inputs import MADE, items_of, members, picture, put, read, refs_of, tar_bytes, units_of


def roles(**sets):
    found = find_units({role: [str(location)] for role, location in sets.items()})
    return {
        role: sorted(item.ref.member for item in items_of(units) if hasattr(item, "ref"))
        for role, units in found.items()
    }


def test_namesakes_are_distinct_images(tmp_path):
    put(tmp_path, {"p/a/1.jpg": 1, "p/a/1.png": 2, "p/b.jpg/1.jpg": 3, "q/a/1.jpg": 1})
    samples, _ = read(tmp_path / "p", tmp_path / "q")
    assert [sample.image for sample in samples] == [picture(i) for i in (1, 2, 3, 1)]
    assert len({sample.ref.id for sample in samples}) == 4


def test_ten_images_each_present_twice_have_twenty_ids(tmp_path):
    put(tmp_path, {f"{copy}/{i}.png": i for copy in "ab" for i in range(10)})
    assert len({ref.id for ref in refs_of(tmp_path)}) == 20


def test_a_broken_first_file_shifts_no_name(tmp_path):
    put(tmp_path, {"!broken.jpg": b"<html>", **{f"{i:02d}.png": i for i in range(29)}, "29.png": 7})
    (tmp_path / "!!gone.jpg").symlink_to("nowhere")
    samples, skipped = read(tmp_path)
    assert [sample.ref.member for sample in samples if sample.image == picture(7)] == ["07.png", "29.png"]
    assert [(item.member, item.retry) for item in skipped] == [("!!gone.jpg", True)]


def test_only_images_count_and_sidecars_travel(tmp_path):
    clutter = {"._a.jpg": 1, ".git/x.png": 1, "__MACOSX/x.jpg": 1, "notes.txt": "hi", "README": "hi", "x.npy": b"?"}
    put(tmp_path, {"a.JPG": 1, "a.txt": "cat", "a.JPG.json": "{}", "bare": 2, "x.CR2": b"II*\0", **clutter})
    os.mkfifo(tmp_path / "pipe.jpg")
    samples, skipped = read(tmp_path)
    assert {s.ref.member: s.fields for s in samples} == {"a.JPG": {"txt": b"cat", "json": b"{}"}, "bare": {}}
    assert [item.member for item in skipped] == ["x.CR2"]
    assert list(fetch([sample.ref for sample in samples])) == samples
    assert next(fetch([samples[0].ref], fields=False)).fields == {}


def test_each_file_counts_once(tmp_path):
    pool = put(tmp_path / "pool", {"a.png": 1, "sub/b.png": 2})
    put(tmp_path, {"outside/c.png": 3, "test/d.png": 4})
    for link, target in {"0.png": "a.png", "0": "sub", "sub/loop": "..", "up": "..", "more": "../outside"}.items():
        (pool / link).symlink_to(target)
    (tmp_path / "alias").symlink_to("pool")
    assert members(pool, pool, pool / "sub", tmp_path / "alias", pool / "a.png") == ["a.png", "more/c.png", "sub/b.png"]


def test_nested_sets_go_to_the_inner_one(tmp_path):
    put(tmp_path, {"a.png": 1, "inner/b.png": 2, "test/c.png": 3})
    assert roles(pool=tmp_path, seed=tmp_path / "inner", exclude=tmp_path / "test") == {
        "pool": ["a.png"],
        "seed": ["b.png"],
        "exclude": ["c.png"],
    }
    assert roles(seed=tmp_path, pool=tmp_path / "inner") == {"seed": ["a.png", "test/c.png"], "pool": ["b.png"]}
    with pytest.raises(InputError, match="leaves the pool empty"):
        roles(seed=tmp_path, pool=tmp_path)


def test_a_seed_set_of_links_patterns_or_listed_paths_is_left_out_of_the_pool(tmp_path):
    put(tmp_path, {"pool/a.png": 1, "pool/b.png": 2, "links/.keep": "", "seed.txt": "pool/a.png"})
    (tmp_path / "links/x.png").symlink_to("../pool/a.png")
    for seed in ("links", "seed.txt", "*/a.png"):
        assert roles(seed=tmp_path / seed, pool=tmp_path / "pool")["pool"] == ["b.png"]


def test_run_folders_are_never_entered_unasked(tmp_path):
    shard = tar_bytes({"0.png": 2})
    put(tmp_path, {"a.png": 1, "new/shards/0.tar": shard, "old/shards/0.tar": shard, "other/b.png": 3})
    put(tmp_path, {"old/run.json": '{"curate_format": 1}', "other/run.json": "{}"})
    (tmp_path / "link").symlink_to("new/shards")
    for pool in (tmp_path, tmp_path / "**/*"):
        assert members(pool, ignore=[str(tmp_path / "new")]) == ["a.png", "other/b.png"]
    assert members(tmp_path / "old/shards") == members(tmp_path / "old/shards/*.tar") == ["0.png"]
    with pytest.raises(InputError, match="shards"):
        members(tmp_path / "old")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.png", ["img1.png", "img[1].png", "{a,b}.png"]),
        ("img[1].png", ["img[1].png"]),
        ("img[0-9].png", ["img1.png"]),
        ("{a,b}.png", ["{a,b}.png"]),
        ("d{08..09}", ["d08/x.png", "d09/e/y.jpg"]),
        ("d0?", ["d08/x.png", "d09/e/y.jpg"]),
        ("d*/*.{png,gif}", ["d08/x.png"]),
        ("**/*.jpg", ["d09/e/y.jpg"]),
        ("[raw]/*.png", ["z.png"]),
        ("{" + "img1.png," * 40 + "d08/x.png}", ["d08/x.png", "img1.png"]),
    ],
    ids=range(10),
)
def test_patterns(tmp_path, pattern, expected):
    put(tmp_path, dict.fromkeys(["img1.png", "img[1].png", "{a,b}.png", "d08/x.png", "d09/e/y.jpg", "[raw]/z.png"], 1))
    assert members(tmp_path / pattern) == expected


@pytest.mark.parametrize("name", ["typo", "typo/*.png", "*.gif", "{0..1}.png", "empty", "x.zip", "{0..1.png"])
def test_a_location_with_nothing_in_it_is_refused(tmp_path, name):
    put(tmp_path, {"0.png": 1, "empty/README": "hi", "x.zip": b"PK"})
    with pytest.raises(InputError, match=str(tmp_path)):
        units_of(tmp_path / name)


def test_what_is_out_of_reach_is_marked_for_another_try(tmp_path, monkeypatch):
    put(tmp_path, {"a.png": 1, "locked.png": 2, "locked/b.png": 3, "locked.tar": tar_bytes({"c.png": 4})})
    shutil.copy(MADE / "img2dataset_parquet/00000.parquet", tmp_path / "locked_rows.parquet")

    def locked(function):
        def guarded(location, *args, **options):
            if os.path.basename(location).startswith("locked"):
                raise PermissionError(13, "Permission denied")
            return function(location, *args, **options)

        return guarded

    with monkeypatch.context() as patch:  # file modes would not stop root
        for owner, name in ((storage, "read_bytes"), (storage, "open_read"), (os, "scandir")):
            patch.setattr(owner, name, locked(getattr(owner, name)))
        samples, skipped = read(tmp_path)
    assert (len(samples), [item.retry for item in skipped]) == (1, [True] * 4)
    samples, skipped = read(tmp_path)
    assert (len(samples), skipped) == (7, [])


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with open(put(tmp_path, {"huge.tif": b""}) / "huge.tif", "wb") as file:
        file.truncate(formats.MAX_BYTES + 1)
    assert "over the limit" in read(tmp_path)[1][0].reason


def test_a_new_file_changes_one_unit(tmp_path):
    put(tmp_path, {f"{i:05d}.png": b"x" for i in range(0, 8000, 2)})
    before = units_of(tmp_path)
    assert 4 <= len(before) <= 8
    assert [unit.key for unit in pickle.loads(pickle.dumps(before))] == [unit.key for unit in units_of(tmp_path)]
    for name in ("!.png", "03001.png", "z.png", "05000.txt"):
        put(tmp_path, {name: b"x"})
        after = units_of(tmp_path)
        (new,) = [unit for unit in after if unit.key not in {old.key for old in before}]
        assert len(after) == len(before) and new.span[0] <= name <= new.span[1]
        before = after


def test_an_edit_that_restores_size_and_time_changes_key_and_id(tmp_path):
    path = put(tmp_path, {"a.bmp": picture(1, "BMP")}) / "a.bmp"
    (unit,), (ref,), status = units_of(tmp_path), refs_of(tmp_path), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(picture(2, "BMP"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert units_of(tmp_path)[0].key != unit.key and refs_of(tmp_path)[0].id != ref.id
    with pytest.raises(CurateError, match=r"a\.bmp has changed"):
        list(fetch([ref]))
    path.unlink()
    with pytest.raises(CurateError, match=r"a\.bmp .* gone"):
        list(fetch([ref]))


def test_ids_and_spans_survive_a_move_to_a_store(tmp_path):
    tar = {"0.png": 3, "0.cls": b"1"}
    put(
        tmp_path,
        {"a [1].png": 1, "d/b.png": 2, "d/b.txt": "x", "0.tar": tar_bytes(tar), "1.tgz": tar_bytes(tar, "w:gz")},
    )
    shutil.copy(MADE / "img2dataset_parquet/00000.parquet", tmp_path / "rows.parquet")
    bucket = f"memory://{uuid.uuid4().hex}/pool"
    for path in tmp_path.rglob("*.*"):
        fsspec.filesystem("memory").pipe_file(f"{bucket}/{path.relative_to(tmp_path)}", path.read_bytes())
    here, there = read(tmp_path)[0], read(bucket, bucket + "/d")[0]
    assert len(here) == 7
    assert [(s.ref.id, s.image, s.fields) for s in here] == [(s.ref.id, s.image, s.fields) for s in there]
    assert [unit.span for unit in units_of(tmp_path)] == [unit.span for unit in units_of(bucket)]
    assert list(fetch([sample.ref for sample in there[::-1] * 5])) == there[::-1] * 5
    assert members(bucket + "/*.{tar,png}") == ["0.png", "a [1].png"]


def test_names_that_are_not_utf8_survive(tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    try:
        put(tmp_path, {f"{odd}/{odd}.png": 1, f"{odd}/{odd}.txt": "x", f"{odd}/t.tar": tar_bytes({f"{odd}.png": 2})})
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    samples, _ = read(tmp_path / odd)
    pa.array([text for sample in samples for text in vars(sample.ref).values()])
    assert [sample.ref.member for sample in samples] == ["caf\\xe9.png"] * 2
    assert list(fetch([sample.ref for sample in samples])) == samples


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "My picks\n\n../img/Smith, J.png\r\n ..\\img\\cafe\u0301 2.png \n# the end\n"),
        ("list.txt", '"../img/Smith, J.png"\n{root}/img/café 2.png'),
        ("list.CSV", 'Survey;\n\nN;File Name\n1;../img/Smith, J.png\n;\n2;"../img/café 2.png"\n'),
        ("list.parquet", ""),
    ],
)
def test_path_lists(tmp_path, name, text):
    put(tmp_path, {"img/Smith, J.png": 1, "img/café 2.png": 2, "img/x.png": 3, f"l/{name}": text.format(root=tmp_path)})
    if not text:
        pq.write_table(pa.table({"path": ["../img/Smith, J.png", "../img/café 2.png"]}), tmp_path / "l" / name)
    samples, skipped = read(tmp_path / "l" / name)
    assert ([sample.ref.member for sample in samples], skipped) == (["img/Smith, J.png", "img/café 2.png"], [])


def test_a_lists_other_columns_travel_and_its_missing_files_are_reported(tmp_path):
    put(tmp_path, {"a.png": 1, "l.csv": "path,caption,label\na.png,a cat,3\nb.png,,\n"})
    (sample,), (missing,) = read(tmp_path / "l.csv")
    assert (sample.fields["txt"], sample.fields["cls"]) == (b"a cat", b"3")
    assert json.loads(sample.fields["json"]) == {"caption": "a cat", "label": "3"}
    assert list(fetch([sample.ref])) == [sample]
    assert (missing.member, missing.retry) == ("b.png", True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png", "own folder"),
        ("a.png,x\na.png,y", "Keep one"),
        ("pipe:cat a.tar", "pipe:"),
        ("http://127.0.0.1/a.png", "img2dataset"),
    ],
)
def test_bad_lists(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        units_of(put(tmp_path, {"l.txt": text}) / "l.txt")


@pytest.mark.parametrize("pattern", ["{0..999999999999}", "{a,{0..999999}}", "{0..999}/{a..z}/{0..99}", "{a,b}" * 40])
def test_too_many_names_in_braces_are_refused_before_any_is_made(tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(braces, "braceexpand", None)
    with pytest.raises(InputError, match="more than 1,000,000"):
        units_of(tmp_path / pattern)


@pytest.mark.parametrize("pattern", ["x", "{9..0..2}", "{a,b{1..3},}-{c..e}", "{{1..3}}{x}", "a,b{-2..2}"])
def test_names_in_braces_are_counted_rightly(pattern):
    assert braces._count(pattern) == len(list(braces.brace_names(pattern)))
