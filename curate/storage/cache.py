"""What one command has downloaded of its inputs, kept in the temporary folder for all its processes on a machine.

The cache is a row of folders, the generations. Downloads go to the newest, and when that is full the oldest is
deleted. Only time and traffic depend on it: what cannot be kept or found is downloaded again.
"""

import os
import shutil
import socket
import struct
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import filelock
import psutil

from .. import storage
from ..errors import InputError
from ..hashing import key_of

LIMIT = "CURATE_CACHE_GB"
"""The environment variable that replaces the next two."""
DISK_GIGABYTES = 64
MEMORY_GIGABYTES = 2
"""The limit where the temporary folder is a tmpfs, and so takes memory."""
GENERATIONS = 8
_HEADER = struct.Struct("Q")
_PAGE = 4096
_LOCKS = 4096


@dataclass(frozen=True)
class Address:
    """How a worker finds a command's cache."""

    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    host: str = field(default_factory=socket.gethostname)
    temporary_folder: str = field(default_factory=tempfile.gettempdir)


class Cache:
    """One process's hold on a cache. It touches no disk until something is downloaded."""

    def __init__(self, address: Address, *, has_all_workers: bool = False) -> None:
        self.address = address
        self.has_all_workers = has_all_workers
        """Whether all the command's workers are on this machine, so that this process can download for them."""
        base = address.temporary_folder if address.host == socket.gethostname() else tempfile.gettempdir()
        self._folder = Path(base, f"curate-cache-{key_of(psutil.Process().username())}", address.name)
        self._sign_of_life = filelock.FileLock(self._folder / f"alive-{uuid.uuid4().hex}", thread_local=False)
        self._mutex = threading.Lock()
        self._limit: int | None = None
        self._uncounted = 0
        self._in_use: str | None = None

    @property
    def limit(self) -> int:
        """The most bytes that it holds. Zero if it cannot be used, or is closed."""
        if self._limit is not None:
            return self._limit
        with self._mutex:
            if self._limit is None:
                try:
                    self._limit = self._open()
                except OSError:
                    self._limit = 0
            return self._limit

    def _open(self) -> int:
        parent = self._folder.parent
        limit = _limit_in(parent.parent)
        parent.mkdir(0o700, exist_ok=True)
        if hasattr(os, "getuid") and parent.lstat().st_uid != os.getuid():
            raise PermissionError  # another account has taken the name
        with filelock.FileLock(parent / "lock"):
            self._folder.mkdir(exist_ok=True)
            self._sign_of_life.acquire()
            _remove_abandoned(parent)
            (self._folder / "count").touch()
            agreed = self._folder / "limit"
            if not agreed.exists():
                storage.write_bytes(str(agreed), b"%d" % limit)
            return int(agreed.read_bytes())

    def close(self) -> None:
        """Delete the cache. Other processes then go on without one."""
        with self._mutex:
            self._limit = 0
            self._sign_of_life.release()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _newest(self) -> int:
        """The generation. `count` has a byte for each thousandth of one, since processes can append without a lock."""
        return os.stat(f"{self._folder}/count").st_size // 1000

    def get(self, key: str, start: int = 0, length: int = -1) -> bytes | None:
        with suppress(OSError):
            newest = self._newest() if self.limit else -1
            for generation in range(newest, max(newest - GENERATIONS, -1), -1):
                with suppress(FileNotFoundError), open(f"{self._folder}/{generation}/{key}", "rb") as file:
                    # A file starts with its own size, which shows one that is still being written, or was cut off.
                    if file.read(_HEADER.size) == _HEADER.pack(os.fstat(file.fileno()).st_size):
                        file.seek(_HEADER.size + start)
                        return file.read(length)
        return None

    def put(self, key: str, data: bytes) -> None:
        """Each call to the system counts here, since a pool may be millions of small files."""
        limit = self.limit
        with suppress(OSError):
            if len(data) < limit // GENERATIONS and (folder := self._room_for(len(data) + _PAGE, limit)):
                with open(f"{folder}/{key}", "xb", buffering=0) as file:
                    file.write(_HEADER.pack(_HEADER.size + len(data)) + data)

    def _room_for(self, size: int, limit: int) -> str:
        """Count `size` more bytes. Returns the folder that they go to; none while others are filling the disk."""
        with self._mutex:
            marks, self._uncounted = divmod(self._uncounted + size, max(limit // GENERATIONS // 1000, 1))
            if marks or self._in_use is None:
                self._in_use = self._advance(marks) if shutil.disk_usage(self._folder).free > limit // 2 else ""
            return self._in_use

    def _advance(self, marks: int) -> str:
        with open(self._folder / "count", "ab") as file:
            file.write(bytes(marks))
        newest = self._newest()
        folder = self._folder / str(newest)
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            for old in self._folder.iterdir():
                if old.name.isdecimal() and int(old.name) <= newest - GENERATIONS:
                    shutil.rmtree(old, ignore_errors=True)
        return str(folder)

    @contextmanager
    def turn(self, key: str) -> Iterator[None]:
        """Wait while another thread or process downloads `key`."""
        with ExitStack() as stack:
            with suppress(OSError):
                if self.limit:
                    lock = filelock.FileLock(self._folder / f"lock-{int(key, 16) % _LOCKS}")
                    stack.enter_context(lock.acquire(poll_interval=0.01))
            yield


def _limit_in(folder: Path) -> int:
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(each.mountpoint)]
    is_memory = bool(mounts) and max(mounts[::-1], key=lambda each: len(each.mountpoint)).fstype == "tmpfs"
    asked = os.environ.get(LIMIT, "").strip()
    try:
        most = int(float(asked or (MEMORY_GIGABYTES if is_memory else DISK_GIGABYTES)) * 1e9)
    except (ValueError, OverflowError):
        most = -1
    if most < 0:
        raise InputError(f"{LIMIT} must be a number of gigabytes, such as 20 or 0.5, and not {asked!r}.")
    return min(most, shutil.disk_usage(folder).free // 2)


def _remove_abandoned(parent: Path) -> None:
    """Delete the caches of commands that were killed."""
    for folder in filter(Path.is_dir, parent.iterdir()):
        with suppress(OSError):  # which a lock that is held raises too
            for sign in folder.glob("alive-*"):
                with filelock.FileLock(sign, blocking=False):
                    pass
            shutil.rmtree(folder)


_open: list[Cache] = []


def current() -> Cache | None:
    return next(iter(_open[-1:]), None)


@contextmanager
def for_command(*, has_all_workers: bool = False) -> Iterator[Cache]:
    """A new cache until the block ends. Inputs are taken not to change meanwhile."""
    storage.hub.cache_clear()
    cache = Cache(Address(), has_all_workers=has_all_workers)
    _open.append(cache)
    try:
        yield cache
    finally:
        _open.remove(cache)
        cache.close()


def at_hand() -> AbstractContextManager:
    """The command's cache, or else one for this block."""
    return nullcontext() if _open else for_command()


@contextmanager
def borrowed(address: Address | None) -> Iterator[None]:
    """In a helper process: use its owner's cache until the block ends, and leave it in place."""
    caches = [Cache(address)] if address else []
    _open.extend(caches)
    try:
        yield
    finally:
        for cache in caches:
            _open.remove(cache)
            cache._sign_of_life.release()


_joined: list[Cache] = []


def join(address: Address | None) -> None:
    """On a worker: delete the last command's cache, and use that at `address` from now on."""
    for cache in _joined:
        _open.remove(cache)
        cache.close()
    _joined[:] = [Cache(address)] if address else []
    _open.extend(_joined)
