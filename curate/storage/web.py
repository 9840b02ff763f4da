"""Ranged reads from a web server, also from one that ignores the Range header, as `python -m http.server` does."""

import tempfile
import threading
from functools import lru_cache
from typing import IO
from urllib.parse import urlsplit

import fsspec

KEPT_FILES = 8
"""How many whole files from such servers a process keeps in its temporary folder."""

_without_ranges: set[str] = set()
_one_download = threading.Lock()


def is_web(location: str) -> bool:
    """Whether a location is on a plain web server, which has files but no folders that can be listed."""
    return location.startswith(("http://", "https://"))


def read_range(store: fsspec.AbstractFileSystem, url: str, start: int, end: int) -> bytes:
    host = urlsplit(url).netloc
    if host not in _without_ranges:
        data = store.cat_file(url, start=start, end=end)
        if len(data) <= end - start:
            return data
        _without_ranges.add(host)
        return data[start:end]
    info = store.info(url)
    with _one_download:
        file = _downloaded(store, url, (info["size"], info.get("ETag"), info.get("Last-Modified")))
        file.seek(start)
        return file.read(end - start)


@lru_cache(maxsize=KEPT_FILES)
def _downloaded(store: fsspec.AbstractFileSystem, url: str, version: tuple) -> IO[bytes]:
    """A nameless copy, which goes when it leaves the cache. `version` is there so that a changed file is fetched."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    store.get_file(url, file)
    return file
