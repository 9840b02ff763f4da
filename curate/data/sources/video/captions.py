"""A clip's row: its captions, gathered from any number of cells, rows and files, and its other cells."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...fields import plain, tidy
from ...user_tables import column_name

CAPTIONS = "captions"
"""The key of a row's list of captions."""
CAPTION_COLUMNS = ("caption", "text", "txt", "sentence", "description")
"""The likeliest first. Each may also be in the plural, or numbered as in `caption_2`."""


def caption_columns(columns: Iterable[str], wanted: Sequence[str] = ()) -> list[str]:
    """The columns under the first of the `wanted` names, or else of the usual ones, that any has."""
    columns = list(columns)
    for name in map(column_name, wanted or CAPTION_COLUMNS):
        if found := [each for each in columns if re.fullmatch(rf"{re.escape(name)}(s|_?\d+)?", column_name(each))]:
            return found
    return []


def with_captions(cells: Mapping[str, Any], columns: Sequence[str] | None = None) -> dict[str, Any]:
    """A row whose `columns`, or usual columns of captions, have become one list."""
    columns = caption_columns(cells) if columns is None else columns
    captions = [caption for name in columns for caption in _listed(cells.get(name))]
    return plain({name: cell for name, cell in cells.items() if name not in columns}) | {CAPTIONS: captions}


def _listed(cell: Any) -> list[str]:
    """A cell is one caption, or a list of them, which a table holds as JSON or as pandas writes it."""
    if isinstance(cell, str) and re.fullmatch(r"""(?s)\[\s*(['"].*['"]\s*)?\]""", cell):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError):
                return _listed(parse(cell))
    return [each for each in (cell if isinstance(cell, list) else [cell]) if isinstance(each, str)]


def joined(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One row for a clip: each of its captions once, and of any other cell the first."""
    given = (caption.encode(errors="replace").decode() for row in rows for caption in row.get(CAPTIONS, ()))
    texts = (unicodedata.normalize("NFC", tidy(caption)) for caption in given)
    cells = {name: cell for row in reversed(rows) for name, cell in row.items()}
    return cells | {CAPTIONS: list(dict.fromkeys(filter(None, texts)))}
