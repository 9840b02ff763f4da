"""The images that the filters see: numbered across all roles, cut into batches, and read as records."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...runfolder.embeddings import EmbeddingsFile, embeddings_files, whole_pool
from ...runfolder.record import Run
from ..common.signed import PIXEL_COLUMNS

TIERS = ("pool", "seed", "earlier", "exclude")
"""The roles. A role's index is its tier, and every image outside the pool is a *reference*, which is never dropped.

An image that copies references of several tiers is reported under the highest.
"""
BATCH_ROWS = 1 << 17
BATCH_FILES = 512
SLICE_ROWS = 8192


@dataclass(frozen=True)
class Batch:
    """Consecutive embeddings files of one role: the work of one task. Its rows run from `start` to before `end`."""

    number: int
    tier: int
    start: int
    end: int
    files: tuple[EmbeddingsFile, ...]

    def numbered(self) -> Iterator[tuple[int, EmbeddingsFile]]:
        """(the number of its first row, the file) for each file."""
        start = self.start
        for file in self.files:
            yield start, file
            start += file.rows

    def own(self, rows: np.ndarray) -> slice:
        """Where this batch's rows lie among sorted `rows`."""
        return slice(*np.searchsorted(rows, [self.start, self.end]))

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[EmbeddingsFile, pa.Table]]:
        """The table of these sorted rows, file by file. Files that hold none are not read."""
        for start, file in self.numbered():
            low, high = np.searchsorted(rows, [start, start + file.rows])
            if high > low:
                yield file, file.read(columns).take(rows[low:high] - start)

    def slices(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """All rows in order, a few thousand at a time."""
        for file in self.files:
            table = file.read(columns)
            for start in range(0, file.rows, SLICE_ROWS):
                yield table.slice(start, SLICE_ROWS)


def batches_of(run: Run, roles: Sequence[str]) -> list[Batch]:
    """Batches in the order of `TIERS`, so that the pool's row numbers depend on no other role."""
    batches: list[Batch] = []
    start = 0
    for tier, role in enumerate(TIERS):
        if role not in roles:
            continue
        own_files = whole_pool(run) if role == "pool" else embeddings_files(run, role)
        first = 0  # the file that opens the batch
        rows = 0
        for index, file in enumerate(own_files, 1):
            rows += file.rows
            if rows >= BATCH_ROWS or index - first == BATCH_FILES or index == len(own_files):
                batches.append(Batch(len(batches), tier, start, start + rows, tuple(own_files[first:index])))
                start += rows
                first = index
                rows = 0
    return batches


def batch_numbers(batches: Sequence[Batch], rows: np.ndarray) -> np.ndarray:
    """The number of the batch that holds each row."""
    return np.searchsorted([batch.end for batch in batches], rows, side="right")


def has_pixels(batch: Batch) -> bool:
    """Whether all its rows were embedded from images. Rows that came as stored embeddings have no signature."""
    return all(file.read(["width"])["width"].null_count == 0 for file in batch.files)


def image_columns(pixels: bool) -> list[str]:
    """The columns by which images are compared: their pixel signatures, or else their embeddings."""
    return PIXEL_COLUMNS if pixels else ["embedding"]


def fingerprints_of(table: pa.Table, images: np.ndarray) -> np.ndarray:
    """(N,) uint64, equal for exact copies. Two crops of one file share a digest, so the signature counts too."""
    digests = table["digest"].to_pylist() if "digest" in table.column_names else [""] * len(table)
    data = np.ascontiguousarray(images["data"])
    hashes = (hashlib.sha256(row.tobytes() + d.encode()).digest()[:8] for row, d in zip(data, digests, strict=True))
    return np.frombuffer(b"".join(hashes), np.uint64)


def quality_of(table: pa.Table) -> np.ndarray:
    """(N,) int64: higher for more pixels and then for more bytes, which is less compression."""
    width, height, size = (table[name].to_numpy().astype(np.int64) for name in ("width", "height", "size"))
    return np.minimum(width * height, 2**31 - 1) << 32 | np.minimum(size, 2**32 - 1)
