"""The export stage: the picks' original bytes, shuffled into WebDataset shards."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.samples import Ref
from ..data.shards import write_shard
from ..data.sources import fetch
from ..errors import InputError
from ..hashing import id_numbers, key_of, uniform_by_id
from ..progress import progress
from .boxes import box_of
from .embeddings import NAMED_COLUMNS, REF_COLUMNS, read_all, refs_of
from .export_files import FOLDER, TABLE, WORK, discard_export, write_folder
from .folder import Run
from .select import picked_rows
from .workers import Workers

INDEX = "index.json"

Entry = tuple[Ref, dict[str, Any]]
"""An image, and the record of its origin and scores."""


def has_images(run: Run) -> bool:
    """Whether the picks are images, and not only rows of stored embeddings."""
    return all(picked_rows(run, ["locator"])["locator"].to_pylist())


def export(run: Run, workers: Workers) -> None:
    settings = run.settings.export
    key = key_of(run.result("select"), run.result("embed"), settings.model_dump(), run.settings.run.random_seed)
    loose = [f"{FOLDER}/{TABLE}"] if settings.format == "folder" else []
    if run.is_current("export", key, f"shards/{INDEX}", *loose) and _is_whole(run):
        return
    selection = storage.read_table(run.path("selection.parquet"))
    picks = _entries(picked_rows(run, NAMED_COLUMNS), "pool", selection.to_pylist())
    seed = read_all(run, "seed", NAMED_COLUMNS) if settings.with_seed else None
    entries = picks + (_entries(seed, "seed", seed.select(REF_COLUMNS[:3]).to_pylist()) if seed else [])
    if not all(ref.locator for ref, _ in entries):
        raise InputError("The run started from stored embeddings without images. Its picks are in selection.parquet.")
    with run.stage("export", key) as state:
        marker = run.path(*WORK, key)
        # Whole shards of this very export are kept. Loose files are all written again, once edits are set aside.
        if settings.format == "folder" or not storage.exists(storage.join(marker, "started")):
            discard_export(run)
            storage.write_bytes(storage.join(marker, "started"), b"")
        ids = id_numbers(ref.id for ref, _ in entries)
        order = np.argsort(uniform_by_id(ids, run.settings.run.random_seed, "export"), kind="stable")
        size = settings.shard_size
        shards = [[entries[row] for row in order[start : start + size]] for start in range(0, len(order), size)]
        index = []
        with progress("export", len(entries)) as advance:
            for shard in workers.map(partial(_write, run.path("shards"), marker), enumerate(shards)):
                index.append(shard)
                advance(shard["count"])
        storage.keep_only(run.path("shards"), {shard["name"] for shard in index})
        storage.write_json(run.path("shards", INDEX), {"count": len(entries), "shards": index})
        if settings.format == "folder":
            write_folder(run, picks, selection.column_names)
        state.counts = {"images": len(entries), "shards": len(index)}
        state.result = key_of(sorted(ref.id for ref, _ in entries))


def _is_whole(run: Run) -> bool:
    listed = {shard["name"] for shard in storage.read_json(run.path("shards", INDEX))["shards"]}
    return listed <= set(storage.list_names(run.path("shards")))


def _entries(rows: pa.Table, role: str, records: list[dict[str, Any]]) -> list[Entry]:
    entries = []
    for ref, metadata, record in zip(refs_of(rows), rows["metadata"].to_pylist(), records, strict=True):
        box = box_of(metadata)
        entries.append((ref, record | {"set": role} | ({"box": list(box)} if box else {})))
    return entries


def _write(folder: str, marker: str, job: tuple[int, list[Entry]]) -> dict[str, Any]:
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
