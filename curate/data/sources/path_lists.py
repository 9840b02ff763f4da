"""Inputs that are named in a .txt, .csv, .tsv, .jsonl or .parquet list."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ... import storage
from ...errors import InputError
from ..fields import LABEL_COLUMNS
from ..formats import suffix
from ..frame_sampling import is_video
from ..locations import is_absolute, is_inside, is_root, look_up, split
from ..samples import Skipped, Unread
from ..unread import BASE64, holds_base64_image
from ..user_tables import Table, quoted, shortened
from .listing import Found, Lister
from .parquet import is_plain_table
from .table_reader import JSON_LINES, file_column, names_file, one_name_a_row, read_user_table

LISTS = frozenset({"txt", "csv", "tsv", "lst", "parquet", *JSON_LINES})
_LONGEST_PATH = 4096
_NO_DOWNLOADS = "web addresses are not downloaded. Fetch them first, for instance with img2dataset."


def is_path_list(location: str) -> bool:
    """Whether a location is a file that names inputs, rather than an input itself."""
    entry = look_up(location)
    if entry is None or entry.is_folder or suffix(location) not in LISTS:
        return False
    return suffix(location) != "parquet" or is_plain_table(location)


def listed_files(location: str, lister: Lister) -> Iterator[Found | Skipped]:
    """The files in a list, whose relative paths start from its own folder. Other columns travel with each image."""
    table = read_user_table(location)
    has_pairs = len(table.rows) > 1 and len(table.columns) > 1 and all(map(all, table.rows))  # as of image and mask
    if not has_pairs:
        table = one_name_a_row(table)
    column = file_column(table)
    if column is None:
        raise _no_paths(table)
    yield from files_in(table, column, lister)


def files_in(table: Table, column: int, lister: Lister) -> Iterator[Found | Skipped]:
    """The files that each row names in this column, with the row's other cells."""
    location = table.location
    folder = split(location)[0]
    # Two columns without a header are a path and a label, in either order.
    names = ["label"] * 2 if len(table.columns) == 2 and not table.has_header else table.columns
    labels: dict[str, str] = {}
    missing = []
    found = False
    lister.look_ahead(_on_stores((row[column] for row in table.rows), folder))
    for i, row in enumerate(table.rows):
        cell = row[column]
        if not cell:
            continue
        if _refers_to_web(cell):
            raise table.error(i, _NO_DOWNLOADS)
        if _is_no_path(cell):
            raise _no_paths(table, f"The cell {quoted(cell)} is no path.")
        path = resolve(cell, folder)
        base = _common_folder(path, folder)
        others = {name: text for k, (name, text) in enumerate(zip(names, row, strict=True)) if text and k != column}
        # A wider table may rightly have several rows an image, such as one for each detection.
        label = next((others[name] for name in LABEL_COLUMNS if name in others), None) if len(row) == 2 else None
        if label and labels.setdefault(path, label) != label:
            raise table.error(i, f"the image has the labels {quoted(labels[path])} and {quoted(label)}. Keep one.")
        for item in lister.named(base, path[len(base) :].strip("/")):
            if isinstance(item, Found):
                found = True
                yield item._replace(file=item.file._replace(row=others or None))
            elif isinstance(item, Unread):
                yield item
            elif found or table.has_header or names_file(cell):  # anything else above the first path is a title
                missing.append(path)
                yield item
    if missing and not found:
        has_names = any(names_file(path) or is_video(path) for path in missing)
        if not has_names and not any("/" in row[column] for row in table.rows):
            raise _no_paths(table, f"There is no file or folder {shortened(missing[0])}.")
        raise InputError(
            f"None of the files in {location} can be found, such as {shortened(missing[0])}. "
            "Relative paths start from the list's own folder."
        )


def _on_stores(cells: Iterable[str], folder: str) -> Iterator[str]:
    """The locations on stores that these cells name, up to the first cell that the list will be refused for."""
    with suppress(InputError):
        for cell in filter(None, cells):
            if _refers_to_web(cell) or _is_no_path(cell):
                return
            if storage.is_remote(cell) or storage.is_remote(folder):
                yield resolve(cell, folder)


def _refers_to_web(cell: str) -> bool:
    return re.match(r"https?://", cell, re.I) is not None


def _is_no_path(cell: str) -> bool:
    return len(cell) > _LONGEST_PATH or "\0" in cell or holds_base64_image(cell.encode())


def _no_paths(table: Table, evidence: str = "") -> InputError:
    """The error for a table that was given as an input, but names no files."""
    cells = [cell for row in table.rows[:20] for cell in row]
    if any(holds_base64_image(cell[:256].encode()) for cell in cells):
        return InputError(f"{table.location} is {BASE64}.")
    if any(map(_refers_to_web, cells)):
        return InputError(f"{table.location}: {_NO_DOWNLOADS}")
    numbers = max((len(re.findall(r"\d+", " ".join(row))) for row in table.rows[:20]), default=0)
    if numbers >= 64:
        advice = "If its numbers are pixels, save them as images; if embeddings, as .npy."
    else:
        advice = "Name the column of paths `path`, and write whole file names in it."
    found = f"{table.location} has no column of images, embeddings or paths, only {table.headers}."
    return InputError(" ".join(filter(None, [found, evidence, advice])))


def _common_folder(path: str, folder: str) -> str:
    """The nearest folder at or above `folder` that holds `path`. For a path on another store, that store's root."""
    base = folder
    while not is_inside(path, base) and not is_root(base):
        base = split(base)[0]
    if is_inside(path, base):
        return base
    return re.sub(r"(?<=[^/:])/.*", "", path) if storage.is_remote(path) else os.path.splitdrive(path)[0] + "/"


def resolve(path: str, folder: str) -> str:
    """A path from a table as a location. Windows' backslashes count as slashes, unless a file has such a name."""
    if storage.is_remote(path) or is_absolute(path) or path.startswith("pipe:"):
        return storage.absolute(path)
    if "\\" in path and not os.path.lexists(storage.join(folder, path)):
        path = path.replace("\\", "/")
    protocol, mark, rest = folder.rpartition("://")
    return protocol + mark + posixpath.normpath(storage.join(rest, path))
