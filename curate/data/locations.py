"""What lies at a location, on a disk or a store: its real path, its size and change stamp, a folder's files."""

import errno
import os
import re
import stat
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .. import storage
from ..errors import InputError
from ..storage.retry import Denied
from ..storage.web import is_web
from .formats import suffix

_PATTERN = re.compile(r"[*?\[{]")


class Stat(NamedTuple):
    """What a disk or a store says about a file or folder."""

    is_folder: bool
    size: int = 0
    stamp: str = ""
    """Modification times or an ETag: text that changes when the file does."""
    is_link: bool = False


Listing = dict[str, Stat | OSError]
"""The contents of a folder by name, with the error for each that could not be examined."""


def real_location(location: str) -> str:
    """One spelling for every route to a file: links are resolved, and a URL gets its store's main protocol."""
    if not storage.is_remote(location):
        return storage.with_slashes(os.path.realpath(location))
    store, path = storage.filesystem(location)
    return store.unstrip_protocol(path)


def is_inside(location: str, folder: str) -> bool:
    return location.startswith(folder.rstrip("/") + "/")


def split(location: str) -> tuple[str, str]:
    """The folder and the last name."""
    folder, _, name = location.rpartition("/")
    return folder + "/" if re.fullmatch("([A-Za-z]:)?", folder) else folder, name


def is_root(folder: str) -> bool:
    """Whether a folder is `/`, a Windows drive, or a whole bucket."""
    return split(folder)[0] == folder or "/" not in folder.rpartition("://")[2]


def is_absolute(path: str) -> bool:
    """Whether a local path does not depend on the folder that it is read in."""
    return path.startswith(("/", "~/")) or os.path.isabs(path)


def look_up(location: str) -> Stat | None:
    """What is at a location, if anything."""
    try:
        if not storage.is_remote(location):
            return _local_stat(os.stat(location))
        if is_web(location) and _PATTERN.search(urlsplit(location).path):
            return None  # not asked, since many servers deny a name that they lack
        store, path = storage.filesystem(location)
        info = storage.patiently(location, lambda: store.info(path))
        if is_web(location) and info.get("mimetype") == "text/html" and not suffix(urlsplit(location).path):
            raise _not_listable(location)
        return _remote_stat(info)
    except OSError as error:
        if isinstance(error, FileNotFoundError) or error.errno in (errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
            return None
        raise


def root_of(location: str) -> str:
    """The location itself if it exists, and otherwise the last folder before its pattern."""
    while _PATTERN.search(location) and not is_root(location) and not look_up(location):
        location = split(location)[0]
    return location


def may_hold_files(folder: str) -> bool:
    """Whether the folder before a pattern exists. A web server need not answer for a folder, and is not asked."""
    return is_web(folder) or look_up(folder) is not None


def _not_listable(folder: str) -> InputError:
    return InputError(f"A web server's folder cannot be listed. Name its shards, as in {folder}/{{000..099}}.tar.")


def _local_stat(status: os.stat_result, is_link: bool = False) -> Stat | None:
    if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
        return None  # reading a pipe or a device may never end
    # The change time shows an edit that kept the size and restored the modification time, as `cp -p` can.
    return Stat(stat.S_ISDIR(status.st_mode), status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}", is_link)


def _remote_stat(info: dict[str, Any]) -> Stat:
    marks = ("ETag", "etag", "md5Hash", "generation", "mtime", "LastModified", "last_modified", "updated", "created")
    stamp = next((str(info[mark]) for mark in (*marks, "blob_id") if info.get(mark)), "")
    return Stat(info["type"] == "directory", info.get("size") or 0, stamp)


def neighbours_in(folder: str) -> Listing:
    """A folder's listing, or none where its files can be read only by name."""
    try:
        return {} if is_web(folder) else list_folder(folder)
    except Denied:  # wrong credentials show when the file itself is looked up
        return {}


def list_folder(folder: str) -> Listing:
    if is_web(folder):
        raise _not_listable(folder)
    if storage.is_remote(folder):
        store, path = storage.filesystem(folder)
        infos = storage.patiently(folder, lambda: store.ls(path, detail=True))
        return {
            split(info["name"].rstrip("/"))[1]: _remote_stat(info)
            for info in infos
            if info["name"].strip("/") != path.strip("/")
        }
    listing: Listing = {}
    with os.scandir(folder) as items:
        for item in items:
            try:
                if entry := _local_stat(item.stat(), item.is_symlink()):
                    listing[item.name] = entry
            except OSError as error:
                listing[item.name] = error
    return listing
