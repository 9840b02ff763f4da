"""Writing a file so that it appears whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import tenacity

from .stores import filesystem, is_object, is_remote, patiently

PARTIAL = ".partial"
"""The ending of a local file that is still being written."""
_UPLOAD_PARTS = 4
"""How many parts of a large file go to S3 at once."""

write_guards: dict[str, Callable[[str], None]] = {}
"""By folder: a function that is called before each deletion or remote write there, and raises to forbid it."""


def check_write_guards(location: str) -> None:
    for folder, check in list(write_guards.items()):
        if location.startswith(folder + "/"):
            check(location)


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
    if is_object(location):
        store.put_file(local, path, **{"max_concurrency": _UPLOAD_PARTS} if "s3" in store.protocol else {})
    else:
        store.makedirs(os.path.dirname(path), exist_ok=True)
        partial = _partial_beside(path)
        store.put_file(local, partial)
        store.mv(partial, path)


def create_once(location: str, data: bytes) -> None:
    """Write a file unless there is one. Of several processes that try at once, one wins."""
    store, path = filesystem(location)

    def create() -> None:
        if not is_object(location):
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


def write_bytes(location: str, data: bytes) -> None:
    with writing(location) as file:
        file.write(data)
