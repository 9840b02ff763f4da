"""Reading texts from files as people save them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curate.data.samples import Sample
from curate.data.sources import fetch
from curate.data.sources.text import lines
from curate.data.sources.text.units import find_text_units
from curate.errors import InputError

TEXTS = ["A dog runs.", 'Zoë says "hi", twice.', "One\u2028line"]
OBJECTS = [json.dumps({"id": "a", "Sentence": text}, ensure_ascii=False) for text in TEXTS]


def read(location, columns=()):
    """The samples, which must come back the same from their refs, and what was skipped."""
    units = find_text_units({"pool": [str(location)]}, columns=columns)["pool"]
    items = [item for unit in units for item in unit.read()]
    samples = [item for item in items if isinstance(item, Sample)]
    again = fetch([sample.ref for sample in reversed(samples)])
    assert [(each.image, each.fields) for each in again] == [(each.image, each.fields) for each in reversed(samples)]
    return samples, [item for item in items if not isinstance(item, Sample)]


def texts_in(location, columns=()):
    return [sample.image.decode() for sample in read(location, columns)[0]]


@pytest.mark.parametrize(("name", "rows"), [("a.txt", TEXTS), ("train.en", TEXTS), ("a.jsonl", OBJECTS)])
@pytest.mark.parametrize(
    ("start", "between", "end"), [("", "\n", ""), ("\ufeff", "\r\n", "\r\n\r\n"), ("", " \r", "\r")]
)
def test_lines_are_the_same_however_they_end(name, rows, start, between, end, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK", 3)
    monkeypatch.setattr(lines, "UNIT_TEXTS", 2)
    (tmp_path / name).write_bytes(f"{start}{between.join(rows)}{end}".encode())
    samples, skipped = read(tmp_path / name)
    assert [(sample.ref.member, sample.image.decode()) for sample in samples] == list(zip("123", TEXTS, strict=True))
    assert not skipped


def test_parquet_keeps_its_other_columns_and_lists_rows_without_text(tmp_path):
    table = pa.table({"url": list("abcd"), "text": [*TEXTS, None], "picture": [b"x"] * 4})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    samples, skipped = read(tmp_path)
    assert [sample.image.decode() for sample in samples] == TEXTS
    assert json.loads(samples[2].fields["json"]) == {"url": "c"}
    assert [item.member for item in skipped] == ["3"]
    assert texts_in(tmp_path, ["body", "url"]) == list("abcd")


def test_a_bad_line_is_listed_and_costs_no_other(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join([OBJECTS[0], '{"Sentence": "cut', '{"Sentence": 3}', *OBJECTS[1:]]))
    samples, skipped = read(tmp_path / "a.jsonl")
    assert [sample.ref.member for sample in samples] == ["1", "4", "5"]
    assert [item.member for item in skipped] == ["2", "3"]


def test_added_lines_leave_earlier_units_and_ids_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "UNIT_TEXTS", 2)
    found = []
    for count in (2, 3):
        (tmp_path / "a.txt").write_text("".join(f"{text}\n" for text in TEXTS[:count]))
        first = find_text_units({"pool": [str(tmp_path)]})["pool"][0]
        found.append((first.key, [sample.ref.id for sample in first.read()]))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "A dog runs.\n".encode("utf-16"), "not UTF-8"),
        ("a.txt", "A dog runs.\nZoë runs.\n".encode("cp1252"), r"not UTF-8 text \(line 2\)"),
        ("a.jsonl", b'{"question": "Who?", "answer": "A dog."}', "several columns of text: question, answer"),
        ("a.json", b'[\n{"text": "A dog."},\n{"text": "A cat."}\n]', "not JSON Lines"),
        ("a.csv", b"text\nA dog runs.\n", "as JSON Lines or Parquet"),
        ("a.png", b"\x89PNG", "no .txt, .jsonl or .parquet file"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_a_pool_that_is_all_seed_set_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("A dog runs.")
    with pytest.raises(InputError, match="leaves the pool empty"):
        find_text_units({"pool": [str(tmp_path)], "seed": [str(tmp_path / "a.txt")]})


def test_an_empty_file_may_be_excluded(tmp_path):
    (tmp_path / "pool.txt").write_text("A dog runs.")
    (tmp_path / "none.txt").touch()
    units = find_text_units({"pool": [str(tmp_path / "pool.txt")], "exclude": [str(tmp_path / "none.txt")]})
    assert (len(units["pool"]), units["exclude"]) == (1, [])
