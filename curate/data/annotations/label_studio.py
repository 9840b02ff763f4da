"""Label Studio's exports (JSON, JSON-MIN, CSV and TSV), as a table of each labelled image and its label."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ... import storage
from ...errors import InputError
from ..fields import LABEL_COLUMNS, as_text, json_object
from ..formats import suffix
from ..sources.table_reader import names_file, parse_table
from ..user_tables import PATH_COLUMNS, Table, column_name, quoted
from ..writers.label_studio import ID, TYPED

FLAT_COLUMNS = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time", "id", "agreement")
"""What Label Studio adds to the rows of all but its full JSON."""
CONTROLS = (*LABEL_COLUMNS, "choice", "choices", "taxonomy")
"""Names of the control that holds the class, by which it is told from other columns."""
_BYTES_FOR_HEADER = 4096

Row = dict[str, Any]
"""One annotation: the task's fields, and what each control holds."""


def read_export(location: str) -> Table | None:
    """The columns `file`, which holds an id or a name, and `label`. None for a file that is not Label Studio's.

    Only what a person submitted counts: never a prediction, a draft or a skipped task.
    """
    if suffix(location) == "parquet":
        return None
    data = storage.read_bytes(location)
    header = re.sub(rb"[\s_-]", b"", data[:_BYTES_FOR_HEADER].lower()).removeprefix(codecs.BOM_UTF8)
    is_json_lines = header.startswith(b"{")
    if header.startswith((b"[{", b"[]")) or (suffix(location) == "json" and not is_json_lines):
        rows = list(_json_rows(location, data))
    elif b"annotationid" in header and b"annotator" in header:
        table = parse_table(location, data, (*FLAT_COLUMNS, *PATH_COLUMNS))
        rows = [dict(zip(table.columns, cells, strict=True)) for cells in table.rows]
    else:
        return None
    labels = _labels(location, [row for row in rows if row.get("annotation_id")])
    if not labels:
        raise InputError(f"{location} holds no submitted label of Label Studio's. Submit some there, and press Export.")
    return Table(location, ["file", "label"], [list(pair) for pair in labels.items()], list(range(1, len(labels) + 1)))


def _json_rows(location: str, data: bytes) -> Iterator[Row]:
    try:
        for task in json.loads(data):
            if not isinstance(task.get("data"), dict):
                yield {column_name(name): value for name, value in task.items()}
                continue
            fields = {column_name(name): value for name, value in task["data"].items() if _names_image(name, value)}
            submitted = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
            for annotation in [each for each in submitted if each.get("ground_truth")] or submitted:
                yield fields | _controls(annotation) | {"id": task.get("id"), "annotation_id": True}
    except json.JSONDecodeError as error:
        raise InputError(f"{location}, line {error.lineno}: this is not JSON, or it is cut short.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{location} is JSON, but not as Label Studio exports it.") from None


def _controls(annotation: Mapping[str, Any]) -> Row:
    """Choices and taxonomies name a class, and so does the box that `curate export` adds. Notes and regions do not."""
    results = (each for each in annotation["result"] if "from_name" in each)
    return {
        column_name(each["from_name"]): each["value"]
        for each in results
        if each["type"] in ("choices", "taxonomy") or each["from_name"] == TYPED
    }


def _names_image(name: str, value: object) -> bool:
    return name == ID or (isinstance(value, str) and (column_name(name) == "image" or names_file(_own_name(value))))


def _labels(location: str, rows: list[Row]) -> dict[str, str]:
    columns = list(dict.fromkeys(name for row in rows for name in row if name not in (*FLAT_COLUMNS, TYPED)))
    naming = [name for name in columns if all(_names_image(name, row[name]) for row in rows if row.get(name))]
    naming = sorted(naming, key=lambda name: (name != ID, name != "image"))
    others = [name for name in columns if name not in naming]
    controls = [name for name in CONTROLS if name in others] or others
    if len(controls) > 1:
        raise InputError(f"{location}: any of {', '.join(controls)} could hold the class. Keep one, as `label`.")
    labels: dict[str, str] = {}
    for row in rows:
        task = f"{location}, task {as_text(row.get('id'))}"
        # The suggestion stays ticked unless it is unticked, so a typed class comes first.
        given = next(filter(None, (_values(row.get(name)) for name in (TYPED, *controls))), [])
        if not given:
            continue
        image = next((_own_name(as_text(row[name])) for name in naming if row.get(name)), None)
        if image is None:
            raise InputError(f"{task}: no field names an image. Call that field `image`.")
        for label in given:
            if labels.setdefault(image, label) != label:
                raise InputError(
                    f"{task}: the image has the labels {quoted(labels[image])} and {quoted(label)}. "
                    "Keep one in Label Studio, and export again."
                )
    return labels


def _values(cell: object) -> list[str]:
    """What a control holds. A flat export has one value as it is, and several as JSON."""
    if isinstance(cell, str) and cell.startswith(('{"', '["', '[{"')):
        cell = (json_object(f'{{"cell": {cell}}}'.encode()) or {"cell": cell})["cell"]
    if isinstance(cell, dict):
        cell = cell.get("choices") or cell.get("text") or [path[-1] for path in cell.get("taxonomy", ())]
    if isinstance(cell, list):
        return [value for each in cell for value in _values(each)]
    return [text] if (text := as_text(cell).strip()) else []


def _own_name(address: str) -> str:
    """An image's name without what Label Studio puts before it."""
    if uploaded := re.search(r"(?:^|/data/|filepath=)upload/\d+/(?:[0-9a-f]{8}-)?([^/?]+)", address):
        return unquote(uploaded[1])
    if "/data/local-files/" in address:
        # A `+` is a plus here, since Label Studio writes a space as %20.
        return parse_qs(address.partition("?")[2].replace("+", "%2B")).get("d", [address])[0]
    if address.startswith(("http://", "https://")):
        return unquote(urlsplit(address).path).lstrip("/")
    return address
