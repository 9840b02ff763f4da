"""The picks as loose files with a CSV. A pick keeps its file name and its label from one export to the next."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from .. import storage
from ..data.samples import Ref
from ..data.sources import fetch
from ..data.writers.loose_files import csv_file, pick_files
from . import paths
from .answers import all_answers
from .labelling.picks_table import read_picks_table
from .manifest import Manifest
from .record import Run
from .texts import cut_to


def write_folder(run: Run, picks: Sequence[tuple[Ref, dict[str, Any]]], columns: Sequence[str]) -> None:
    """The picks' files, and a table in rank order with each one's file, its label and `columns` of its record."""
    manifest = Manifest.of(run)
    numbers = {image: int(name.partition("_")[0]) for image, name in manifest.pick_names.items()}
    # No number is used twice, so a user's annotation never comes to lie beside another image.
    unused = count(max(numbers.values(), default=-1) + 1)
    labels = all_answers(run)
    first = [name for name in ("suggested_label", "confidence") if name in columns]
    columns = [*first, *(name for name in columns if name not in first)]
    shown = ["text"] if run.settings.encoder.samples == "text" else []
    rows = []
    storage.remove(run.path(paths.PICKS))  # what a stopped export left under `work/`, where this path leads for now
    for sample, (ref, record) in zip(fetch([ref for ref, _ in picks]), picks, strict=True):
        files = pick_files(numbers[ref.id] if ref.id in numbers else next(unused), sample)
        for name, data in files.items():
            storage.write_bytes(run.path(paths.PICKS, name), data)
        manifest.pick_names[ref.id] = next(iter(files))
        texts = [cut_to(sample.image.decode())] if shown else []
        rows.append([manifest.pick_names[ref.id], labels.get(ref.id, ""), *texts, *map(record.get, columns)])
    storage.write_bytes(run.path(paths.PICKS_TABLE), csv_file(["file", "label", *shown, *columns], rows))
    manifest.save(run)


def names_in_table(run: Run) -> dict[str, str]:
    """The picks' file names by id, for a run without a manifest."""
    names = {}
    # Up to 0.2.0, which left receipts, a file's number was always its pick's rank.
    if storage.exists(run.path(paths.EXPORT_RECEIPTS, f"{paths.LOOSE_RECEIPT_PREFIX}.json")):
        files = {name[:6]: name for name in storage.list_names(run.path(paths.PICKS)) if _is_pick(name)}
        try:
            ids = storage.read_table(run.path(paths.SELECTION), ["id"])["id"].to_pylist()
        except (FileNotFoundError, ValueError):
            ids = []
        names = {image: files[f"{rank:06d}"] for rank, image in enumerate(ids) if f"{rank:06d}" in files}
    return names | read_picks_table(run.path(paths.PICKS_TABLE), names).names


def _is_pick(name: str) -> bool:
    return name[:6].isdecimal() and name[6:7] == "_" and not paths.is_annotation(f"{paths.PICKS}/{name}")
