"""Files on a disk or an fsspec store. Names are never patterns, and a file appears whole or not at all.

A location is a plain string: an absolute path or a URL such as `s3://bucket/key`.
"""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from .atomic import PARTIAL, check_write_guards, create_once, write_bytes, write_guards, writing
from .retry import Denied, StoreError
from .stores import absolute, filesystem, hub, is_object, is_remote, join, patiently, take_many_requests, with_slashes
from .web import is_web, read_range

__all__ = ["PARTIAL", "absolute", "hub", "is_remote", "take_many_requests", "with_slashes", "write_guards"]

DECODED_ROWS = 1024
"""Rows of a Parquet file that are decoded at once."""


def exists(location: str) -> bool:
    store, path = filesystem(location)
    if not is_remote(location):
        return store.exists(path)
    try:
        patiently(location, lambda: store.info(path))  # most stores' `exists` takes any failure for a no
    except (FileNotFoundError, NotADirectoryError):
        return False
    except Denied:
        if is_web(location):  # the usual answer for a folder
            return False
        raise
    return True


def list_names(location: str) -> list[str]:
    """The sorted names directly inside a folder; none if there is no such folder."""
    store, path = filesystem(location)
    try:
        entries = patiently(location, lambda: store.ls(path, detail=False))
    except FileNotFoundError:
        return []
    return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in entries if entry.rstrip("/") != path.rstrip("/"))


def remove(location: str) -> None:
    """Delete a file, or a folder with all that it holds. Nothing there is no error."""
    check_write_guards(location)
    store, path = filesystem(location)
    with suppress(FileNotFoundError):
        if is_object(location):  # `rm` would take the name for a pattern, and delete other objects
            with ThreadPoolExecutor(16) as threads:
                names = patiently(location, lambda: store.find(path))
                list(threads.map(lambda name: patiently(location, lambda: store.rm_file(name)), names))
        elif is_remote(location):
            if patiently(location, lambda: store.isdir(path)):
                keep_only(location, set())
                patiently(location, lambda: store.rmdir(path))
            else:
                patiently(location, lambda: store.rm_file(path))
        elif os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def keep_only(folder: str, names: set[str]) -> None:
    """Delete everything else that lies directly inside a folder."""
    for name in list_names(folder):
        if name not in names:
            remove(join(folder, name))


def read_bytes(location: str, start: int | None = None, end: int | None = None) -> bytes:
    store, path = filesystem(location)
    if is_web(location) and end is not None:
        return patiently(location, lambda: read_range(store, path, start or 0, end))
    options: dict[str, Any] = {}
    if location.startswith("hf://") and (end or not start):
        # Or else the hub's client lists the folder to learn the size, and downloads 5 MB more than it returns.
        options = {"cache_type": "none", "size": end} if end else {"block_size": 0}
    return patiently(location, lambda: store.cat_file(path, start=start, end=end, **options))


def remote_size(location: str) -> int:
    store, path = filesystem(location)
    size = patiently(location, lambda: store.size(path))
    if size is None:
        raise StoreError(f"The server does not tell the size of {location}. Download it first.")
    return size


class _RemoteFile(io.RawIOBase):
    """A remote file that is read by byte ranges. Each request is retried during an outage."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.position = 0
        self.size = remote_size(location)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.size}
        self.position = origins[whence] + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.size)
        data = read_bytes(self.location, self.position, end) if end > self.position else b""
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def readall(self) -> bytes:
        """Read the rest in one request. The inherited method would make one for every few kilobytes."""
        return self.read(max(self.size - self.position, 0)) or b""


def open_read(location: str, *, read_ahead: int = 8 << 20) -> IO[bytes]:
    """A seekable binary file. `read_ahead` is the least that one request to a remote store fetches."""
    if is_remote(location):
        return io.BufferedReader(_RemoteFile(location), read_ahead)
    return open(location, "rb")


def write_first(location: str, data: bytes) -> bytes:
    """Write a file unless there is one. Of several processes that try at once, all get the winner's bytes."""
    create_once(location, data)
    return read_bytes(location)


def read_json(location: str) -> Any:
    return json.loads(read_bytes(location))


def write_json(location: str, value: object) -> None:
    write_bytes(location, json.dumps(value, indent=1).encode() + b"\n")


def read_table(location: str, columns: Sequence[str] | None = None) -> pa.Table:
    """One of curate's own Parquet files."""
    with open_read(location, read_ahead=1 << 16) as file:
        reader = pq.ParquetFile(file, pre_buffer=False)
        # Decoding embeddings needs several times their size, so it is done in pieces that stay in the cache.
        pieces = list(reader.iter_batches(DECODED_ROWS, columns=columns, use_threads=False))
        return pa.Table.from_batches(pieces) if pieces else reader.read(columns, use_threads=False)


def write_table(location: str, table: pa.Table, **options: Any) -> None:
    with writing(location) as file:
        pq.write_table(table, file, **options)


def file_hash(location: str) -> str:
    """The SHA-256 of a file's content, in hexadecimal."""
    try:
        with open_read(location) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"There is no file {location}.") from None
