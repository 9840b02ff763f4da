"""Mapping a plain function over work units."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

BUNDLE_ROWS = 131_072
BUNDLES_PER_WORKER = 4
LOOK_AHEAD = 256
"""Items that a stream counts ahead, for each worker."""


class Backlog(Iterator[T]):
    """An iterator that `operator.length_hint` can ask how many items are left. It then draws up to `most` ahead."""

    def __init__(self, items: Iterable[T], most: int) -> None:
        self.items = iter(items)
        self.most = most
        self.ahead: deque[T] = deque()

    def __next__(self) -> T:
        return self.ahead.popleft() if self.ahead else next(self.items)

    def __length_hint__(self) -> int:
        self.ahead.extend(islice(self.items, self.most - len(self.ahead)))
        return len(self.ahead)


class Workers:
    """Does the work in this process. A cluster stands in for it with the same interface."""

    count = 1

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """The results, lazily and in the order of `items`.

        `function` is a module-level function or a `functools.partial` of one. Its arguments and results are
        small: large ones go through the run folder. It may be run twice for one item.
        """
        return map(function, items)

    def stream(self, function: Callable[[Iterable[T]], Iterator[R]], items: Iterable[T]) -> Iterator[R]:
        """`map`, for a function that gives a result for each of many items and so can overlap its work on them.

        `operator.length_hint` tells the function about how many more items it will get.
        """
        return function(Backlog(items, LOOK_AHEAD))

    def on_each(self, function: Callable[[T], R], item: T) -> list[R]:
        """The result of one call on every worker that there is now."""
        return list(self.map(function, [item]))

    def bundles(self, items: Sequence[T], rows: Sequence[int]) -> list[list[T]]:
        """Group consecutive `items`, which hold so many `rows` each, into one task's worth.

        A bundle is large enough to outweigh a task's overhead, and small enough that every worker gets several.
        """
        most = min(BUNDLE_ROWS, math.ceil(sum(rows) / (BUNDLES_PER_WORKER * self.count)))
        bundles: list[list[T]] = []
        held = math.inf  # so that the first item starts a bundle
        for item, count in zip(items, rows, strict=True):
            if held + count > most:
                bundles.append([])
                held = 0
            bundles[-1].append(item)
            held += count
        return bundles
