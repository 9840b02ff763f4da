import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from curate.data.annotations.labels import read_labelled
from curate.data.annotations.matching import listed_ids
from curate.data.annotations.metadata import MetadataTable, sample_metadata
from curate.data.decode import decode
from curate.data.sources.table_reader import read_user_table
from curate.errors import InputError
from tests.data.inputs import MADE, put, read, refs_of, tar_bytes
from tests.pictures import encoded


@pytest.fixture
def table(tmp_path):
    return lambda text: str(put(tmp_path, {"table.csv": text}) / "table.csv")


@pytest.fixture
def refs(tmp_path):
    files = {"1.png": 1, "a/1.png": 2, "a/2.png": 3, "b/2.png": 4, "b/café.png": 5, "0.tar": tar_bytes({"0007.jpg": 6})}
    return {ref.member: ref for ref in refs_of(put(tmp_path / "pool", files))}


@pytest.mark.parametrize(
    "text",
    [
        "file_name,label\na b.jpg,007\nc.jpg,NA\n",
        "\ufeffFile Name;LABEL\r\na b.jpg;007\r\n;\r\nc.jpg;NA",
        'Survey, 2024\n\n"file-name"\t"label"\t\n a b.jpg \t007\t\nc.jpg\tNA\t\n',
        "sep=;\nfile_name;label\na b.jpg;007\nfile_name;label\nc.jpg;NA\n",
        "Name,\n# made by hand\nfile_name, label\na b.jpg, 007\nc.jpg, NA\n",
        "file_name|label\ra b.jpg|007\rc.jpg|NA\r",
    ],
    ids=range(6),
)
def test_tables_as_people_save_them(table, text):
    found = read_user_table(table(text))
    assert (found.columns, found.rows) == (["file_name", "label"], [["a b.jpg", "007"], ["c.jpg", "NA"]])


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a b.jpg 3\nc.jpg 4\n", [["a b.jpg", "3"], ["c.jpg", "4"]]),
        ("a.jpg,cat\n", [["a.jpg", "cat"]]),
        ("cat,a.jpg\ndog,b.jpg\n", [["cat", "a.jpg"], ["dog", "b.jpg"]]),
        ("x, y.jpg\nz.jpg\n", [["x, y.jpg"], ["z.jpg"]]),
        ("#1.jpg\n", [["#1.jpg"]]),
        ("000123,cat\n000124,dog\n", [["000123", "cat"], ["000124", "dog"]]),
        ("Bild;Art\na.jpg;Fuchs\n", [["a.jpg", "Fuchs"]]),
        ("a.jpg,\nb.jpg,x\nc.jpg,y\n", [["a.jpg", ""], ["b.jpg", "x"], ["c.jpg", "y"]]),
        ("scans\nimages\n", [["scans"], ["images"]]),
    ],
    ids=range(9),
)
def test_tables_without_a_known_header(table, text, rows):
    assert read_user_table(table(text)).rows == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path\ncaf\xe9.jpg", "UTF-8"),
        (b"PK\x03\x04", "workbook"),
        ("path,label\na.jpg,x\nb.jpg,red, fox\n", "line 3"),
        ('path,label\na.jpg,"x\nb.jpg,y\nc.jpg,z\n', "quote"),
        ("path,Label,label\n", "two columns"),
    ],
)
def test_unreadable_tables_name_the_cause(table, content, cause):
    with pytest.raises(InputError, match=cause):
        read_user_table(table(content))


def test_commas_in_a_txt_list_belong_to_the_names(tmp_path):
    put(tmp_path, {"l.txt": "Smith, J.jpg\nDoe, A.jpg\n"})
    assert read_user_table(str(tmp_path / "l.txt")).rows == [["Smith, J.jpg"], ["Doe, A.jpg"]]


