"""Requests that are made before their answers are needed, so that a store's delays overlap."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

REQUESTS = 64
"""How many requests a process makes ahead at once."""
AHEAD_BYTES = 32 << 20
"""The most that one reader asks for ahead. A single file that is larger is read alone."""


class Request(Generic[R]):
    """A call that waits for a thread."""

    def __init__(self, function: Callable[..., R], *arguments: object) -> None:
        self.call = partial(function, *arguments)
        self.future: Future[R] = Future()

    def result(self) -> R:
        """If no thread has begun the call, the caller makes it. So a request that waits for others cannot deadlock."""
        if self.future.cancel():
            self.future = Future()
            self.future.set_result(self.call())
        return self.future.result()

    def cancel(self) -> None:
        self.future.cancel()


class Threads:
    """Threads that start when needed. Python would wait at exit for a `ThreadPoolExecutor`, and so for any outage."""

    def __init__(self, count: int) -> None:
        self._waiting: SimpleQueue[tuple[Future, Callable]] = SimpleQueue()
        self._unstarted = threading.Semaphore(count)

    def ask(self, function: Callable[..., R], *arguments: object) -> Request[R]:
        request = Request(function, *arguments)
        self._waiting.put((request.future, request.call))
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        return request

    def _work(self) -> None:
        while True:
            _settle(*self._waiting.get())


def _settle(future: Future, call: Callable) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


ask = Threads(REQUESTS).ask


def map_ahead(function: Callable[[T], R], items: Iterable[T], size: Callable[[T], int] = lambda _: 0) -> Iterator[R]:
    """`map`, with calls made ahead while the items' sizes in bytes add up to at most `AHEAD_BYTES`."""
    pending: deque[tuple[Request[R], int]] = deque()
    held = 0
    try:
        for item in items:
            more = size(item)
            while pending and (held + more > AHEAD_BYTES or len(pending) == REQUESTS):
                request, less = pending.popleft()
                held -= less
                yield request.result()
            pending.append((ask(function, item), more))
            held += more
        while pending:
            yield pending.popleft()[0].result()
    finally:
        for request, _ in pending:
            request.cancel()
