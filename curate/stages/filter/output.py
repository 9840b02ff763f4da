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
"""Why an image is dropped: one reason for each role that its original can have, then one for each kind of junk."""
DROP = np.dtype([("row", np.int64), ("reason", np.int8), ("original", np.int64)])
"""A dropped image. `reason` indexes `REASONS`, and `original` is the row that it copies, or -1 for junk."""
NAMES = ["id", "source", "member"]
SCHEMA = pa.schema(dict.fromkeys([*NAMES, "reason", "copy_of", "copy_of_source", "copy_of_member"], pa.string()))


def dropped_ids(run: Run, file: EmbeddingsFile) -> np.ndarray:
    """The uint64 ids that were filtered in the work unit of a pool file, once `filter_pool` has finished."""
    try:
        return np.frombuffer(storage.read_bytes(run.path(paths.FILTERED_IDS, file.unit)), "<u8")
    except FileNotFoundError:
        return np.empty(0, np.uint64)


def drop_records(rows: np.ndarray, reasons: np.ndarray, originals: np.ndarray | int) -> np.ndarray:
    drops = np.empty(len(rows), DROP)
    drops["row"] = rows
    drops["reason"] = reasons
    drops["original"] = originals
    return drops


def clear(run: Run) -> None:
    """Remove the last result. `filtered.parquet` is removed first and written last, so it marks complete id files."""
    storage.remove(run.path(paths.FILTERED))
    storage.remove(run.path(paths.FILTERED_IDS))


def write(run: Run, batches: list[Batch], drops: np.ndarray, scratch: str, workers: Workers) -> None:
    """Write `filtered.parquet` and the id files from `DROP` records, which are sorted by row.

    A copy's row names its original, which may lie in another batch. So the originals' names are shuffled first, to one
    partition for each batch that holds copies.
    """
    names = storage.join(scratch, "names")
    tables = storage.join(scratch, "tables")
    copies = drops[drops["original"] >= 0]
    copies = copies[np.argsort(copies["original"], kind="stable")]
    originals = copies["original"].copy()
    copy_batches = batch_numbers(batches, copies["row"])
    spans = ((batch, batch.own(originals)) for batch in batches)
    requests = ((batch, originals[own], copy_batches[own]) for batch, own in spans if own.stop > own.start)
    sent = shuffle.Index(list(workers.map(partial(_send_names, names), requests)))

    rows = drops["row"].copy()
    drops_by_batch = ((batch, drops[batch.own(rows)]) for batch in batches)
    work = ((batch, own, sent.of(batch.number)) for batch, own in drops_by_batch if len(own))
    write_batch = partial(_write_batch, names, tables, run.path(paths.FILTERED_IDS))
    with storage.writing(run.path(paths.FILTERED)) as file, pq.ParquetWriter(file, SCHEMA) as writer:
        for location in workers.map(write_batch, work):
            writer.write_table(storage.read_table(location))


def _send_names(folder: str, request: tuple[Batch, np.ndarray, np.ndarray]) -> np.ndarray:
    """Send the names of a batch's originals to the batches that hold their copies. Returns the byte ranges written."""
    batch, originals, copy_batches = request
    rows, places = np.unique(originals, return_inverse=True)
    table = pa.concat_tables(table for _, table in batch.take(rows, NAMES)).append_column("row", pa.array(rows))

    def payload(index: np.ndarray) -> bytes:
        file = io.BytesIO()
        pq.write_table(table.take(np.unique(places[index])), file)
        return file.getvalue()

    return shuffle.send(folder, batch.number, ((number, payload(index)) for number, index in groups(copy_batches)))


def _write_batch(names: str, tables: str, ids: str, work: tuple[Batch, np.ndarray, np.ndarray]) -> str:
    """Write a batch's dropped ids, and its rows of `filtered.parquet`. Returns the file that holds those rows."""
    batch, drops, ranges = work
    own = []
    for file, table in batch.take(drops["row"].copy(), NAMES):
        storage.write_bytes(storage.join(ids, file.name), ids_of(table).astype("<u8").tobytes())
        own.append(table)
    received = [pq.ParquetFile(io.BytesIO(data)).read() for data in shuffle.receive(names, ranges)]
    known = pa.concat_tables(received or [own[0].slice(0, 0).append_column("row", pa.array([], pa.int64()))])
    originals = known.take(pc.index_in(pa.array(drops["original"]), known["row"])).select(NAMES)
    reasons = pa.array(REASONS).take(pa.array(drops["reason"]))
    location = storage.join(tables, f"{batch.number}.parquet")
    storage.write_table(location, pa.table([*pa.concat_tables(own).columns, reasons, *originals.columns], SCHEMA.names))
    return location
