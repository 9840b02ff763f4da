"""The one reader of users' tables and lists, which works out the separator, the header and the column of files."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from ... import storage
from ...errors import InputError
from ..fields import INVISIBLE, as_text, json_object
from ..formats import IMAGES, suffix
from ..parquet import open_parquet
from ..unread import BASE64, PEEK_BYTES, holds_base64_image
from ..user_tables import PATH_COLUMNS, SPREADSHEET_READS, Table, column_name, quoted, shortened
from . import kinds  # as a module, since archives read tables while the list of kinds is still being made

JSON_LINES = ("jsonl", "ndjson")
_SEPARATORS = ",\t;|"
_STRAY_MARKS = re.compile(f'(?<![^\\s,;|"])[{INVISIBLE}]+|[{INVISIBLE}]+(?![^\\s,;|"])')
"""Unseen marks around a cell, which come along when text is pasted or files are joined."""
_TYPED_ITEM = re.compile(
    r"(?:[-*\u2022\u2013]\s+)?(?:(['`\u2018\u201c\"])(.+)['`\u2019\u201d\"]|(.+?))\s*[,;]*(?:\s+#.*)?"
)
"""A line of a list, perhaps after a bullet, in quotes, or before a comma or a comment."""
_IMAGE_ENDING = "|".join(rf"\.{extension}" for extension in sorted(IMAGES))
_HEAD_ROWS = 50
"""How many rows are looked at to work out a table's layout."""


def names_file(cell: str) -> bool:
    """Whether a cell ends like the name of an image or of another kind of input."""
    extension = suffix(cell.strip())
    return extension in IMAGES or extension in kinds.CONTAINERS


def _names_image(cell: str) -> bool:
    return names_file(cell) or re.fullmatch("[0-9a-f]{16}", cell) is not None


def file_column(table: Table) -> int | None:
    """The position of the column that names files: by content and header, else by content, else by header."""
    if {"file", "member"} <= set(table.columns):  # in `picks.csv`, `member` only says where the file came from
        return table.columns.index("file")
    head = table.rows[:_HEAD_ROWS]
    by_content = [i for i in range(len(table.columns)) if 2 * sum(names_file(row[i]) for row in head) > len(head)]
    by_header = [table.columns.index(name) for name in PATH_COLUMNS if name in table.columns]
    by_both = [i for i in by_header if i in by_content]
    if candidates := by_both or by_content or by_header:
        return candidates[0]
    return 0 if len(table.columns) == 1 or not table.has_header else None


def one_name_a_row(table: Table) -> Table:
    """A list with several names on a line, such as `a.jpg, b.jpg`, with each in a row. Any other table is unchanged."""
    if table.has_header:
        return table
    named = []
    for line, row in zip(table.lines, table.rows, strict=True):
        for cell in filter(None, row):
            # A space is part of a name, as in `a.jpg copy.jpg`, unless the line was cut at others.
            between = r"[\s,;]+" if len(row) > 1 else r"[,;]\s*"
            names = re.sub(f"({_IMAGE_ENDING}){between}", r"\1\n", cell, flags=re.I).split("\n")
            if not all(map(_names_image, names)):
                return table
            named += [(line, name) for name in names]
    return Table(table.location, ["column_1"], [[name] for _, name in named], [line for line, _ in named], False)


def read_user_table(location: str, known: Collection[str] = PATH_COLUMNS) -> Table:
    """Read a .csv, .tsv, .txt, .jsonl or .parquet file. `known` column names help to tell a header from a title."""
    try:
        if suffix(location) == "parquet":
            return _read_parquet(location)
        return parse_table(location, storage.read_bytes(location), known)
    except FileNotFoundError as error:
        raise InputError(f"There is no file {location}.") from error
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {location} as a table: {shortened(str(error))}") from error


