"""A user's table or list once it is read. Every cell is text."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..errors import InputError
from ..secrets import without_secrets
from .formats import suffix

PATH_COLUMNS = (
    *("path", "file_path", "filepath", "image_path", "img_path", "relative_path", "full_path", "paths", "member"),
    *("file", "file_name", "filename", "image_file", "image_name", "image_filename", "image", "img", "photo", "name"),
    *("files", "images"),
)
"""Headers of a column that names files, the likeliest first."""
SPREADSHEET_READS = re.compile(r"'*(?:\s*[=+@-]|[\t\r\n]|[\d.,:/ -]+(?:[eE][+-]?\d+)?$)")
"""Text that a spreadsheet would run or turn into a number or date, unless an apostrophe stands before it."""


@dataclass(frozen=True)
class Table:
    location: str
    columns: list[str]
    """As `column_name` gives them; `column_1` and so on where there is no header."""
    rows: list[list[str]]
    """Each as long as `columns`, with its cells stripped."""
    lines: list[int]
    """Where each row stands in the file, from 1."""
    has_header: bool = True

    def __post_init__(self) -> None:
        """Hide the secrets in URLs, since cells are repeated in messages and travel with the images."""
        for cells in (self.columns, *self.rows):
            cells[:] = map(without_secrets, cells)

    def find(self, names: Collection[str]) -> int | None:
        """The position of the first of these columns that the table has."""
        return next((self.columns.index(name) for name in names if name in self.columns), None)

    @property
    def headers(self) -> str:
        """The columns, for a message."""
        return shortened(", ".join(self.columns))

    def refuse_grouped_digits(self, columns: Iterable[int]) -> None:
        """Refuse a column in which a point may group thousands, as in `1.200` beside `800`.

        A program that writes three decimals would have written `800.000`, so that cell probably means 1200. So does one
        in a table with decimal commas.
        """
        columns = list(columns)
        has_commas = any(re.fullmatch(r"-?[\d.]+,\d+", row[column]) for column in columns for row in self.rows)
        for column in columns:
            cells = [row[column] for row in self.rows]
            dotted = [i for i, cell in enumerate(cells) if "." in cell]
            if not dotted or not all(re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+", cells[i]) for i in dotted):
                continue
            if has_commas or (any(cells[i].endswith("0") for i in dotted) and any(map(str.isdecimal, cells))):
                problem = f"the point in {cells[dotted[0]]!r} could mark decimals or thousands"
                raise self.error(dotted[0], f"under {self.columns[column]}, {problem}. Write numbers as in 1234.5.")

    def error(self, row: int, problem: str) -> InputError:
        word = "row" if suffix(self.location) == "parquet" else "line"
        return InputError(f"{self.location}, {word} {self.lines[row]}: {problem}")


def shortened(text: str, most: int = 160) -> str:
    """A user's text for a message: on one line, and without its middle if it is long."""
    text = text.replace("\n", " ")
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-most // 2 :]}"


def quoted(cell: str) -> str:
    return repr(shortened(cell, 100))


def column_name(text: str) -> str:
    """A header in the one form that is compared: `File Name` and `file-name` are `file_name`."""
    return re.sub(r"[\s-]+", "_", text.strip().lstrip("#").strip().lower())
