"""On a cluster's worker: the tasks of `Workers.stream` join one stream, so that the worker overlaps their items."""

import pickle
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import cloudpickle

NEXT_ITEM_SECONDS = 0.5
"""How long a stream waits for the task that the client sends in place of a finished one."""


def depth(threads: int) -> int:
    """The unfinished tasks that keep a worker's stream going: two for each core, and some on their way."""
    return 2 * threads + 2


@dataclass
class Entry:
    """One task. Those that have the same `stream` may be overlapped."""

    stream: object
    turn: Callable[[], AbstractContextManager[Callable]]
    """Waits until the worker is free, sets it up, and gives the function."""
    depth: int
    item: Any
    following: int
    """About how many more items this worker will get."""
    is_cancelled: Callable[[], bool]
    result: Future[bytes] = field(default_factory=Future)


def join(entry: Entry) -> bytes:
    """The pickled result for one item."""
    with _starting:
        _arrivals().put(entry)
    return entry.result.result()


_starting = threading.Lock()


@cache
def _arrivals() -> queue.SimpleQueue[Entry]:
    arrivals: queue.SimpleQueue[Entry] = queue.SimpleQueue()
    threading.Thread(target=_serve, args=(arrivals,), name="stream", daemon=True).start()
    return arrivals


def _serve(arrivals: queue.SimpleQueue[Entry]) -> None:
    while True:
        items = _Items(arrivals)
        try:
            with items.last.turn() as function:
                for result in function(items):
                    pickled = cloudpickle.dumps(result)
                    items.taken.popleft().result.set_result(pickled)
        except BaseException as error:
            for entry in items.taken:
                entry.result.set_exception(error)


class _Items(Iterator):
    """The items of one stream. It ends when none is waiting, since its results may be held up until then."""

    def __init__(self, arrivals: queue.SimpleQueue[Entry]) -> None:
        self.arrivals = arrivals
        self.last = arrivals.get()
        self.taken = deque([self.last])
        self.items = self._items()

    def __next__(self) -> Any:
        return next(self.items)

    def __length_hint__(self) -> int:
        return self.last.following

    def _items(self) -> Iterator[Any]:
        yield self.last.item
        while True:
            is_due = self.last.following > self.last.depth > len(self.taken)
            try:
                entry = self.arrivals.get(timeout=NEXT_ITEM_SECONDS if is_due else 0)
            except queue.Empty:
                return
            if entry.is_cancelled():  # its command has ended
                entry.result.set_result(pickle.dumps(None))
            elif entry.stream != self.last.stream:
                self.arrivals.put(entry)
                return
            else:
                self.last = entry
                self.taken.append(entry)
                yield entry.item
