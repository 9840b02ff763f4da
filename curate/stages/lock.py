"""One command at a time on a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from .. import storage
from ..errors import InputError

LOCK = ".curate-lock"


@contextmanager
def locked(root: str) -> Iterator[None]:
    """Hold the run's lock. The system releases it when its process dies, however that happens."""
    lock = filelock.FileLock(storage.join(root, LOCK), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another curate command is working in {root}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()
