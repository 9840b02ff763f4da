"""A sample's fields: made from a table's row, and read back as values."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

CAPTION_COLUMNS = ("caption", "txt", "text")
INVISIBLE = "\u00ad\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069"
"""As a character class of a regular expression."""
LABEL_COLUMNS = ("label", "labels", "cls", "class", "fine_label", "class_name", "category", "species", "target")


def row_fields(row: Mapping[str, Any]) -> dict[str, bytes]:
    """The whole row as `json`, its caption as `txt`, and its label as `cls` if that is a class number."""
    if not row:
        return {}
    fields = {"json": json.dumps(plain(row), ensure_ascii=False).encode(errors="replace")}
    cells = {name.lower(): value for name, value in row.items()}
    if caption := next((cells[name] for name in CAPTION_COLUMNS if isinstance(cells.get(name), str)), None):
        fields["txt"] = caption.encode(errors="replace")
    label = next((cells[name] for name in LABEL_COLUMNS if name in cells), None)
    if str(label).isdecimal():  # webdataset fails on a `cls` that is no integer
        fields["cls"] = str(label).encode()
    return fields


def with_row(fields: dict[str, bytes], row: Mapping[str, Any] | None) -> dict[str, bytes]:
    """An image's own fields, and those of its row in a table. If it has JSON of its own, the row is `row.json`."""
    if not row:
        return fields
    return row_fields(row) | fields | ({"row.json": json.dumps(row).encode()} if "json" in fields else {})


def plain(value: Any) -> Any:
    """A value as strict JSON can hold it: NaN becomes null, and dates and the like become text."""
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.hex()
    return value if value is None or isinstance(value, str | int) else as_text(value)


def as_text(value: Any) -> str:
    """A cell or a JSON scalar as text; empty if it is missing."""
    if value is None or value != value:  # NaN
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))  # a column of integers with a gap turns into floats
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def tidy(text: str) -> str:
    """Text as it looks: with plain single spaces, and without the unseen marks that come along when it is pasted."""
    return " ".join(re.sub(f"[{INVISIBLE}]", "", text).split())


def json_object(data: bytes | None) -> dict[str, Any] | None:
    """A `json` field's content, if it is an object."""
    try:
        value = json.loads(data) if data else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_number(text: str) -> float | None:
    """A cell as a number, or None if it says that there is none. ValueError if it is something else or ambiguous."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in ("", "-", "na", "n/a", "#n/a", "nan", "null", "none"):
        return None
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {text!r} could mark decimals or thousands. Write numbers as in 1234.5")
    try:
        return float(re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", text).replace(",", "."))
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not a number. Write numbers as in 1234.5") from None
