"""Nearest neighbours by inner product: the one search that everything else uses."""

import numpy as np

QUERY_ROWS = 1024
BASE_ROWS = 8192


def unit(x: np.ndarray) -> np.ndarray:
    """Rows scaled to length one, as float32. A row of zeros stays as it is."""
    x = np.asarray(x, np.float32)
    return x / np.sqrt(np.einsum("nd,nd->n", x, x)).clip(1e-12)[:, None]


def snap(x: np.ndarray) -> np.ndarray:
    """Unit rows rounded to multiples of 2**-11, which moves a cosine by about 0.0002.

    Every partial sum in the product of two such rows is a multiple of 2**-22 below 4, so float32 holds it exactly.
    The product is then the same whatever the block size, thread count or processor.
    """
    snapped = np.multiply(x, 2048, dtype=np.float32)
    np.rint(snapped, out=snapped)
    snapped /= 2048
    return snapped


def products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b.T` in float32, through torch, whose matrix product is the faster one on most processors."""
    import torch

    left, right = (torch.from_numpy(np.require(x, np.float32, ["C", "W"])) for x in (a, b))
    return (left @ right.T).numpy()


def nearest(queries: np.ndarray, base: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The `k` rows of `base` (B, D) with the largest product with each of `queries` (Q, D).

    Returns the products and the rows, each (Q, min(k, B)), best first. Ties go to the lower row.
    """
    k = min(k, len(base))
    similarity, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    for start in range(0, len(queries) if k else 0, QUERY_ROWS):
        part = slice(start, start + QUERY_ROWS)
        values, found = _largest(products(queries[part], base[:BASE_ROWS]), k)
        for offset in range(BASE_ROWS, len(base), BASE_ROWS):
            more, columns = _largest(products(queries[part], base[offset : offset + BASE_ROWS]), k)
            values, found = _best_first(np.hstack([values, more]), np.hstack([found, columns + offset]), k)
        similarity[part], rows[part] = values, found
    return similarity, rows


def _best_first(values: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((rows, -values))[:, :k]
    return np.take_along_axis(values, order, 1), np.take_along_axis(rows, order, 1)


def _largest(table: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The `k` largest values in each row and their columns."""
    import torch

    if k == 1:
        columns = table.argmax(1)[:, None]
    elif k >= table.shape[1]:
        columns = np.broadcast_to(np.arange(table.shape[1]), table.shape)
    else:
        values, columns = (x.numpy() for x in torch.from_numpy(table).topk(k + 1))
        tied = np.flatnonzero(values[:, k] == values[:, k - 1])  # topk cuts through a tie anywhere
        columns[tied] = np.argsort(-table[tied], axis=1, kind="stable")[:, : k + 1]
    return _best_first(np.take_along_axis(table, columns, 1), columns, k)
