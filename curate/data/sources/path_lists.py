"""Inputs that are named in a .txt, .csv, .tsv or .parquet list."""

import os
import posixpath
import re
from collections.abc import Iterator

from ... import storage
from ...errors import InputError
from ..formats import suffix
from ..locations import is_absolute, is_inside, is_root, look_up, split
from ..samples import Skipped
from .listing import Found, Lister
from .parquet import is_plain_table
from .table_reader import file_column, names_file, read_user_table

LISTS = frozenset({"txt", "csv", "tsv", "lst", "parquet"})


def is_path_list(location: str) -> bool:
    """Whether a location is a file that names inputs, rather than an input itself."""
    entry = look_up(location)
    if entry is None or entry.is_folder or suffix(location) not in LISTS:
        return False
    return suffix(location) != "parquet" or is_plain_table(location)


def listed_files(location: str, lister: Lister) -> Iterator[Found | Skipped]:
    """The files in a list, whose relative paths start from its own folder. Other columns travel with each image."""
    table = read_user_table(location)
    column = file_column(table)
    folder = split(location)[0]
    if column is None:
        raise InputError(
            f"{location} has no column of images, embeddings or paths, only {', '.join(table.columns)}. "
            "Name the column of paths `path`."
        )
    # Two columns without a header are a path and a label, in either order.
    names = ["label"] * 2 if len(table.columns) == 2 and not table.has_header else table.columns
    missing = []
    found = False
    for i, row in enumerate(table.rows):
        cell = row[column]
        if not cell:
            continue
        if re.match(r"https?://", cell, re.I):
            raise table.error(i, "web addresses are not downloaded. Fetch them first, for instance with img2dataset.")
        path = resolve(cell, folder)
        base = _common_folder(path, folder)
        others = {name: text for k, (name, text) in enumerate(zip(names, row, strict=True)) if text and k != column}
        for item in lister.named(base, path[len(base) :].strip("/")):
            if isinstance(item, Found):
                found = True
                yield Found(item.file._replace(row=others or None), item.real)
            elif found or table.has_header or names_file(cell):  # anything else above the first path is a title
                missing.append(path)
                yield item
    if missing and not found:
        raise InputError(
            f"None of the files in {location} can be found, such as {missing[0]}. "
            "Relative paths start from the list's own folder."
        )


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
