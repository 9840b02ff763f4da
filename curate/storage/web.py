"""Ranged reads from a web server, also from one that ignores the Range header, as `python -m http.server` does."""

import tempfile
import threading
from contextlib import ExitStack
from typing import IO
from urllib.parse import urlsplit

import fsspec

KEPT_FILES = 8
"""How many whole files from such servers a process keeps in its temporary folder."""

_sends_ranges: dict[str, bool] = {}
"""By host."""
_copies: dict[tuple, IO[bytes]] = {}
"""Downloaded files by their URL and version, the last used last."""
_one_download = threading.Lock()


def is_web(location: str) -> bool:
    """Whether a location is on a plain web server, which has files but no folders that can be listed."""
    return location.startswith(("http://", "https://"))


def read_range(store: fsspec.AbstractFileSystem, url: str, start: int, end: int) -> bytes:
    host = urlsplit(url).netloc
    if host not in _sends_ranges:
        with _one_download:  # or else each of many requests at once might get the whole file
            if host not in _sends_ranges:
                headers = store.kwargs.get("headers", {}) | {"Range": "bytes=0-0"}
                file = _download(store, url, headers=headers)
                _sends_ranges[host] = file.tell() <= 1
                if _sends_ranges[host]:
                    file.close()
                else:
                    _keep(_version(store, url), file)
    if _sends_ranges[host]:
        data = store.cat_file(url, start=start, end=end)
        if len(data) <= end - start:
            return data
        _sends_ranges[host] = False
        return data[start:end]
    key = _version(store, url)
    with _one_download:
        file = _copies.pop(key) if key in _copies else _download(store, url)
        _keep(key, file)
        file.seek(start)
        return file.read(end - start)


def _version(store: fsspec.AbstractFileSystem, url: str) -> tuple:
    info = store.info(url)
    return url, info["size"], info.get("ETag"), info.get("Last-Modified")


def _download(store: fsspec.AbstractFileSystem, url: str, **options: object) -> IO[bytes]:
    with ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        store.get_file(url, file, **options)
        on_failure.pop_all()
    return file


def _keep(key: tuple, file: IO[bytes]) -> None:
    _copies[key] = file
    if len(_copies) > KEPT_FILES:
        _copies.pop(next(iter(_copies))).close()
