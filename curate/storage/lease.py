"""The lock of a run folder on a remote store, where nothing notices that its holder has died.

Each command writes a lease file of its own and then looks for others, so of two that start together at least one
sees the other. That takes no conditional write, only a store whose listings are up to date. A lease is rewritten
every few seconds. Whoever sees one stand still until it expires deletes it, and its holder, if still alive, stops.
"""

import os
import random
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import filelock

from .. import storage
from ..errors import CurateError, InputError
from ..progress import log
from .retry import StoreError, briefly

FOLDER = ".curate-leases"
SHARED = "shared-"
RENEW_SECONDS = 5.0
LEASE_SECONDS = 60.0


@contextmanager
def leased(root: str, shared: bool) -> Iterator[None]:
    """Hold the folder alone, or beside other `shared` holders. Once the lease is lost, writing there raises."""
    lease = _Lease(root, shared)
    renewer = threading.Thread(target=lease.keep_renewing, daemon=True)
    try:
        with filelock.FileLock(_sign_of_life(lease.name)):
            lease.take()
            storage.write_guards[root] = lease.check
            renewer.start()
            yield
    finally:
        storage.write_guards.pop(root, None)
        lease.ended.set()
        if briefly(lease.release):
            _remove_sign_of_life(lease.name)


class _Lease:
    def __init__(self, root: str, shared: bool) -> None:
        self.root = root
        self.shared = shared
        self.folder = storage.join(root, FOLDER)
        self.name = (SHARED if shared else "") + uuid.uuid4().hex
        self.location = storage.join(self.folder, self.name)
        self.ended = threading.Event()
        self.mutex = threading.Lock()
        self.confirmed = 0.0  # when the store last showed that this lease is held
        self.lost = False

    def take(self) -> None:
        """Write the lease once no rival is left. Commands that collide withdraw, and retry after a random pause."""
        while True:
            self._wait_out(self._rivals())
            try:
                self._write()
            except FileNotFoundError as error:
                raise InputError(f"Cannot write to {self.root}: {error}") from error
            if not self._rivals():
                self.confirmed = time.time()
                return
            self._delete(self.name)
            time.sleep(random.uniform(0, RENEW_SECONDS / 5))

    def keep_renewing(self) -> None:
        while not self.ended.wait(RENEW_SECONDS):
            # A failed renewal is tried again: the lease outlasts an outage unless someone has taken over.
            with self.mutex, suppress(OSError, StoreError):
                if self.ended.is_set() or not self._is_held():
                    return
                self._write()

    def release(self) -> None:
        with self.mutex:
            self._delete(self.name)

    def check(self, location: str) -> None:
        """The write guard: raise if the lease is lost.

        To save requests, the store is asked only for run.json, and after a pause in which the lease may have expired.
        """
        if location.startswith(self.folder):
            return
        in_doubt = location.endswith("/run.json") or time.time() - self.confirmed > 2 * RENEW_SECONDS
        if self.lost or (in_doubt and not self._is_held()):
            raise CurateError(f"Another curate command took over {self.root} when this one's lease on it ran out.")

    def _is_held(self) -> bool:
        asked = time.time()
        if storage.exists(self.location):
            self.confirmed = asked
        else:
            self.lost = True
        return not self.lost

    def _write(self) -> None:
        start = time.time()
        storage.write_json(self.location, {"host": socket.gethostname(), "process": os.getpid(), "renewed": start})
        # A renewal that was held up may have brought back a lease that a newcomer had deleted meanwhile.
        if self.confirmed and time.time() - self.confirmed > 2 * RENEW_SECONDS and self._rivals():
            self.lost = True

    def _rivals(self) -> list[str]:
        """The names of the other leases that cannot be held together with this one."""
        names = [name for name in storage.list_names(self.folder) if name != self.name and name[0] != "."]
        return [name for name in names if not (self.shared and name.startswith(SHARED))]

    def _read(self, name: str) -> dict[str, Any] | None:
        with suppress(FileNotFoundError):
            return storage.read_json(storage.join(self.folder, name))
        return None

    def _delete(self, name: str) -> None:
        location = storage.join(self.folder, name)
        store, path = storage.filesystem(location)
        with suppress(FileNotFoundError):
            storage.patiently(location, lambda: store.rm_file(path))

    def _wait_out(self, names: list[str]) -> None:
        """Watch other leases until each is gone or has expired. Raises InputError if a holder proves to be alive."""
        watched = {name: record for name in names if (record := self._read(name))}
        start = time.monotonic()
        now = time.time()
        told = False
        while watched:
            for name, record in list(watched.items()):
                # Even one that looks old is watched for a while, because its holder's clock may be wrong.
                patience = max(LEASE_SECONDS - max(now - record["renewed"], 0), 3 * RENEW_SECONDS)
                expired = time.monotonic() - start > patience
                latest = self._read(name)
                alive = _is_alive_here(name)
                if latest and (alive or latest != record):
                    raise InputError(
                        f"Another curate command is working in {self.root} (process {record['process']} on "
                        f"{record['host']}). Wait for it, or stop it."
                    )
                if latest is None or alive is False or expired:
                    self._delete(name)
                    _remove_sign_of_life(name)
                    del watched[name]
                elif not told:
                    told = True
                    log.info(f"{record['host']} has a lease on {self.root}. Waiting up to {patience:.0f} s for it.")
            if watched:
                time.sleep(RENEW_SECONDS / 5)


def _sign_of_life(name: str) -> str:
    """A local file that a lease's holder keeps locked. Commands on its machine see at once whether it has died."""
    return os.path.join(tempfile.gettempdir(), f"curate-lease-{name}")


def _is_alive_here(name: str) -> bool | None:
    """Whether a lease's holder is running; None if that cannot be told, as for one on another machine."""
    try:
        if os.path.exists(_sign_of_life(name)):
            with filelock.FileLock(_sign_of_life(name), blocking=False):
                return False
    except filelock.Timeout:
        return True
    except PermissionError:  # another account's
        pass
    return None


def _remove_sign_of_life(name: str) -> None:
    with suppress(OSError):
        os.unlink(_sign_of_life(name))