def test_parquet_cells_are_text(tmp_path):
    pq.write_table(pa.table({"Key": [2**63 - 1, None], "x": [3.0, float("nan")]}), tmp_path / "t.parquet")
    assert read_user_table(str(tmp_path / "t.parquet")).rows == [[str(2**63 - 1), "3"], ["", ""]]


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("1.png", "1.png"),
        ("a/1.png", "a/1.png"),
        (".\\b\\2.png", "b/2.png"),
        ("pool/a/2.png", "a/2.png"),
        ("{root}/pool/a/2.png", "a/2.png"),
        ("cafe\u0301.png", "b/café.png"),
        ("0007", "0007.jpg"),
        ("7", "0007.jpg"),
        ("0.tar/0007.jpg", "0007.jpg"),
        ("{id}", "a/2.png"),
        ("id,source,member\n{id},/moved,a/2.png", "a/2.png"),
        ("source,member\n{root}/pool,b/2.png", "b/2.png"),
        ("id,file\n1,b/2.png", "b/2.png"),
    ],
)
def test_ways_to_name_an_image(table, refs, tmp_path, name, member):
    text = name.format(root=tmp_path, id=refs["a/2.png"].id)
    assert listed_ids(table(text), iter(refs.values())) == [refs[member].id]


def test_names_are_never_guessed(table, refs, caplog):
    with pytest.raises(InputError, match=r"line 2: '2.png' could be .*a/2.png or .*b/2.png"):
        listed_ids(table("1.png\n2.png"), refs.values())
    with pytest.raises(InputError, match="No row"):
        listed_ids(table("other/1.png"), refs.values())
    assert len(listed_ids(table("1.png\ngone.png\npool/1.png"), refs.values())) == 1
    assert "1 of 3 rows" in caplog.text
    assert listed_ids(table(""), refs.values()) == []


def test_parquet_rows_go_by_number_or_name(table):
    refs = refs_of(MADE / "huggingface")
    assert listed_ids(table("blue.png\n0"), refs) == [refs[2].id, refs[0].id]


def labels_of(location, table=None):
    return {ref.member: label for ref, label in read_labelled(str(location), table)}


def test_labels_from_the_set_itself(tmp_path):
    classes = {"train/cat/x/1.png": 1, "train/dog/1.png": 2, "loose.png": 3}
    put(put(tmp_path, {"folders.tar": tar_bytes(classes)}) / "f", classes)
    expected = {"train/cat/x/1.png": "cat", "train/dog/1.png": "dog", "loose.png": None}
    assert labels_of(tmp_path / "f") == labels_of(tmp_path / "folders.tar") == expected
    put(tmp_path, {"0.tar": tar_bytes({"d/0.png": 1, "d/0.cls": b"007\n", "d/1.png": 2}), "one/cat/1.png": 1})
    assert labels_of(tmp_path / "0.tar") == {"d/0.png": "007", "d/1.png": None}
    assert labels_of(tmp_path / "one") == {"cat/1.png": "cat"}
    assert labels_of(MADE / "huggingface") == {"0": "warm", "1": "cool", "2": None}
    assert set(labels_of(MADE / "img2dataset_files").values()) == {None}
    assert labels_of(put(tmp_path, {"l.txt": "f/loose.png 4\n"}) / "l.txt") == {"f/loose.png": "4"}


def test_labels_from_a_table(tmp_path, table, refs):
    labels = labels_of(tmp_path / "pool", table("File;Tier\na/1.png;007\nb/2.png;7\n1.png;\n"))
    assert {member: label for member, label in labels.items() if label} == {"a/1.png": "007", "b/2.png": "7"}
    for text, cause in (("path,label\n1.png,a\n1.png,b", "line 3"), ("path,a,b\n1.png,x,y", "`label`")):
        with pytest.raises(InputError, match=cause):
            labels_of(tmp_path / "pool", table(text))


def test_stored_embeddings_take_labels_by_their_path_column(tmp_path, table):
    pq.write_table(pa.table({"path": ["d/x.jpg", "d/y.jpg"], "embedding": np.eye(2).tolist()}), tmp_path / "e.parquet")
    assert labels_of(tmp_path / "e.parquet", table("y.jpg,cat")) == {"0": None, "1": "cat"}


