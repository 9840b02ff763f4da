"""Files on a disk or an fsspec store. Names are never patterns, and a file appears whole or not at all.

A location is a plain string: an absolute path or a URL such as `s3://bucket/key`.
"""

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache as once
from pathlib import Path
from typing import IO, Any, TypeVar

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import tenacity

from ..errors import InputError
from ..secrets import refuse_secret_location
from .ahead import REQUESTS
from .retry import PUBLIC_BUCKETS, Denied, StoreError, with_retries
from .web import is_web, read_range

T = TypeVar("T")

DECODED_ROWS = 1024
"""Rows of a Parquet file that are decoded at once."""
PARTIAL = ".partial"
"""The ending of a local file that is still being written."""
OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "memory"})
"""These have no folders, and show an object only once it is whole."""
_SHARED_CLIENTS = OBJECT_STORES | {"http", "https", "hf"}
"""All threads share one client for these. For others, such as SFTP, each thread would log in anew."""
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_UPLOAD_PARTS = 4
"""How many parts of a large file go to S3 at once."""

write_guards: dict[str, Callable[[str], None]] = {}
"""By folder: a function that is called before each deletion or remote write there, and raises to forbid it."""


def is_remote(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", location) is not None  # one letter is a Windows drive


def take_many_requests(locations: Iterable[str]) -> bool:
    """Whether some of these locations are on stores, and all those stores may be asked for many things at once."""
    protocols = {location.partition("://")[0] for location in set(locations) if is_remote(location)}
    return bool(protocols) and protocols <= _SHARED_CLIENTS


def with_slashes(path: str) -> str:
    """A local path with `/` between its names, on Windows too. Locations are split and compared on that alone."""
    return path.replace(os.path.sep, "/")


def _is_object(location: str) -> bool:
    return location.partition("://")[0] in OBJECT_STORES


def absolute(location: str | os.PathLike[str]) -> str:
    """A location as typed by a user, in the form that is recorded and compared."""
    text = os.fspath(location)
    refuse_secret_location(text)
    if text.startswith("file://"):
        text = text.removeprefix("file://")
        if os.path.splitdrive(text[1:])[0].endswith(":"):  # file:///C:/data
            text = text[1:]
    if not text.strip():
        raise InputError("A path is empty.")
    if text.startswith("pipe:"):
        raise InputError("pipe: URLs run shell commands and are not supported. Give a path or a URL such as s3://.")
    if not is_remote(text):
        return with_slashes(os.path.abspath(os.path.expanduser(text)))
    return text.rstrip("/")


def join(location: str, *names: str) -> str:
    return "/".join([location.rstrip("/"), *names])


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The store that holds a location, and the path within it.

    This calls two underscored methods of fsspec, because its public `url_to_fs` takes `::` for a chain of stores:
    it turns `s3://bucket/a::b.jpg` into the object `a`.
    """
    if not is_remote(location):
        return fsspec.filesystem("file"), location
    protocol = location.split("://")[0]
    try:
        store_class = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        extra = f" Install curate's extra `{_EXTRAS[protocol]}`." if protocol in _EXTRAS else ""
        raise InputError(f"Cannot open {protocol}:// locations: {str(error).rstrip('.')}.{extra}") from error
    except ValueError as error:
        raise InputError(f"Unknown kind of location: {protocol}://") from error
    options = {"use_listings_cache": False, **store_class._get_kwargs_from_urls(location)}
    if "s3" in store_class.protocol:
        options["max_concurrency"] = 1  # or else every read first asks for the object's size
        configured = fsspec.config.apply_config(store_class, {}).get("config_kwargs") or {}
        options["config_kwargs"] = {"max_pool_connections": 2 * REQUESTS} | configured  # botocore's own limit is 10
    if _is_public(location):
        options |= {"token": "anon"} if "gs" in store_class.protocol else {"anon": True}
    store = hub() if protocol == "hf" else patiently(location, lambda: store_class(**options))
    return store, store._strip_protocol(location)


@once
def hub() -> fsspec.AbstractFileSystem:
    """The client for `hf://`. fsspec would make one for each thread, and each lists every folder and never forgets."""
    return fsspec.filesystem("hf", skip_instance_cache=True)


def _is_public(location: str) -> bool:
    """Whether the user has named its bucket as one to read without credentials. Other buckets still get them."""
    named = re.split(r"[,;\s]+", os.environ.get(PUBLIC_BUCKETS, ""))
    buckets = {_bucket(name) for name in named if name}
    return _is_object(location) and _bucket(location) in buckets


def _bucket(location: str) -> str:
    return location.split("://", 1)[-1].partition("/")[0]


def patiently(location: str, action: Callable[[], T]) -> T:
    """Do `action`, again and again while the remote store of `location` is out of reach."""
    return with_retries(location, action) if is_remote(location) else action()


def check_write_guards(location: str) -> None:
    for folder, check in list(write_guards.items()):
        if location.startswith(folder + "/"):
            check(location)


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
        if _is_object(location):  # `rm` would take the name for a pattern, and delete other objects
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


@contextmanager
def writing(location: str) -> Iterator[IO[bytes]]:
    """A binary file that takes its name only if the block ends without an error."""
    if is_remote(location):
        with tempfile.TemporaryDirectory() as folder:
            local = os.path.join(folder, "upload")
            with open(local, "wb") as file:
                yield file
            check_write_guards(location)
            patiently(location, lambda: _upload(local, location))
        return
    partial = Path(_partial_beside(location))
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename(partial, location)
    finally:
        partial.unlink(missing_ok=True)


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: getattr(error, "winerror", None) in (5, 32)),
    wait=tenacity.wait_fixed(0.1),
    stop=tenacity.stop_after_delay(10),
    reraise=True,
)
def _rename(partial: Path, location: str) -> None:
    """Windows refuses, with one of these two codes, while another process has the old file open."""
    partial.replace(location)


def _partial_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}{PARTIAL}")


def _upload(local: str, location: str) -> None:
    store, path = filesystem(location)
    if _is_object(location):
        store.put_file(local, path, **{"max_concurrency": _UPLOAD_PARTS} if "s3" in store.protocol else {})
    else:
        store.makedirs(os.path.dirname(path), exist_ok=True)
        partial = _partial_beside(path)
        store.put_file(local, partial)
        store.mv(partial, path)


def write_first(location: str, data: bytes) -> bytes:
    """Write a file unless there is one. Of several processes that try at once, all get the winner's bytes."""
    store, path = filesystem(location)

    def create() -> None:
        if not _is_object(location):
            store.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            store.pipe_file(path, data, mode="create")
        except OSError:  # not every store's refusal arrives as a FileExistsError
            if not store.exists(path):
                raise

    if is_remote(location):
        patiently(location, create)
    else:
        # Unlike a rename, a hard link fails if the name is taken.
        partial = _partial_beside(path)
        write_bytes(partial, data)
        with suppress(FileExistsError):
            os.link(partial, path)
        os.unlink(partial)
    return read_bytes(location)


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
