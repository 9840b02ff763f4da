"""Opening a run folder for one command: whose it is, its lock, and the workers."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from .. import storage
from ..data.locations import root_of
from ..errors import InputError
from ..scoring.neighbours.search import allow_gpu
from ..settings import Settings
from ..storage import cache
from ..storage.lease import FOLDER as LEASES
from ..storage.lock import locked
from ..storage.retry import briefly
from ..workers import Workers
from ..workers.dask_worker import Admission
from . import paths
from .manifest import set_aside
from .record import Inputs, Run
from .request import described_anew
from .settled import recall_what_was_asked


@contextmanager
def opened(root: str) -> Iterator[Run]:
    """An existing run, locked."""
    _restore_record(root)
    Run.read(root)  # so that no lock is put in a folder that is not ours
    with locked(root):
        _sweep(root)
        run = Run.read(root)
        recall_what_was_asked(run)
        before = deepcopy(run)
        try:
            yield run
        except InputError:
            _withdraw_request(before)
            raise


def _withdraw_request(before: Run) -> None:
    """After a refusal that came before any new picks: put back the settings, or the next command would act on them."""
    stored = Run.read(before.root)
    if before.is_done("select") and not stored.is_done("select"):
        stored.inputs = before.inputs
        stored.settings = before.settings
        stored.rule = before.rule
        stored.amended = before.amended
        stored.asked = before.asked
        stored.save()


@contextmanager
def created(root: str, inputs: Inputs, settings: Settings, shared: bool = False, picks: bool = True) -> Iterator[Run]:
    """A new or existing run with these inputs and settings, locked. Refused before any work, it leaves nothing.

    `shared` is for the parts of a job array, which hold the lock together. `picks` is false for a command that stops
    before the select stage.
    """
    local = not storage.is_remote(root)
    record = storage.join(root, paths.RECORD)
    if local and os.path.lexists(root) and not os.path.isdir(root):
        raise InputError(f"--out {root} is a file. Give a new or empty folder.")
    _restore_record(root)
    names = [name for name in storage.list_names(root) if not name.startswith(paths.OWN_PREFIX)]
    if storage.exists(record):
        Run.read(root)  # so that no lock is put in a folder that is not ours
    else:
        foreign = [name for name in names if not name.endswith(storage.PARTIAL) and name != ".DS_Store"]
        if foreign:
            raise InputError(
                f"--out {root} holds files that are not curate's, such as {foreign[0]}. Give a new folder."
            )
    new_folders = [folder for folder in (Path(root), *Path(root).parents) if local and not folder.exists()]
    held = False
    try:
        with locked(root, shared):
            held = True
            if not shared:
                _sweep(root)
            run = Run.read(root) if storage.exists(record) else Run(root, inputs, settings)
            recall_what_was_asked(run)
            described_anew(run, inputs, settings, picks=picks)
            yield run
    finally:
        if held:
            briefly(lambda: _remove_if_unused(root, new_folders))


@contextmanager
def workers_for(run: Run, count: int | None, scheduler: str | None) -> Iterator[Workers]:
    """This process, or `count` new local workers, or those of a Dask `scheduler`."""
    if count is not None and scheduler is not None:
        raise InputError("Give --workers or --scheduler, not both.")
    if count is not None and count < 1:
        raise InputError(f"--workers must be at least 1, not {count}.")
    if scheduler is not None and not scheduler.strip():
        raise InputError("--scheduler is empty. Give the address that `dask scheduler` prints.")
    with cache.for_command(has_all_workers=scheduler is None) as downloads, _searching_on_device(run):
        if count is None and scheduler is None:
            yield Workers()
            return
        from ..workers.dask_client import cluster

        with admission_for(run, downloads.address) as admission, cluster(admission, count, scheduler) as workers:
            yield workers
            if scheduler and any(map(storage.is_remote, admission.inputs)):
                workers.on_each(cache.join, None)  # these outlive the command, which its downloads must not


def _wants_gpu(run: Run) -> bool:
    return run.settings.run.device in ("auto", "cuda")


@contextmanager
def _searching_on_device(run: Run) -> Iterator[None]:
    allow_gpu(_wants_gpu(run))
    try:
        yield
    finally:
        allow_gpu(True)


@contextmanager
def admission_for(run: Run, downloads: cache.Address) -> Iterator[Admission]:
    """What each worker must be able to reach. The probe file is there until the block ends."""
    roots = dict.fromkeys(map(root_of, [*run.inputs.seed_set, *run.inputs.pools, *run.inputs.exclude]))
    probe = run.path(paths.PROBE_PREFIX + uuid.uuid4().hex)
    storage.write_bytes(probe, b"")
    try:
        yield Admission(run.root, probe, tuple(filter(storage.exists, roots)), _wants_gpu(run), downloads)
    finally:
        briefly(lambda: storage.remove(probe))


def _restore_record(root: str) -> None:
    """Put back a `run.json` that is missing or cut short."""
    record = storage.join(root, paths.RECORD)
    copy = storage.join(root, paths.RECORD_COPY)
    if not storage.exists(copy) or _is_json(record) or not _is_json(copy):
        return
    with locked(root):
        if storage.exists(record):
            set_aside(Run(root, Inputs(), Settings()), paths.RECORD)
        storage.write_bytes(record, storage.read_bytes(copy))


def _is_json(location: str) -> bool:
    try:
        json.loads(storage.read_bytes(location))
    except (FileNotFoundError, ValueError):
        return False
    return True


def _remove_if_unused(root: str, new_folders: list[Path]) -> None:
    """Take back a folder that never became a run, unless another command is starting in it."""
    record = storage.join(root, paths.RECORD)
    if storage.exists(record):
        return
    with locked(root):
        if storage.exists(record):
            return
        for name in storage.list_names(root):
            if name.startswith(paths.OWN_PREFIX) and name != LEASES:
                storage.remove(storage.join(root, name))
        for folder in new_folders:
            folder.rmdir()


def _sweep(root: str) -> None:
    """Delete what a killed command was in the middle of writing."""
    for name in storage.list_names(root):
        if name.startswith(paths.PROBE_PREFIX):
            storage.remove(storage.join(root, name))
    if not storage.is_remote(root):
        for partial in Path(root).rglob(f".{'[0-9a-f]' * 32}{storage.PARTIAL}"):
            partial.unlink(missing_ok=True)
