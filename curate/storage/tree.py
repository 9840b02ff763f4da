"""Listing all files below a folder with their sizes, and moving one."""

import os
import shutil
from typing import NamedTuple

from .. import storage


class Stat(NamedTuple):
    size: int
    stamp: str
    """Changes whenever the file is written."""


def files_under(location: str) -> dict[str, Stat]:
    """The file at a location or those below it, by what follows the location in their own: "" or "/a/b"."""
    if storage.is_remote(location):
        store, path = storage.filesystem(location)
        found = storage.patiently(location, lambda: store.find(path, detail=True))
        return {
            name.removeprefix(path): Stat(about["size"], _remote_stamp(about))
            for name, about in found.items()
            if about["type"] == "file" and not name.endswith("/")
        }
    below = (os.path.join(folder, name) for folder, _, names in os.walk(location) for name in names)
    files = {}
    for path in (location, *below):
        if os.path.isfile(path):
            stat = os.stat(path)
            stamp = f"{stat.st_mtime_ns}/{stat.st_ctime_ns}"
            files[path.removeprefix(location).replace(os.sep, "/")] = Stat(stat.st_size, stamp)
    return files


def _remote_stamp(about: dict) -> str:
    """Each kind of store has its own name for a file's version or time."""
    return next((str(about[key]) for key in ("ETag", "etag", "mtime", "created") if about.get(key)), "")


def move(source: str, target: str) -> None:
    """Give a file another name in the same store, replacing any file of that name."""
    if storage.is_remote(source):
        with storage.open_read(source) as old, storage.writing(target) as new:
            shutil.copyfileobj(old, new)
        storage.remove(source)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(source, target)