def test_a_samples_own_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x0132] = "2024:01:05 10:15:30"
    about = '{"Safe Score": 0.5, "ok": true, "width": 999, "tags": [1], "no": null, "url": "http://example.org/a"}'
    image = encoded(Image.new("RGB", (6, 4)), "JPEG", exif=exif)
    (sample,), _ = read(put(tmp_path, {"n/c1/a.jpg": image, "n/c1/a.json": about, "n/c1/a.txt": "a fox\n"}))
    assert sample_metadata(sample, decode(sample.image)) == {
        **{"safe_score": "0.5", "ok": "true", "url": "http://example.org/a", "domain": "example.org", "width": "6"},
        **{"height": "4", "caption": "a fox", "folder": "n/c1", "taken": "2024-01-05T10:15:30", "date": "2024-01-05"},
    }


def test_a_metadata_table(table, refs):
    values, unmatched = MetadataTable(table("Path,Site,N\na/1.png,north,\ngone.png,x,1")).values(refs.values())
    assert (values, unmatched) == ({refs["a/1.png"].id: {"path": "a/1.png", "site": "north"}}, 1)
    bad = {"path,site\n1.png,a\n1.png,b": "earlier row", "1.png,a": "header", "path;n\na;800\nb;1.200": "thousands"}
    for text, cause in bad.items():
        with pytest.raises(InputError, match=cause):
            MetadataTable(table(text)).values(refs.values())


def test_labels_that_look_the_same_are_one_class(tmp_path, table, refs):
    names = ["1.png", "a/1.png", "a/2.png", "b/2.png"]
    for typed in (
        ["grey heron", "grey\u00a0heron", "grey  heron\u200b", "grey heron"],
        ["Cooper's", "Cooper\u2019s", "Cooper's", "Cooper's"],
        ["café", "cafe\u0301", "café", "café"],
        ["3", "3.0", "3", "3"],
    ):
        text = "path,label\nb/café.png,#N/A\n" + "\n".join(map(",".join, zip(names, typed, strict=True)))
        assert set(labels_of(tmp_path / "pool", table(text)).values()) == {typed[0], None}
    with pytest.raises(InputError, match="only in case"):
        labels_of(tmp_path / "pool", table("1.png,heron\na/1.png,Heron"))
    assert {"a", "A"} < set(labels_of(tmp_path / "pool", table("1.png,a\na/1.png,A")).values())


@pytest.mark.parametrize(
    "line", ["- {}", "\u2022 {}", "'{}',", "\u201c{}\u201d", "\u202a{}", "\ufeff{}\u00a0", "{};", "{} # blurry"]
)
def test_lists_as_people_type_them(table, refs, line):
    text = "\n".join(map(line.format, ["a/1.png", "b/2.png"]))
    assert listed_ids(table(text), refs.values()) == [refs["a/1.png"].id, refs["b/2.png"].id]


@pytest.mark.parametrize("text", ["{}, {}, {}", "{} {} {}", "{}; {}\n{}", "{}\n{}, {},", "{}\t{}\t{}"])
@pytest.mark.parametrize("by", ["id", "member"])
def test_several_names_on_a_line(tmp_path, refs, text, by):
    wanted = [refs[name] for name in ("a/1.png", "b/2.png", "a/2.png")]
    location = put(tmp_path, {"pool/l.txt": text.format(*(getattr(ref, by) for ref in wanted))}) / "pool/l.txt"
    assert listed_ids(str(location), refs.values()) == [ref.id for ref in wanted]
    assert by == "id" or len(refs_of(location)) == 3


def test_json_lines_as_a_table(tmp_path, refs):
    put(
        tmp_path,
        {"m.jsonl": '{"file_name": "a/1.png", "Site": 7, "tags": ["x"]}\n\n{"file_name": "1.png", "ok": true}'},
    )
    values, _ = MetadataTable(str(tmp_path / "m.jsonl")).values(refs.values())
    assert values[refs["a/1.png"].id] == {"file_name": "a/1.png", "site": "7", "tags": '["x"]'}
    assert values[refs["1.png"].id]["ok"] == "true"
