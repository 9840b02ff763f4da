"""Mapping a plain function over work units."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

BUNDLE_ROWS = 131_072
BUNDLES_PER_WORKER = 4


class Counted(Iterator[T]):
    """`count` items that are made one by one. `operator.length_hint` tells how many are left, as for a list."""

    def __init__(self, items: Iterable[T], count: int) -> None:
        self.items = iter(items)
        self.left = count

    def __next__(self) -> T:
        self.left -= 1
        return next(self.items)

    def __length_hint__(self) -> int:
        return max(0, self.left)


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

        Give a list or a `Counted`. `operator.length_hint` then tells the function about how many more it will get.
        """
        return function(iter(items))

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
