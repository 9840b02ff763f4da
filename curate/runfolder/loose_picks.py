"""The picks as loose files with a CSV, and clearing away an export that no longer holds."""

import hashlib
from collections.abc import Sequence
from typing import Any

from .. import storage
from ..data.samples import Ref
from ..data.sources import fetch
from ..data.writers.loose_files import csv_file, pick_files
from ..progress import log
from . import paths
from .record import Run

RECEIPTS = "folder"
"""How the name of a list of written files and their hashes begins."""
PICKS_PER_RECEIPT = 32


def write_folder(run: Run, picks: Sequence[tuple[Ref, dict[str, Any]]], columns: Sequence[str]) -> None:
    """The picks in rank order, and a table with each one's file, `columns` of its record and room for a label."""
    files: dict[str, bytes] = {}
    rows = []
    for rank, (sample, (_, record)) in enumerate(zip(fetch([ref for ref, _ in picks]), picks, strict=True)):
        files |= (own := pick_files(rank, sample))
        rows.append([next(iter(own)), "", *(record.get(column) for column in columns)])
        if len(rows) % PICKS_PER_RECEIPT == 0:
            _write(run, f"{RECEIPTS}-{rank}.json", files)
            files = {}
    _write(run, f"{RECEIPTS}.json", files | {paths.PICKS_TABLE_NAME: csv_file(["file", "label", *columns], rows)})


def _write(run: Run, receipt: str, files: dict[str, bytes]) -> None:
    """The receipt comes first, so that a killed export leaves no file that `discard_export` does not know."""
    storage.write_json(run.path(paths.EXPORT_RECEIPTS, receipt), {name: _hash(data) for name, data in files.items()})
    for name, data in files.items():
        storage.write_bytes(run.path(paths.PICKS, name), data)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def discard_export(run: Run) -> None:
    """Delete the shards and loose picks. People label in `picks/`, so a file there that was edited is set aside."""
    written: dict[str, str] = {}
    for name in storage.list_names(run.path(paths.EXPORT_RECEIPTS)):
        if name.startswith(RECEIPTS):
            written |= storage.read_json(run.path(paths.EXPORT_RECEIPTS, name))
    for name in sorted(written.keys() & storage.list_names(run.path(paths.PICKS))):
        data = storage.read_bytes(location := run.path(paths.PICKS, name))
        if (now := _hash(data)) != written[name]:
            storage.write_bytes(kept := run.path(paths.PICKS, f"edited-{now[:8]}-{name}"), data)
            log.warning(f"Your edited {name} is now {kept}.")
        storage.remove(location)
    if written and not storage.list_names(run.path(paths.PICKS)):
        storage.remove(run.path(paths.PICKS))
    storage.remove(run.path(paths.SHARDS))
    storage.remove(run.path(paths.EXPORT_RECEIPTS))
