"""Files on a disk or an fsspec store. Names are never patterns, and a file appears whole or not at all.

A location is a plain string: an absolute path or a URL such as `s3://bucket/key`.
"""

import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import tenacity

from .errors import InputError

T = TypeVar("T")

PARTIAL = ".partial"
"""The ending of a local file that is still being written."""
OUTAGE_SECONDS = 120
"""How long a store may stay out of reach before its error is raised."""


def is_remote(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]*://", location) is not None


def absolute(location: str | os.PathLike[str]) -> str:
    """A location as typed by a user, in the form that is recorded and compared."""
    text = os.fspath(location).removeprefix("file://")
    if not text.strip():
        raise InputError("A path is empty.")
    if text.startswith("pipe:"):
        raise InputError("pipe: URLs run shell commands and are not supported. Give a path or a URL such as s3://.")
    if not is_remote(text):
        return os.path.abspath(os.path.expanduser(text))
    if re.match(r"[^/]*//[^/]*:[^/]*@|https?://.*\?", text):
        raise InputError("A URL holds a password or token, which would be recorded. Pass it through the environment.")
    return text.rstrip("/")


def join(location: str, *names: str) -> str:
    return "/".join([location.rstrip("/"), *names])


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The store that holds a location, and the path within it."""
    if not is_remote(location):
        return fsspec.filesystem("file"), location
    protocol = location.split("://")[0]
    try:
        store = fsspec.filesystem(protocol, use_listings_cache=False)
    except ImportError as error:
        raise InputError(f"Cannot open {protocol}:// locations: {error}") from error
    except ValueError as error:
        raise InputError(f"Unknown kind of location: {protocol}://") from error
    return store, store._strip_protocol(location)


def patiently(location: str, action: Callable[[], T]) -> T:
    """Do `action`, again and again while the remote store of `location` is out of reach."""
    if not is_remote(location):
        return action()
    answers = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, ValueError, TypeError)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: (
                isinstance(error, Exception)
                and not isinstance(error, answers)
                and "Credentials" not in type(error).__name__
            )
        ),
        wait=tenacity.wait_exponential(0.25, max=5),
        stop=tenacity.stop_after_delay(OUTAGE_SECONDS),
        reraise=True,
    )(action)


def exists(location: str) -> bool:
    store, path = filesystem(location)
    return patiently(location, lambda: store.exists(path))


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
    store, path = filesystem(location)
    with suppress(FileNotFoundError):
        if is_remote(location):
            for name in patiently(location, lambda: store.find(path)):
                patiently(location, lambda name=name: store.rm_file(name))  # type: ignore[misc]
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
    return patiently(location, lambda: store.cat_file(path, start=start, end=end))


class _RemoteFile(io.RawIOBase):
    """Ranged reads that each outlast an outage."""

    def __init__(self, location: str) -> None:
        store, path = filesystem(location)
        self.location, self.position, self.size = location, 0, patiently(location, lambda: store.size(path))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.size)
        data = read_bytes(self.location, self.position, end) if end > self.position else b""
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def open_read(location: str, *, read_ahead: int = 8 << 20) -> IO[bytes]:
    """A seekable binary file. `read_ahead` is the least that one request to a remote store fetches."""
    if is_remote(location):
        return io.BufferedReader(_RemoteFile(location), read_ahead)
    return open(location, "rb")


@contextmanager
def writing(location: str) -> Iterator[IO[bytes]]:
    """A binary file that takes its name only if the block ends without an error."""
    if is_remote(location):
        store, path = filesystem(location)
        with tempfile.TemporaryDirectory() as folder:
            local = os.path.join(folder, "upload")
            with open(local, "wb") as file:
                yield file
            patiently(location, lambda: store.put_file(local, path))
        return
    target = Path(location)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(location: str, data: bytes) -> None:
    with writing(location) as file:
        file.write(data)


def read_json(location: str) -> Any:
    return json.loads(read_bytes(location))


def write_json(location: str, value: object) -> None:
    write_bytes(location, json.dumps(value, indent=1).encode() + b"\n")


def read_table(location: str, columns: Sequence[str] | None = None) -> pa.Table:
    """One of curate's own Parquet files."""
    with open_read(location, read_ahead=1 << 16) as file:
        return pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False)


def write_table(location: str, table: pa.Table, **options: Any) -> None:
    with writing(location) as file:
        pq.write_table(table, file, **options)
