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

PICKS_PER_RECEIPT = 32
"""A receipt lists loose files with their hashes, so that curate can tell its own files from those a user edited."""


def write_folder(run: Run, picks: Sequence[tuple[Ref, dict[str, Any]]], columns: Sequence[str]) -> None:
    """The picks in rank order, and a table with each one's file, `columns` of its record and room for a label."""
    files: dict[str, bytes] = {}
    rows = []
    for rank, (sample, (_, record)) in enumerate(zip(fetch([ref for ref, _ in picks]), picks, strict=True)):
        own_files = pick_files(rank, sample)
        files |= own_files
        image_name = next(iter(own_files))
        rows.append([image_name, "", *(record.get(column) for column in columns)])
        if len(rows) % PICKS_PER_RECEIPT == 0:
            _write(run, f"{paths.LOOSE_RECEIPT_PREFIX}-{rank}.json", files)
            files = {}
    files[paths.PICKS_TABLE_NAME] = csv_file(["file", "label", *columns], rows)
    _write(run, f"{paths.LOOSE_RECEIPT_PREFIX}.json", files)


def _write(run: Run, receipt: str, files: dict[str, bytes]) -> None:
    """The receipt comes first, so that a killed export leaves no file that `discard_export` does not know."""
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    storage.write_json(run.path(paths.EXPORT_RECEIPTS, receipt), hashes)
    for name, data in files.items():
        storage.write_bytes(run.path(paths.PICKS, name), data)


def discard_export(run: Run) -> None:
    """Delete the shards and loose picks. People label in `picks/`, so a file there that was edited is set aside."""
    written: dict[str, str] = {}
    for name in storage.list_names(run.path(paths.EXPORT_RECEIPTS)):
        if name.startswith(paths.LOOSE_RECEIPT_PREFIX):
            written |= storage.read_json(run.path(paths.EXPORT_RECEIPTS, name))
    for name in sorted(written.keys() & storage.list_names(run.path(paths.PICKS))):
        location = run.path(paths.PICKS, name)
        present_hash = storage.file_hash(location)
        if present_hash != written[name]:
            kept = run.path(paths.PICKS, f"edited-{present_hash[:8]}-{name}")
            storage.write_bytes(kept, storage.read_bytes(location))
            log.warning(f"Your edited {name} is now {kept}.")
        storage.remove(location)
    if written and not storage.list_names(run.path(paths.PICKS)):
        storage.remove(run.path(paths.PICKS))
    storage.remove(run.path(paths.SHARDS))
    storage.remove(run.path(paths.EXPORT_RECEIPTS))
