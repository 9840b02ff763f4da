"""Mapping a plain function over work units."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """Does the work in this process. A cluster stands in for it with the same interface."""

    count = 1

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """The results, lazily and in the order of `items`.

        `function` is a module-level function or a `functools.partial` of one. Its arguments and results are
        small: large ones go through the run folder. It may be run twice for one item.
        """
        return map(function, items)
