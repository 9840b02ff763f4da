"""Ranged reads from a web server, also from one that ignores the Range header, as `python -m http.server` does."""

import tempfile
import threading
from typing import IO
from urllib.parse import urlsplit

import fsspec

KEPT_FILES = 8
"""How many whole files from such servers a process keeps in its temporary folder."""

_without_ranges: set[str] = set()
_copies: dict[tuple, IO[bytes]] = {}
"""Downloaded files by their URL and version, the last used last."""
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
    key = (url, info["size"], info.get("ETag"), info.get("Last-Modified"))
    with _one_download:
        file = _copies.pop(key, None)
        if file is None:
            file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when it leaves `_copies`
            store.get_file(url, file)
        _copies[key] = file
        if len(_copies) > KEPT_FILES:
            _copies.pop(next(iter(_copies))).close()
        file.seek(start)
        return file.read(end - start)
