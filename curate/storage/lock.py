"""One command at a time on a run folder, or else any number of the tasks of a job array."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import filelock

from .. import storage
from ..errors import InputError
from .lease import leased

LOCK = ".curate-lock"
SHARED_WAIT_SECONDS = 2


def locked(root: str, shared: bool = False) -> AbstractContextManager[None]:
    """Hold the run's lock. On a disk the system releases it when its process dies, however that happens."""
    if storage.is_remote(root):
        return leased(root, shared)
    return _shared(root) if shared else _alone(root)


def _in_use(root: str) -> InputError:
    return InputError(f"Another curate command is working in {root}. Wait for it, or stop it.")


@contextmanager
def _alone(root: str) -> Iterator[None]:
    lock = filelock.FileLock(storage.join(root, LOCK), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(root) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _shared(root: str) -> Iterator[None]:
    """A shared `flock` on the lock file. `filelock`, which `_alone` uses, offers only an exclusive one."""
    if sys.platform == "win32":
        raise InputError("On Windows, --part needs a run folder on an object store. For one on a disk, use --workers.")
    import fcntl

    path = storage.join(root, LOCK)
    deadline = time.monotonic() + SHARED_WAIT_SECONDS
    # An array task whose input was refused locks the new folder for a moment to delete it. So try for a while, and
    # check that the locked file is still the one at `path`.
    while time.monotonic() < deadline:
        with ExitStack() as stack:
            held = False
            with suppress(BlockingIOError, FileNotFoundError):
                os.makedirs(root, exist_ok=True)
                file = stack.enter_context(open(path, "a+b"))
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                held = os.path.samestat(os.fstat(file.fileno()), os.stat(path))
            if held:
                yield
                return
        time.sleep(0.05)
    raise _in_use(root)