def parse_table(location: str, data: bytes, known: Collection[str] = PATH_COLUMNS) -> Table:
    """A table from the bytes of a text file."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")):
        raise InputError(f"{location} is a workbook, a document or an archive. Save the table as CSV UTF-8.")
    if suffix(location) in JSON_LINES or re.match(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"', data):
        return _json_table(location, json_rows(location, data))
    try:
        return _parse(location, _STRAY_MARKS.sub("", _text(location, data)), {*known, *PATH_COLUMNS})
    except csv.Error as error:
        if holds_base64_image(data[: 64 * PEEK_BYTES]):
            raise InputError(f"{location} is {BASE64}.") from error
        raise InputError(f"Cannot read {location} as a table: {error}. Is a quote never closed?") from error


def _text(location: str, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{location} is not UTF-8 text. Save it as UTF-8.")
    return text


def json_rows(location: str, data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file, each with its line number."""
    for number, line in enumerate(io.StringIO(_text(location, data), newline=None), 1):
        if line := line.lstrip("\ufeff").strip():
            row = json_object(line.encode())
            if row is None:
                raise InputError(
                    f"{location}, line {number}: this is not a JSON object. Write one whole object a line."
                )
            yield number, row


def _json_table(location: str, numbered: Iterator[tuple[int, dict[str, Any]]]) -> Table:
    rows = {line: dict(zip(_header(location, list(row)), row.values(), strict=True)) for line, row in numbered}
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    cells = [[_json_text(row.get(name)) for name in columns] for row in rows.values()]
    return Table(location, columns or ["path"], cells, list(rows))


def _json_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else as_text(value)
    return text.strip().encode(errors="replace").decode()  # JSON can spell half a surrogate pair


def _read_parquet(location: str) -> Table:
    with open_parquet(location) as parquet:
        names = [field.name for field in parquet.schema_arrow if "binary" not in str(field.type)]
        table = parquet.read(names, use_threads=False)
    columns = [[as_text(value).strip() for value in column.to_pylist()] for column in table.columns]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Table(location, _header(location, names), rows, list(range(1, len(rows) + 1)))


