"""The pool as a strategy sees it: scanned in blocks, with only a bounded number of rows ever in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..scoring.fitted import Placed

Columns = dict[str, np.ndarray]
"""Values by name, one row an image. "id" (uint64) is always there."""
Measure = Callable[[np.ndarray], Columns]
"""From embeddings (N, D) to more columns."""
Keep = Callable[[Columns], np.ndarray]
"""From columns to the rows to keep.

It is applied to each block and then again to what the blocks kept, which must give what it would keep of the whole.
"""


class Scannable(Protocol):
    """Images with embeddings. `keep` and `measure` may be sent to other processes."""

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        """The scores and measures of the images that `keep` keeps, sorted by id."""

    def embeddings(self, images: Columns) -> np.ndarray:
        """Unit rows (N, D) for rows of a scan."""


class Pool(Scannable, Protocol):
    """The images that may be picked."""

    def features(self, images: Columns) -> np.ndarray:
        """Unit rows (N, F) that join the embedding and the other features that the fit sees.

        Where images hold several objects, this and `placed` give a row for each: see `objects.py`.
        """

    def placed(self, images: Columns) -> Placed:
        """Where rows of a scan stand among the fit's landmarks."""

    def ecle(self, images: Columns) -> np.ndarray | None:
        """ECLE (N,) for rows of a scan; None where it cannot be had or is turned off."""


@dataclass(frozen=True)
class Choice:
    picks: Columns
    """In rank order."""
    stop_reason: str | None = None


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def concatenate(blocks: list[Columns]) -> Columns:
    """The blocks' rows. A column that a block lacks is NaN there."""
    names = dict.fromkeys(name for block in blocks for name in block)
    return {
        name: np.concatenate([b[name] if name in b else np.full(len(b["id"]), np.nan, np.float32) for b in blocks])
        for name in names
    }


def survivors(blocks: Iterable[Columns], keep: Keep) -> Columns:
    """What `keep` keeps of one or more blocks, sorted by id. It needs memory for only a few times that many rows."""
    held: list[Columns] = []
    rows = 0
    limit = 1 << 16
    for block in blocks:
        held.append(block)
        rows += len(block["id"])
        if rows > limit:
            merged = concatenate(held)
            held = [take(merged, keep(merged))]
            rows = len(held[0]["id"])
            limit = max(limit, 2 * rows)
    merged = concatenate(held)
    merged = take(merged, keep(merged))
    return take(merged, np.argsort(merged["id"], kind="stable"))


def highest(values: np.ndarray, ids: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` highest values, best first. Ties go to the lower id."""
    return np.lexsort((ids, -values))[:count]


def top_of(column: str, count: int, columns: Columns) -> np.ndarray:
    """The rows of the `count` highest values in `column`. With those two arguments bound, it is a `Keep`."""
    return highest(columns[column], columns["id"], count)


def among(ids: np.ndarray, columns: Columns) -> np.ndarray:
    """The rows with one of these ids. With `ids` bound, it is a `Keep`."""
    return np.flatnonzero(np.isin(columns["id"], ids))


def everything(columns: Columns) -> np.ndarray:
    return np.arange(len(columns["id"]))
