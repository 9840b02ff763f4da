"""The export stage: the picks' original bytes, shuffled into WebDataset shards."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.samples import Ref
from ..data.sources import fetch
from ..data.writers.webdataset import write_shard
from ..errors import InputError
from ..hashing import id_numbers, key_of, uniform_by_id
from ..progress import progress
from ..runfolder import paths
from ..runfolder.boxes import box_of
from ..runfolder.embeddings import NAMED_COLUMNS, REF_COLUMNS, read_all, refs_of
from ..runfolder.loose_picks import discard_export, write_folder
from ..runfolder.record import Run, StageState
from ..runfolder.results import Exported
from ..settings.keys import hashed
from ..workers import Workers
from .base import Command, Stage
from .select.stage import picked_rows

Exportable = tuple[Ref, dict[str, Any]]
"""An image, and the record of its origin and scores."""


class Export(Stage):
    name = "export"
    needs = ("select",)
    outputs = (paths.SHARDS, paths.PICKS)

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        seed = read_all(run, "seed", ["locator"])["locator"].to_pylist() if run.settings.export.with_seed else []
        if not (self.has_the_images(run) and all(seed)):
            raise InputError(
                f"The run started from stored embeddings without images. Its picks are in {paths.SELECTION}."
            )

    @staticmethod
    def has_the_images(run: Run) -> bool:
        """Stored embeddings may name their images' files, so it goes by the picks."""
        return all(picked_rows(run, ["locator"])["locator"].to_pylist())

    def key(self) -> str:
        run = self.run
        settings = run.settings
        return key_of(run.result("select"), run.result("embed"), hashed(settings.export), settings.run.random_seed)

    def is_intact(self) -> bool:
        run = self.run
        loose = [paths.PICKS_TABLE] if run.settings.export.format == "folder" else []
        if not self.exists(paths.SHARD_INDEX, *loose):
            return False
        listed = {shard["name"] for shard in storage.read_json(run.path(paths.SHARD_INDEX))["shards"]}
        return listed <= set(storage.list_names(run.path(paths.SHARDS)))

    def work(self, state: StageState) -> None:
        run = self.run
        settings = run.settings.export
        selection = storage.read_table(run.path(paths.SELECTION))
        picks = _entries(picked_rows(run, NAMED_COLUMNS), "pool", selection.to_pylist())
        seed = read_all(run, "seed", NAMED_COLUMNS) if settings.with_seed else None
        entries = picks + (_entries(seed, "seed", seed.select(REF_COLUMNS[:3]).to_pylist()) if seed else [])
        marker = run.path(paths.EXPORT_RECEIPTS, state.key)
        # Whole shards of this very export are kept. Loose files are all written again, once edits are set aside.
        if settings.format == "folder" or not storage.exists(storage.join(marker, paths.EXPORT_STARTED_NAME)):
            discard_export(run)
            storage.write_bytes(storage.join(marker, paths.EXPORT_STARTED_NAME), b"")
        shards = self._write_shards(entries, marker)
        if settings.format == "folder":
            write_folder(run, picks, selection.column_names)
        state.count(Exported(images=len(entries), shards=shards))
        state.result = key_of(sorted(ref.id for ref, _ in entries))

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.exported
        return f"{counts.images:,} images in {counts.shards:,} shard{'s' * (counts.shards != 1)}"

    def _write_shards(self, entries: list[Exportable], marker: str) -> int:
        """Shuffle the entries into shards, and write their index. Returns the number of shards."""
        run = self.run
        ids = id_numbers(ref.id for ref, _ in entries)
        order = np.argsort(uniform_by_id(ids, run.settings.run.random_seed, "export"), kind="stable")
        size = run.settings.export.shard_size
        shards = [[entries[row] for row in order[start : start + size]] for start in range(0, len(order), size)]
        index = []
        with progress("export", len(entries)) as advance:
            for shard in self.workers.map(partial(_write, run.path(paths.SHARDS), marker), enumerate(shards)):
                index.append(shard)
                advance(shard["count"])
        storage.keep_only(run.path(paths.SHARDS), {shard["name"] for shard in index})
        storage.write_json(run.path(paths.SHARD_INDEX), {"count": len(entries), "shards": index})
        return len(index)


def _entries(rows: pa.Table, role: str, records: list[dict[str, Any]]) -> list[Exportable]:
    entries = []
    for ref, metadata, record in zip(refs_of(rows), rows["metadata"].to_pylist(), records, strict=True):
        box = box_of(metadata)
        entries.append((ref, record | {"set": role} | ({"box": list(box)} if box else {})))
    return entries


def _write(folder: str, marker: str, job: tuple[int, list[Exportable]]) -> dict[str, Any]:
    """One shard, unless an interrupted run of this very export wrote it."""
    number, entries = job
    name = f"{number:06d}.tar"
    receipt = storage.join(marker, f"{name}.json")
    if not (storage.exists(receipt) and storage.exists(storage.join(folder, name))):
        samples = fetch([ref for ref, _ in entries])
        # WebDataset ends a key at the name's first dot, so source names cannot be keys.
        keyed = ((ref.id, sample, record) for (ref, record), sample in zip(entries, samples, strict=True))
        storage.write_json(receipt, {"name": name} | write_shard(storage.join(folder, name), keyed))
    return storage.read_json(receipt)
