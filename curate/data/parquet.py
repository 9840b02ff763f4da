"""Rows of users' Parquet files, read in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from .files import File, out_of_reach, skipped
from .formats import suffix
from .samples import Skipped

Batches = Iterator[tuple[int, pa.RecordBatch]]
"""Batches of rows, each with the number of its first row."""
BatchReader = Callable[[str, int, Sequence[str] | None], Batches]
"""Reads a file's batches, given its location, the first row that is wanted, and the columns (None for all)."""

_paused: dict[tuple, tuple[int, pa.RecordBatch, Batches]] = {}
"""The last two readers, each with its last batch. A row group can only be read from its start, so a unit that begins
inside one takes over the reader of the unit before it."""


@contextmanager
def open_parquet(location: str) -> Iterator[pq.ParquetFile]:
    with storage.open_read(location, read_ahead=1 << 16) as file:
        yield pq.ParquetFile(file, pre_buffer=False, buffer_size=4 << 20)


def is_damage(error: Exception) -> bool:
    """Whether an error means bad bytes, not a failed read. pyarrow raises OSError for both, but then without errno."""
    return isinstance(error, pa.ArrowException) or (type(error) is OSError and error.errno is None)


def row_span(file: File, start: int, stop: int) -> tuple[str, str]:
    """The first and last of a file's rows `start` up to `stop`, as text that sorts."""
    return f"{file.name}/{start:012d}", f"{file.name}/{stop - 1:012d}"


def failed_rows(file: File, start: int, stop: int, error: Exception) -> Skipped:
    """The record of rows that could not be read."""
    rows = f"{start}-{stop - 1}"
    if isinstance(error, OSError) and not is_damage(error):
        return out_of_reach(file.location, rows, error)
    first_line = str(error).partition("\n")[0]
    return skipped(file.location, rows, f"the {suffix(file.name).capitalize()} file is damaged: {first_line}")


def group_starts(metadata: pq.FileMetaData) -> list[int]:
    """The first row of each row group, and last the number of rows."""
    return list(accumulate((metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)), initial=0))


def cut_rows(metadata: pq.FileMetaData, max_rows: int, max_bytes: float = math.inf) -> list[tuple[int, int, int]]:
    """First row, end row and bytes of each unit: small row groups are joined and large ones divided."""
    pieces: list[tuple[int, int, int]] = []
    for i, start in enumerate(group_starts(metadata)[:-1]):
        rows = metadata.row_group(i).num_rows
        size = metadata.row_group(i).total_byte_size
        if pieces:
            last_start, _, last_size = pieces[-1]
            if start + rows - last_start <= max_rows and last_size + size <= max_bytes:
                pieces[-1] = (last_start, start + rows, last_size + size)
                continue
        count = min(rows, max(math.ceil(rows / max_rows), math.ceil(size / max_bytes)))
        for k in range(count):
            pieces.append((start + rows * k // count, start + rows * (k + 1) // count, size // count))
    return pieces


def group_batches(parquet: pq.ParquetFile, group: int, first: int, columns: Sequence[str] | None) -> Batches:
    """One row group, about 8 MB at a time."""
    info = parquet.metadata.row_group(group)
    rows = max(1, min(8192, (8 << 20) * info.num_rows // max(info.total_byte_size, 1)))
    for batch in parquet.iter_batches(rows, row_groups=[group], columns=columns, use_threads=False):
        yield first, batch
        first += len(batch)


def parquet_batches(location: str, start: int, columns: Sequence[str] | None) -> Batches:
    with open_parquet(location) as parquet:
        starts = group_starts(parquet.metadata)
        for group in range(len(starts) - 1):
            if starts[group + 1] > start:
                yield from group_batches(parquet, group, starts[group], columns)


def rows_at(batches: Batches, numbers: Iterable[int]) -> Iterator[dict[str, Any]]:
    """The rows with these numbers, which are sorted. Raises ValueError for one that is not there."""
    end = 0
    for number in numbers:
        while number >= end:
            if (following := next(batches, None)) is None:
                raise ValueError("the row is gone")
            first, batch = following
            end = first + len(batch)
        yield batch.slice(number - first, 1).to_pylist()[0]


def read_rows(
    file: File, start: int, stop: int, columns: tuple[str, ...] | None = None, reader: BatchReader = parquet_batches
) -> Batches:
    """Rows `start` up to `stop`."""
    key = (file.location, file.size, file.stamp, columns)
    paused = _paused.pop(key, None)
    if paused and paused[0] <= start:
        first, batch, batches = paused
    else:
        batches = reader(file.location, start, columns)
        first, batch = next(batches, (stop, None))
    while batch is not None:
        end = first + len(batch)
        if end > start:
            begin = max(first, start)
            yield begin, batch.slice(begin - first, min(end, stop) - begin)
        if end >= stop:
            for old in list(_paused)[:-1]:
                _paused.pop(old, None)
            _paused[key] = first, batch, batches
            return
        first, batch = next(batches, (stop, None))
    raise pa.ArrowInvalid("it has fewer rows than when it was listed")
