"""What the filters dropped: `filtered.parquet` for users, and the ids of each embeddings file for later steps."""

import io
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ... import storage
from ...runfolder import paths
from ...runfolder.embeddings import EmbeddingsFile, ids_of
from ...runfolder.record import Run
from ...scoring.filters import junk
from ...scoring.neighbours.search import groups
from ...workers import Workers
from . import shuffle
from .batches import Batch, batch_numbers

REASONS = ("copy", "seed copy", "earlier round", "excluded copy", *(f"junk: {kind}" for kind in junk.KINDS))
"""One for each tier of original, and then one for each kind of junk."""
DROP = np.dtype([("row", np.int64), ("reason", np.int8), ("original", np.int64)])
"""`original` is -1 for junk."""
NAMES = ["id", "source", "member"]
SCHEMA = pa.schema(dict.fromkeys([*NAMES, "reason", "copy_of", "copy_of_source", "copy_of_member"], pa.string()))


def dropped_ids(run: Run, file: EmbeddingsFile) -> np.ndarray:
    """The uint64 ids that were filtered in one embeddings file of the pool, once `filter_pool` has finished."""
    try:
        return np.frombuffer(storage.read_bytes(run.path(paths.FILTERED_IDS, file.name)), "<u8")
    except FileNotFoundError:
        return np.empty(0, np.uint64)


def drop_records(rows: np.ndarray, reasons: np.ndarray, originals: np.ndarray | int) -> np.ndarray:
    drops = np.empty(len(rows), DROP)
    drops["row"] = rows
    drops["reason"] = reasons
    drops["original"] = originals
    return drops


def clear(run: Run) -> None:
    """`filtered.parquet` goes first and comes back last, so the ids are whole whenever it is there."""
    storage.remove(run.path(paths.FILTERED))
    storage.remove(run.path(paths.FILTERED_IDS))


def write(run: Run, batches: list[Batch], drops: np.ndarray, scratch: str, workers: Workers) -> None:
    """Write `DROP` records, which are sorted by row, in the pool's order."""
    names = storage.join(scratch, "names")
    tables = storage.join(scratch, "tables")
    copies = drops[drops["original"] >= 0]
    copies = copies[np.argsort(copies["original"], kind="stable")]
    originals = copies["original"].copy()
    askers = batch_numbers(batches, copies["row"])
    spans = ((batch, batch.own(originals)) for batch in batches)
    requests = ((batch, originals[own], askers[own]) for batch, own in spans if own.stop > own.start)
    sent = shuffle.Receipts(list(workers.map(partial(_send_names, names), requests)))

    rows = drops["row"].copy()
    work = ((batch, own, sent.of(batch.number)) for batch in batches if len(own := drops[batch.own(rows)]))
    with storage.writing(run.path(paths.FILTERED)) as file, pq.ParquetWriter(file, SCHEMA) as writer:
        for location in workers.map(partial(_write_batch, names, tables, run.path(paths.FILTERED_IDS)), work):
            writer.write_table(storage.read_table(location))


def _send_names(folder: str, request: tuple[Batch, np.ndarray, np.ndarray]) -> np.ndarray:
    """Send the names of a batch's originals to the batches that hold their copies. Returns the receipts."""
    batch, originals, askers = request
    rows, places = np.unique(originals, return_inverse=True)
    table = pa.concat_tables(table for _, table in batch.take(rows, NAMES)).append_column("row", pa.array(rows))

    def parcel(index: np.ndarray) -> bytes:
        file = io.BytesIO()
        pq.write_table(table.take(np.unique(places[index])), file)
        return file.getvalue()

    return shuffle.send(folder, batch.number, ((asker, parcel(index)) for asker, index in groups(askers)))


def _write_batch(names: str, tables: str, ids: str, work: tuple[Batch, np.ndarray, np.ndarray]) -> str:
    """Write a batch's dropped ids, and its rows of `filtered.parquet`. Returns the location of those."""
    batch, drops, receipts = work
    own = []
    for file, table in batch.take(drops["row"].copy(), NAMES):
        storage.write_bytes(storage.join(ids, file.name), ids_of(table).astype("<u8").tobytes())
        own.append(table)
    received = [pq.ParquetFile(io.BytesIO(data)).read() for data in shuffle.receive(names, receipts)]
    known = pa.concat_tables(received or [own[0].slice(0, 0).append_column("row", pa.array([], pa.int64()))])
    originals = known.take(pc.index_in(pa.array(drops["original"]), known["row"])).select(NAMES)
    reasons = pa.array(REASONS).take(pa.array(drops["reason"]))
    location = storage.join(tables, f"{batch.number}.parquet")
    storage.write_table(location, pa.table([*pa.concat_tables(own).columns, reasons, *originals.columns], SCHEMA.names))
    return location
