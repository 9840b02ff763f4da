"""Reading a run's large Parquet files in bounded memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage


def pieces_of(location: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """All rows, a few thousand at a time."""
    with storage.open_read(location) as file:
        reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        for batch in reader.iter_batches(8192, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])


def rows_at(location: str, columns: Sequence[str], rows: np.ndarray) -> pa.Table:
    """The rows with these numbers, which must be sorted and not empty."""
    found = []
    start = 0
    for table in pieces_of(location, columns):
        found.append(table.take(rows[(rows >= start) & (rows < start + len(table))] - start))
        start += len(table)
    return pa.concat_tables(found)
