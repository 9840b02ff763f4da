"""The picks as loose files with a CSV, and clearing away an export that no longer holds."""

from collections.abc import Sequence
from typing import Any

from .. import storage
from ..data.folder import write_csv, write_pick
from ..data.samples import Ref
from ..data.sources import fetch
from ..progress import log
from .folder import Run
from .work import file_key

FOLDER = "picks"
TABLE = "picks.csv"
RECEIPT = ("work", "export", "folder.json")


def write_folder(run: Run, picks: Sequence[tuple[Ref, dict[str, Any]]], columns: Sequence[str]) -> None:
    """The picks in rank order, and a table with each one's file, `columns` of its record and room for a label."""
    folder, written, rows = run.path(FOLDER), [], []
    try:
        for rank, (sample, (_, record)) in enumerate(zip(fetch([ref for ref, _ in picks]), picks, strict=True)):
            names = write_pick(folder, rank, sample)
            written += names
            rows.append([names[0], "", *(record.get(column) for column in columns)])
        write_csv(storage.join(folder, TABLE), ["file", "label", *columns], rows)
        written.append(TABLE)
    finally:  # a stopped export's files must go too when the picks change
        storage.write_json(run.path(*RECEIPT), {name: file_key(storage.join(folder, name)) for name in written})


def discard_export(run: Run) -> None:
    """Delete the shards and loose picks. People label in `picks/`, so a file there that was edited is set aside."""
    if storage.exists(run.path(*RECEIPT)):
        present = set(storage.list_names(run.path(FOLDER)))
        for name, written in storage.read_json(run.path(*RECEIPT)).items():
            if name in present:
                if (now := file_key(location := run.path(FOLDER, name))) != written:
                    kept = run.path(FOLDER, f"edited-{now[:8]}-{name}")
                    storage.write_bytes(kept, storage.read_bytes(location))
                    log.warning(f"Your edited {name} is now {kept}.")
                storage.remove(location)
        if not storage.list_names(run.path(FOLDER)):
            storage.remove(run.path(FOLDER))
    storage.remove(run.path("shards"))
    storage.remove(run.path("work", "export"))
