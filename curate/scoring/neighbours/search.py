"""Nearest neighbours by inner product: the one search that everything else uses."""

import importlib.util
import sys
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

BASE_ROWS = 8192
"""Rows of the base in one matrix product."""
TABLE_SIZE = 1 << 21
"""Products held at once."""
GPU_PAIRS = 1 << 26
"""Smaller searches are not worth the copy to a GPU, nor the import of FAISS."""
GPU_MAX_K = 2048

_may_use_gpu = True


class IvfIndex(NamedTuple):
    """An inverted-file (IVF) index: a query is compared only with the inverted list of its nearest centre."""

    centres: np.ndarray  # (K, D); none means an exact search
    starts: np.ndarray  # (K + 1,) where each centre's list begins in `rows`
    rows: np.ndarray  # the inverted lists of base rows, end to end


EXACT = IvfIndex(np.empty((0, 0), np.float32), np.zeros(1, np.int64), np.empty(0, np.int32))
"""The empty index, which asks for an exact search."""


class Search(Protocol):
    """`nearest`, or something that shares its work out and gives the same answers for quantised rows."""

    def __call__(
        self, queries: np.ndarray, base: np.ndarray, k: int, ivf: IvfIndex = EXACT, /
    ) -> tuple[np.ndarray, np.ndarray]: ...


def unit(x: np.ndarray, dtype: type[np.floating] = np.float32) -> np.ndarray:
    """Rows scaled to length one, computed in `dtype`. A row of zeros stays as it is."""
    x = np.asarray(x, dtype)
    return x / np.sqrt(np.einsum("nd,nd->n", x, x)).clip(1e-12)[:, None]


def quantise(x: np.ndarray) -> np.ndarray:
    """Unit rows rounded to multiples of 2**-11, which moves a cosine by about 0.0002.

    Every partial sum in the product of two such rows is a multiple of 2**-22 below 4, so float32 holds it exactly.
    The product is then the same whatever the block size, thread count or processor.
    """
    quantised = np.multiply(x, 2048, dtype=np.float32)
    np.rint(quantised, out=quantised)
    quantised /= 2048
    return quantised


def nearest(queries: np.ndarray, base: np.ndarray, k: int, ivf: IvfIndex = EXACT) -> tuple[np.ndarray, np.ndarray]:
    """The `k` rows of `base` (B, D) with the largest product with each of `queries` (Q, D).

    Returns the products and the rows, each (Q, min(k, B)), best first. Ties go to the lower row.
    With an `ivf` of the base the search is approximate; a query's answer still does not depend on the other queries.
    """
    k = min(k, len(base))
    similarity = np.empty((len(queries), k), np.float32)
    rows = np.empty((len(queries), k), np.int64)
    if not similarity.size:
        return similarity, rows
    if len(ivf.centres):
        for centre, members in groups(nearest(queries, ivf.centres, 1)[1][:, 0]):
            listed = ivf.rows[ivf.starts[centre] : ivf.starts[centre + 1]]
            if len(listed) < k:
                listed = np.arange(len(base))
            similarity[members], found = nearest(queries[members], base[listed], k)
            rows[members] = listed[found]
        return similarity, rows
    suits_gpu = len(queries) * len(base) >= GPU_PAIRS and k < min(len(base), GPU_MAX_K)
    if suits_gpu and _may_use_gpu and (gpu := _gpu()) is not None:
        return _on_gpu(gpu, queries, base, k)
    return _on_cpu(queries, base, k)


def allow_gpu(allowed: bool) -> None:
    """Say whether this process's searches may use a GPU from now on."""
    global _may_use_gpu
    _may_use_gpu = allowed


def groups(codes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each value in `codes` (N,) with the rows that hold it, both in rising order."""
    order = np.argsort(codes, kind="stable")
    values, starts = np.unique(codes[order], return_index=True)
    return list(zip(values.tolist(), np.split(order, starts)[1:], strict=True))


def _on_cpu(queries: np.ndarray, base: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    similarity = np.empty((len(queries), k), np.float32)
    rows = np.empty((len(queries), k), np.int64)
    height = TABLE_SIZE // min(len(base), BASE_ROWS)
    for start in range(0, len(queries), height):
        chunk = slice(start, start + height)
        values, found = _largest(queries[chunk] @ base[:BASE_ROWS].T, k)
        for offset in range(BASE_ROWS, len(base), BASE_ROWS):
            more, columns = _largest(queries[chunk] @ base[offset : offset + BASE_ROWS].T, k)
            values, found = _best_first(np.hstack([values, more]), np.hstack([found, columns + offset]), k)
        similarity[chunk] = values
        rows[chunk] = found
    return similarity, rows


@cache
def _gpu() -> Any:
    """FAISS's resources on the GPU, where there is one. On macOS, which has none, FAISS and torch crash together."""
    if sys.platform == "darwin" or importlib.util.find_spec("faiss") is None:
        return None
    import faiss

    return faiss.StandardGpuResources() if faiss.get_num_gpus() > 0 else None


def _on_gpu(resources: Any, queries: np.ndarray, base: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    queries = np.ascontiguousarray(queries, np.float32)
    base = np.ascontiguousarray(base, np.float32)
    values, found = faiss.knn_gpu(resources, queries, base, k + 1, metric=faiss.METRIC_INNER_PRODUCT)
    similarity, rows = _best_first(values, found, k)
    # Where the k-th place is tied, FAISS may return any of the tied rows. The CPU returns the lowest.
    tied = values[:, k] == values[:, k - 1]
    similarity[tied], rows[tied] = _on_cpu(queries[tied], base, k)
    return similarity, rows


def _best_first(values: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((rows, -values))[:, :k]
    return np.take_along_axis(values, order, 1), np.take_along_axis(rows, order, 1)


def _largest(table: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The `k` largest values in each row and their columns."""
    height, width = table.shape
    if k == 1:
        columns = table.argmax(1)[:, None]
        return np.take_along_axis(table, columns, 1), columns
    k = min(k, width)
    # To avoid sorting whole rows, take the maximum of each of `count` groups of columns. The k-th largest of those is
    # a floor that the k largest values reach and few others do, so only what reaches it is sorted.
    count = min(width, max(256, 8 * k))
    maxima = table[:, : width - width % count].reshape(height, -1, count).max(1)
    floor = np.partition(maxima, count - k, axis=1)[:, count - k]
    rows, columns = np.divmod(np.flatnonzero(~(table < floor[:, None])), width)
    values = table[rows, columns]
    order = np.lexsort((-values, rows))
    row_starts = np.searchsorted(rows, np.arange(height))
    best = order[row_starts[:, None] + np.arange(k)]
    return values[best], columns[best]
