"""The pass over the pool that finds edited copies of excluded images."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from ... import storage
from ...progress import progress
from ...runfolder.embeddings import REF_COLUMNS
from ...scoring.filters.copy_plan import COPY, copy_records
from ...scoring.filters.edits import EditSearch
from ...scoring.filters.footage import copied_footage
from ...scoring.filters.gallery import Gallery
from ...storage.arrays import shared_arrays, write_arrays
from ...workers import Workers
from ..common.footage import timeline_of
from ..common.signed import PIXEL_COLUMNS, SEARCH_ROWS, SIGNED_COLUMNS, GreyFiles, images_of, search_in
from .batches import TIERS, Batch
from .output import drop_records
from .resuming import Arrays, map_once

EXCLUDED = TIERS.index("exclude")
GALLERY_NAME = "gallery.safetensors"
ORIGINALS_NAME = "originals.parquet"


def with_edited_copies(drops: np.ndarray, batches: list[Batch], scratch: str, workers: Workers) -> np.ndarray:
    """`drops`, which are `DROP` records sorted by row, and one more for each other copy of an excluded image."""
    if not _write_gallery([batch for batch in batches if batch.tier == EXCLUDED], scratch):
        return drops
    pool = [batch for batch in batches if batch.tier == 0]
    dropped = drops["row"].copy()
    work = ((batch, dropped[batch.own(dropped)]) for batch in pool)
    found = []
    with progress("Finding edited copies", pool[-1].end) as advance:
        results = map_once(storage.join(scratch, "edited"), workers, partial(_search_batch, scratch), work)
        for batch, (copies,) in zip(pool, results, strict=True):
            found.append(copies)
            advance(batch.end - batch.start)
    copies = np.concatenate(found)
    # A copy of an edited copy is one too.
    drops = drops.copy()
    follows = np.isin(drops["original"], copies["row"])
    drops["original"][follows] = copies["original"][np.searchsorted(copies["row"], drops["original"][follows])]
    drops["reason"][follows] = EXCLUDED
    joined = np.concatenate([drops, drop_records(copies["row"], np.array(EXCLUDED), copies["original"])])
    return joined[np.argsort(joined["row"])]


def _write_gallery(excluded: list[Batch], scratch: str) -> bool:
    """Index the excluded images for the workers. False if there are none with pixels."""
    if storage.exists(storage.join(scratch, ORIGINALS_NAME)):  # which is written last
        return True
    tables = [_numbered(table, start) for batch in excluded for start, table in _signed_files(batch)]
    if not any(map(len, tables)):
        return False
    originals = pa.concat_tables(tables).sort_by("id")
    write_arrays(storage.join(scratch, GALLERY_NAME), Gallery.of(images_of(originals))._asdict())
    storage.write_table(storage.join(scratch, ORIGINALS_NAME), originals.drop_columns(PIXEL_COLUMNS))
    return True


def _search_batch(scratch: str, work: tuple[Batch, np.ndarray]) -> Arrays:
    """`COPY` records for a batch of the pool, leaving out its rows that are dropped already."""
    originals = storage.read_table(storage.join(scratch, ORIGINALS_NAME), [*REF_COLUMNS, "row"])
    batch, dropped = work
    gallery = Gallery(**shared_arrays(storage.join(scratch, GALLERY_NAME)))
    footage = np.concatenate([np.empty(0, COPY), *_footage(gallery, originals, batch)])
    found = [footage[~np.isin(footage["row"], dropped)]]
    with closing(GreyFiles.of(originals)) as files:
        search = EditSearch(gallery, files)
        for table in _blocks(batch, np.union1d(dropped, footage["row"])):
            numbers = search_in(search, table)
            is_copy = numbers >= 0
            found.append(copy_records(table["row"].to_numpy()[is_copy], originals["row"].to_numpy()[numbers[is_copy]]))
    copies = np.concatenate(found)
    return (copies[np.argsort(copies["row"])],)


def _footage(gallery: Gallery, originals: pa.Table, batch: Batch) -> Iterator[np.ndarray]:
    """`COPY` records of the frames that copy excluded videos. A video's file holds frames that follow each other."""
    excluded = timeline_of(originals)
    for start, table in _signed_files(batch) if excluded.rows else ():
        frames = timeline_of(table)
        if frames.rows and not table["signature"].null_count:
            numbers = copied_footage(gallery, excluded, images_of(table), frames)
            rows = np.flatnonzero(numbers >= 0)
            yield copy_records(start + rows, originals["row"].to_numpy()[numbers[rows]])


def _blocks(batch: Batch, dropped: np.ndarray) -> Iterator[pa.Table]:
    """The rows to search, about `SEARCH_ROWS` at a time: each search reads the whole gallery."""
    tables = []
    rows = 0
    for start, table in _signed_files(batch):
        numbered = _numbered(table, start)
        tables.append(numbered.filter(~np.isin(numbered["row"].to_numpy(), dropped)))
        rows += len(tables[-1])
        if rows >= SEARCH_ROWS:
            yield pa.concat_tables(tables)
            tables = []
            rows = 0
    if rows:
        yield pa.concat_tables(tables)


def _signed_files(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
    return ((start, file.read(SIGNED_COLUMNS)) for start, file in batch.numbered())


def _numbered(table: pa.Table, start: int) -> pa.Table:
    """A file's rows that have pixels, with their numbers in the column `row`."""
    return table.append_column("row", pa.array(np.arange(start, start + len(table)))).drop_null()
