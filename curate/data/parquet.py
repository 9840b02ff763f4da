"""Rows of users' Parquet files, read in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..storage.inputs import expect, open_input
from .files import File, out_of_reach, skipped
from .formats import suffix
from .samples import Skipped

Batches = Iterator[tuple[int, pa.RecordBatch]]
"""Batches of rows, each with the number of its first row."""
BatchReader = Callable[[File, int, int, Sequence[str] | None], tuple[Batches, float]]
"""Given a file, the first row and the end row that are wanted, and the columns (None for all), it returns batches that
hold those, and the row at which these batches end."""

_NEAR_BYTES = 1024
_paused: dict[tuple, tuple[int, pa.RecordBatch, Batches, float]] = {}
"""The last two readers, each after its last batch. A row group can only be read from its start, so a unit that begins
inside one takes over the reader of the unit before it."""


@contextmanager
def open_parquet(location: str, size: int | None = None) -> Iterator[pq.ParquetFile]:
    with open_input(location, size) as file:
        yield _parquet(file)


def _parquet(file: IO[bytes], metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(file, metadata=metadata, pre_buffer=False, buffer_size=4 << 20)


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


def _group_batches(parquet: pq.ParquetFile, group: int, first: int, columns: Sequence[str] | None) -> Batches:
    """One row group, about 8 MB at a time."""
    info = parquet.metadata.row_group(group)
    rows = max(1, min(8192, (8 << 20) * info.num_rows // max(info.total_byte_size, 1)))
    for batch in parquet.iter_batches(rows, row_groups=[group], columns=columns, use_threads=False):
        yield first, batch
        first += len(batch)


def _ranges(group: pq.RowGroupMetaData, columns: Sequence[str] | None) -> list[tuple[int, int]]:
    """Where a row group's columns start and end. Neighbours are joined."""
    ranges: list[tuple[int, int]] = []
    for chunk in map(group.column, range(group.num_columns)):
        if columns is None or any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            end = start + chunk.total_compressed_size
            if ranges and 0 <= start - ranges[-1][1] < _NEAR_BYTES:
                start = ranges.pop()[0]
            ranges.append((start, end))
    return ranges


def group_batches(
    location: str, metadata: pq.FileMetaData, groups: Sequence[int], columns: Sequence[str] | None, *, exact: bool
) -> Batches:
    """These row groups, which are sorted. `exact` is as for `expect`."""
    starts = group_starts(metadata)
    with open_input(location) as file:
        expect(file, (each for group in groups for each in _ranges(metadata.row_group(group), columns)), exact=exact)
        parquet = _parquet(file, metadata)
        for group in groups:
            yield from _group_batches(parquet, group, starts[group], columns)


def parquet_batches(file: File, start: int, stop: int, columns: Sequence[str] | None) -> tuple[Batches, float]:
    with open_parquet(file.location) as parquet:
        metadata = parquet.metadata
    starts = group_starts(metadata)
    groups = [group for group, (first, end) in enumerate(pairwise(starts)) if first < stop and end > start]
    batches = group_batches(file.location, metadata, groups, columns, exact=columns is not None)
    return batches, starts[groups[-1] + 1] if groups else 0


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
    if paused and paused[0] <= start and stop <= paused[-1]:
        first, batch, batches, reach = paused
    else:
        batches, reach = reader(file, start, stop, columns)
        first, batch = next(batches, (stop, None))
    while batch is not None:
        end = first + len(batch)
        if end > start:
            begin = max(first, start)
            yield begin, batch.slice(begin - first, min(end, stop) - begin)
        if end >= stop:
            for old in list(_paused)[:-1]:
                _paused.pop(old, None)
            if stop < reach:
                _paused[key] = first, batch, batches, reach
            return
        first, batch = next(batches, (stop, None))
    raise pa.ArrowInvalid("it has fewer rows than when it was listed")


def numbered_rows(
    file: File, start: int, stop: int, columns: tuple[str, ...] | None = None, reader: BatchReader = parquet_batches
) -> Iterator[tuple[int, dict[str, Any]] | Skipped]:
    """`read_rows` one by one. Where reading fails, the last item is the record of the rows that are left."""
    done = start
    try:
        for first, batch in read_rows(file, start, stop, columns, reader):
            yield from enumerate(batch.to_pylist(), first)
            done = first + len(batch)
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        yield failed_rows(file, done, stop, error)
