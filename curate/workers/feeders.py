"""Feeders: processes that read and decode for the one process that runs the models.

A quarter of decoding holds Python's lock, so threads cannot keep a GPU busy. A feeder is a plain child process that is
spoken to over its standard input and output. So it imports neither the user's script nor torch, a daemon process such
as a Dask worker may start it, and it ends when its owner does. Idle ones are kept for a while, for the next caller.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Protocol

import cloudpickle
import fsspec

from ..errors import CurateError
from ..storage import cache

IDLE_SECONDS = 10.0
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class InFeeder(Protocol):
    def __call__(self, function: Callable[..., Any], *arguments: Any, serve: Callable[..., Any] | None = None) -> Any:
        """Call a function in a feeder, and wait for its result. Until then, this thread answers `ask` with `serve`."""


def can_send(value: object) -> bool:
    """False if the value names a store that only this process has, such as `memory://`."""
    private = {"memory", *fsspec.registry} - (set(fsspec.available_protocols()) - {"memory"})
    pickled = cloudpickle.dumps(value)
    return not any(f"{protocol}://".encode() in pickled for protocol in private)


@contextmanager
def feeders() -> Iterator[InFeeder]:
    """Each thread that calls at the same time gets a feeder of its own. Those still at work at the end are killed."""
    surroundings = pickle.dumps((sys.path, os.getcwd(), dict(os.environ), fsspec.config.conf))
    busy: set[_Feeder] = set()
    ended = False

    def call(function: Callable[..., Any], *arguments: Any, serve: Callable[..., Any] | None = None) -> Any:
        with _lock:
            if ended:
                raise CurateError("The work was stopped.")
            feeder = _idle_one(surroundings) or _Feeder(surroundings)
            busy.add(feeder)
        try:
            result = feeder.call(function, arguments, serve)
        except BaseException:
            feeder.kill()
            raise
        with _lock:
            busy.remove(feeder)
            if not ended:
                _rest(feeder)
        return result

    try:
        yield call
    finally:
        with _lock:
            ended = True
            for feeder in busy:
                feeder.process.kill()


class _Feeder:
    """The owner's end."""

    def __init__(self, surroundings: bytes) -> None:
        self.surroundings = surroundings
        self.idle_since = 0.0
        code = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import main; main()"
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
            start_new_session=True,  # Ctrl-C is for the owner
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        if sys.platform == "linux":
            import fcntl

            assert self.process.stdout is not None
            with suppress(OSError):  # a wider pipe halves what pixels cost the owner, but an account has only so many
                fcntl.fcntl(self.process.stdout, fcntl.F_SETPIPE_SZ, 1 << 18)

    def call(self, function: Callable[..., Any], arguments: tuple, serve: Any) -> Any:
        downloads = cache.current()
        kind, value = self._exchange((fsspec.config.conf, downloads and downloads.address, function, arguments))
        while kind == "ask":
            kind, value = self._exchange(serve(*value))
        if kind == "error":
            raise value
        return value

    def _exchange(self, message: object) -> tuple[str, Any]:
        try:
            _send(self.process.stdin, cloudpickle.dumps(message))
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.kill()
            raise CurateError(
                f"A process that decodes images ended with status {self.process.returncode}, most likely for want of "
                "memory. With a lower OMP_NUM_THREADS there are fewer of them. The same command goes on from here."
            ) from None

    def kill(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()

    def dismiss(self) -> None:
        """Let an idle feeder end by itself, so that it deletes its temporary files."""
        with suppress(OSError), self.process:
            _send(self.process.stdin, b"")


_lock = threading.Lock()
_idle: list[_Feeder] = []


def _idle_one(surroundings: bytes) -> _Feeder | None:
    for feeder in _idle:
        if feeder.surroundings == surroundings and feeder.process.poll() is None:
            _idle.remove(feeder)
            return feeder
    return None


def _rest(feeder: _Feeder) -> None:
    feeder.idle_since = time.monotonic()
    _idle.append(feeder)
    if not any(thread.name == "idle feeders" for thread in threading.enumerate()):
        threading.Thread(target=_dismiss_idle, name="idle feeders", daemon=True).start()


def _dismiss_idle() -> None:
    while True:
        time.sleep(IDLE_SECONDS / 4)
        with _lock:
            expired = [feeder for feeder in _idle if time.monotonic() - feeder.idle_since > IDLE_SECONDS]
            _idle[:] = [feeder for feeder in _idle if feeder not in expired]
        for feeder in expired:
            feeder.dismiss()


if hasattr(os, "register_at_fork"):  # a forked child must not speak to its parent's feeders
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
    os.register_at_fork(after_in_child=_idle.clear)


def _send(pipe: IO[bytes], data: bytes) -> None:
    pickle.dump(data, pipe)
    pipe.flush()


# The feeder's end.

_inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
_outbox: IO[bytes]


def ask(*arguments: Any) -> Any:
    """In a feeder: what the caller's `serve` gives for these arguments."""
    _tell("ask", arguments)
    return _hear()


def main() -> None:
    global _outbox
    _outbox = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's prints must not be taken for messages
    threading.Thread(target=_listen, args=(os.fdopen(os.dup(0), "rb"),), daemon=True).start()
    while True:
        try:
            store_options, downloads, function, arguments = _hear()
            fsspec.config.conf.update(store_options)
            with cache.borrowed(downloads):
                result = function(*arguments)
            _tell("result", result)
        except Exception as error:
            error.add_note(f"In a process that decodes:\n{traceback.format_exc()}")
            _tell("error", _sendable(error))


def _listen(pipe: IO[bytes]) -> None:
    """Pass on the owner's messages. Once it has gone, end this process, whatever that is waiting for."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while message := pickle.load(pipe):
            _inbox.put(message)
    _inbox.put(b"")
    time.sleep(1)
    os._exit(0)


def _hear() -> Any:
    if message := _inbox.get():
        return pickle.loads(message)
    sys.exit()


def _tell(kind: str, value: object) -> None:
    try:
        pickle.dump((kind, value), _outbox, protocol=5)
        _outbox.flush()
    except OSError:
        os._exit(0)


def _sendable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # some libraries' errors cannot be built again
        return CurateError(f"{type(error).__name__}: {error}")
