"""Reading `picks/picks.csv` back, after a spreadsheet or an editor has saved it."""

import codecs
import os
import re
import tempfile
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from ... import storage
from ...data.fields import LABEL_COLUMNS
from ...data.sources.table_reader import read_user_table
from ...data.user_tables import Table
from ...errors import InputError

UNDECODED = "\N{REPLACEMENT CHARACTER}"


@dataclass
class PicksTable:
    """What the file says, by image id. It is empty for a file that is missing, or is no table any more."""

    labels: dict[str, str] = field(default_factory=dict)
    """An empty cell is an empty label."""
    names: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    """Why some labels in it could not be read. The file must not be replaced until that is put right."""


def read_picks_table(location: str, names: Mapping[str, str]) -> PicksTable:
    """`names` are the picks' file names by id. They count first, since spreadsheets take some ids for numbers."""
    if not storage.exists(location):
        return PicksTable()
    data = storage.read_bytes(location)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return PicksTable(problem=f"{location} is a workbook. Save it as CSV UTF-8.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if "\0" in text or not re.search(r"\d{6}_|[0-9a-f]{16}", text):  # no row names a pick
        return PicksTable()
    try:
        try:
            table = _parse(text, location)
        except InputError:
            if text.endswith(("\n", "\r")):
                raise
            table = _parse(text.rpartition("\n")[0], location)  # a file that was cut short, without its broken row
        return _by_id(table, names)
    except InputError as error:
        return PicksTable(problem=str(error))


def _parse(text: str, location: str) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, "picks.csv")
        with open(copy, "wb") as file:
            file.write(text.encode())
        try:
            table = read_user_table(copy, ("file", "id", *LABEL_COLUMNS))
        except InputError as error:
            raise InputError(str(error).replace(copy, location)) from None
    return Table(location, table.columns, table.rows, table.lines)


def _by_id(table: Table, names: Mapping[str, str]) -> PicksTable:
    ids = {unicodedata.normalize("NFC", name): image for image, name in names.items()}
    numbers = {name.partition("_")[0]: image for name, image in ids.items()}
    column = table.find(["label", *LABEL_COLUMNS])
    if column is None and table.rows:
        raise InputError(f"{table.location} has no column `label`. Give the column of labels that name.")
    found = PicksTable()
    for number, row in enumerate(table.rows):
        cells = dict(zip(table.columns, row, strict=True))
        name = unicodedata.normalize("NFC", cells.get("file", ""))
        label = " ".join(unicodedata.normalize("NFC", row[column or 0]).split())
        # A name's number still tells the pick where another encoding has garbled the rest.
        image = ids.get(name) or numbers.get(name.partition("_")[0]) or cells.get("id", "")
        if not re.fullmatch("[0-9a-f]{16}", image):
            if label:
                raise table.error(number, f"the label {label!r} stands beside {name!r}, which names no pick.")
            continue
        if UNDECODED in label:
            raise table.error(number, "the label is not UTF-8 text. Save the table as CSV UTF-8.")
        if label and found.labels.get(image, "") not in ("", label):
            raise table.error(number, f"{name} has the labels {found.labels[image]!r} and {label!r}. Keep one.")
        found.labels[image] = label or found.labels.get(image, "")
        if re.fullmatch(r"\d{6,}_[\w-]+\.\w+", name):
            found.names[image] = name
    return found