def _header(location: str, cells: list[str]) -> list[str]:
    names = [column_name(cell) or f"column_{i + 1}" for i, cell in enumerate(cells)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{location} has two columns named {quoted(twice[0])}. Rename one.")
    return names


def _split(text: str, separator: str | None) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number. With no separator, a line is one cell."""
    lines = io.StringIO(text, newline=None)
    if separator is None:
        for number, line in enumerate(lines, 1):
            cell = line.strip()
            if len(cell) > 1 and cell[0] == cell[-1] == '"':
                cell = cell[1:-1].replace('""', '"').strip()
            if (item := _TYPED_ITEM.fullmatch(cell)) and _names_image(name := item[2] or item[3]):
                cell = name
            if cell.strip(_SEPARATORS):
                yield number, [cell]
    elif separator == " ":
        for number, line in enumerate(lines, 1):
            if cells := line.strip().rsplit(None, 1):
                yield number, cells
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells


class _Merit(NamedTuple):
    """How well a separator suits a table. Merits compare field by field."""

    known_headers: int
    has_files: bool
    even_rows: int
    """How many rows have the commonest number of cells."""


_UNFIT = _Merit(-1, False, 0)


def _separator(text: str, known: set[str], is_txt: bool) -> str | None:
    """The separator that suits the first rows best. None means that each line is one cell."""
    head = text[: 1 << 17]
    return max([None, *_SEPARATORS, " "], key=lambda separator: _merit(head, separator, known, is_txt))


def _merit(text: str, separator: str | None, known: set[str], is_txt: bool) -> _Merit:
    rows = [cells for _, cells in islice(_split(text, separator), _HEAD_ROWS)]
    headers = max((sum(column_name(cell) in known for cell in cells) for cells in rows), default=0)
    has_files = sum(any(map(names_file, cells)) for cells in rows) * 2 > len(rows)
    if separator is None:
        # `a.jpg,b.jpg` is two cells, but `Smith, J.jpg` is one name.
        has_separator = any(re.search(r"\.\w{3,4}\"?\s*[,;\t|]|\t", cells[0]) for cells in rows)
        # Whole lines are always even, so they count half: a separator wins if it suits most rows.
        return _Merit(headers, has_files and not has_separator, len(rows) // 2)
    width, even_rows = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
    if width == 1:
        return _UNFIT
    # A space separates only in lists of `path label`. The first rows may be a title.
    if separator == " " and not all(names_file(cells[0]) for cells in rows[len(rows) // 2 :]):
        return _UNFIT
    may_split_names = not headers and all(names_file(cells[-1]) and not names_file(cells[0]) for cells in rows)
    if may_split_names and (even_rows < len(rows) or (is_txt and separator != "\t")):
        return _UNFIT
    return _Merit(headers, has_files, even_rows)


def _parse(location: str, text: str, known: set[str]) -> Table:
    if re.fullmatch(r"[\s,;]*(?:[0-9a-f]{16}(?:[\s,;]+|$))+", text):  # ids, however they are set apart
        text = re.sub(r"[ \t,;]+", "\n", text)
    if hint := re.match(r"sep=(.)\s*?[\r\n]", text):  # Excel's first line, which names the separator
        separator = hint[1]
        text = text[hint.end() - 1 :]
    else:
        separator = _separator(text, known, suffix(location) == "txt")
    # A sentinel line at the end shows a quote that is never closed, which swallows it.
    *rows, (_, last) = _split(text + "\n\0", separator)
    if last != ["\0"]:
        raise InputError(f"{location}, after line {rows[-1][0] if rows else 0}: a quote is never closed.")
    rows = [row for row in rows if not _is_comment(row[1], known)]
    header, first = _find_header([cells for _, cells in rows[:_HEAD_ROWS]], known)
    body = rows[first:]
    if header is None:
        columns = [f"column_{i + 1}" for i in range(max((len(_trimmed(cells)) for _, cells in body), default=1))]
    else:
        columns = _header(location, _trimmed(header))
        body = [row for row in body if row[1] != header]  # files joined end to end repeat it
    for line, cells in body:
        if any(cells[len(columns) :]):
            raise InputError(
                f"{location}, line {line}: {len(_trimmed(cells))} cells under {len(columns)} headers. "
                f"Put quotes around a cell that holds {separator!r}."
            )
    blanks = [""] * len(columns)
    padded = [[*map(_unescaped, cells), *blanks][: len(columns)] for _, cells in body]
    return Table(location, columns, padded, [line for line, _ in body], header is not None)


def _unescaped(cell: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from taking it for a formula or a number."""
    return cell[1:] if cell.startswith("'") and SPREADSHEET_READS.match(cell) else cell


def _trimmed(cells: list[str]) -> list[str]:
    """A row without the empty cells at its end."""
    return cells[: max(i for i, cell in enumerate(cells) if cell) + 1]


def _is_comment(cells: list[str], known: set[str]) -> bool:
    if cells[0].startswith("```"):
        return True
    if not cells[0].startswith("#") or column_name(cells[0]) in known:
        return False
    if len(_trimmed(cells)) == 1 and cells[0].startswith("# "):
        return True
    return len(cells) == 1 and not names_file(cells[0])  # `#1.jpg` is a file


def _find_header(rows: list[list[str]], known: set[str]) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the position of the first row of data."""
    first_file = next((i for i, cells in enumerate(rows) if any(map(names_file, cells))), None)
    # In a list of folders only the first line can be a header: a later one may be a folder called `images`.
    is_bare_list = first_file is None and all(len(cells) == 1 for cells in rows)
    above = rows[:1] if is_bare_list else rows[:first_file]
    hits = [sum(column_name(cell) in known for cell in cells) for cells in above]
    if any(hits):
        # A title such as `Name: survey` can hold a known word too, but is narrower than the table.
        best = max(range(len(above)), key=lambda i: (hits[i] > 0, len(_trimmed(above[i])), hits[i]))
        return above[best], best + 1
    width = Counter(len(_trimmed(cells)) for cells in rows[first_file or 0 :]).most_common(1)[0][0] if rows else 1
    if width == 1:
        return None, 0
    # No header is known. The first full row is one unless it holds a file, a number, a path or an id.
    full = next((i for i, cells in enumerate(rows) if len(_trimmed(cells)) >= width), 0)
    first = full if first_file is None else min(full, first_file)
    holds_values = any(re.search(r"^\d+$|/|^[0-9a-f]{16}$", cell) for cell in rows[full])
    if holds_values or first == first_file:
        return None, first
    return rows[full], full + 1
