"""The `metadata.jsonl` or `metadata.csv` of a Hugging Face image folder: a row of fields for each image."""

import posixpath
import re
import unicodedata
from collections.abc import Collection
from typing import Any

from ... import storage
from ...progress import log
from ...secrets import without_secrets
from ..fields import plain
from ..files import printable
from ..formats import suffix
from ..user_tables import column_name, quoted
from .table_reader import json_rows, parse_table

_FILE_COLUMN = re.compile(r"(?:\w+_)?file_names?")


def is_metadata_file(name: str) -> bool:
    return posixpath.basename(name).lower() in ("metadata.jsonl", "metadata.csv")


def rows_by_image(source: str, name: str, data: bytes, images: Collection[str]) -> dict[str, dict[str, Any]] | None:
    """The other cells of each image's row. None if the file has no `file_name` column, and so is some other table.

    `name` and `images` are paths within `source`. A row names its image from the metadata file's own folder.
    """
    if not re.search(rb"(?i)file[_\s-]+name", data[: 1 << 16].replace(b"\0", b"").replace(b"\xc2\xa0", b" ")):
        return None
    location = printable(storage.join(source, name))
    if suffix(name) == "jsonl":
        rows = [row for _, row in json_rows(location, data)]
    else:
        table = parse_table(location, data)
        rows = [{key: cell for key, cell in zip(table.columns, row, strict=True) if cell} for row in table.rows]
    folder = posixpath.dirname(name)
    by_spelling: dict[str, str] = {}
    found: dict[str, dict[str, Any]] = {}
    missing = []
    for row in rows:
        columns = [key for key in row if _FILE_COLUMN.fullmatch(column_name(key))]
        column = min(columns, key=len, default=None)
        cells = _without_secrets(plain({key: value for key, value in row.items() if key != column}))
        named = row[column] if column else "a row with no file_name"
        for cell in named if isinstance(named, list) else [named]:
            path = posixpath.normpath(posixpath.join(folder, str(cell).strip().replace("\\", "/")))
            if path not in images:
                by_spelling = by_spelling or {_spelling(image): image for image in images}
                path = by_spelling.get(_spelling(path), "")
            if not path:
                missing.append(without_secrets(str(cell)))
            elif path not in found:
                found[path] = dict(cells)
            elif not cells.items() <= found[path].items():
                found[path].setdefault("more_rows", []).append(cells)  # such as a second caption
    if missing:
        log.warning(
            f"{len(missing):,} of {len(rows):,} rows of {location} match no image, such as {quoted(missing[0])}."
        )
    return found or None


def _without_secrets(value: Any) -> Any:
    """As in any table's cells, since a row travels with its image."""
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return without_secrets(value) if isinstance(value, str) else value


def _spelling(path: str) -> str:
    return unicodedata.normalize("NFKC", path).casefold()
