"""Workers on a Dask cluster: one that is joined, or a local one. Only this folder imports Dask."""

import logging
import pickle
import threading
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import metadata
from itertools import islice, takewhile
from operator import length_hint
from typing import Any

import cloudpickle
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from .. import storage
from ..errors import CurateError, InputError
from ..progress import log
from ..secrets import refuse_secret_address
from . import R, T, Workers
from .dask_local import local_cluster
from .dask_stream import depth
from .dask_worker import Admission, one_item

QUEUED = 2
"""Unfinished tasks for each worker: one to work on, and one to go on with at once."""
WINDOW = 8
"""The most tasks, for each that a worker has room for, whose results are not yet handed on.

Others work ahead while one task is slow.
"""
LONG_STREAM = 8
"""With fewer items for each worker, sharing them out evenly saves more time than overlapping them."""
POLL_SECONDS = 1.0


@contextmanager
def cluster(admission: Admission, count: int | None, scheduler: str | None) -> Iterator[Workers]:
    """`count` new local workers, or those of `scheduler`. One that is unfit for the run is refused before any work."""
    refuse_secret_address(scheduler or "")
    most = max(16, 2 * CPU_COUNT)
    if count and count > most:
        raise InputError(f"--workers {count} is too many for {CPU_COUNT} cores. Give at most {most}, or a --scheduler.")
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        address, security = stack.enter_context(local_cluster(count)) if count else (str(scheduler), None)
        try:
            client = stack.enter_context(_Client(address, security=security, set_as_default=False))
        except (OSError, ValueError, TypeError, ImportError, RuntimeError) as error:
            cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
            raise InputError(
                f"Cannot join a Dask scheduler at {address} ({cause}). Give the address that `dask scheduler` prints."
            ) from error
        workers = ClusterWorkers(client, admission)
        workers.check_all()
        yield workers


class _Client(Client):
    def start(self, **options: object) -> None:
        """Close a client that failed to connect. Left to the garbage collector, it can deadlock the next one."""
        try:
            super().start(**options)
        except BaseException:
            self.close()
            raise


class ClusterWorkers(Workers):
    """Functions, items and results travel as bytes, so the scheduler needs neither curate nor torch."""

    def __init__(self, client: Client, admission: Admission) -> None:
        self.client = client
        self.probe = admission.probe
        self.admission = pickle.dumps(admission)
        self.version = metadata.version("open-world-curate")
        self.task = _task(self.version)
        self.addresses: list[str] = []
        self.threads: dict[str | None, int] = {}
        self.paused: set[str] = set()
        """Workers that Dask has stopped over their memory."""
        self.worker_of_task: dict[object, str] = {}
        """Each unfinished task's worker at the last poll. Dask may move a task from the worker that it was sent to."""
        self.polled_at = -POLL_SECONDS

    def check_all(self) -> None:
        """Send each worker an empty task, to check its version and access. A later one is checked by its first task."""
        with self._failures():
            self._poll_workers()
            nothing = pickle.dumps(bool)
            item = pickle.dumps(None)
            self._gather([self._submit("check", nothing, item, address) for address in self.addresses])

    def on_each(self, function: Callable[[T], R], item: T) -> list[R]:
        with self._failures():
            self._poll_workers()
            pickled = cloudpickle.dumps(function), cloudpickle.dumps(item)
            futures = [self._submit("each", *pickled, address) for address in self.addresses]
        return list(map(pickle.loads, self._gather(futures))) or super().on_each(function, item)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return self._map(function, items, streamed=False)

    def stream(self, function: Callable[[Iterable[T]], Iterator[R]], items: Iterable[T]) -> Iterator[R]:
        backlog = iter(items)
        if length_hint(backlog) < LONG_STREAM * self.count:
            return self.map(partial(one_item, function), backlog)
        return self._map(function, ((item, length_hint(backlog) // self.count) for item in backlog), streamed=True)

    def _map(self, function: Callable, items: Iterable[Any], *, streamed: bool) -> Iterator[Any]:
        """Give each item to the least busy worker, drawing items only as workers have room, and yield in order."""
        name = getattr(getattr(function, "func", function), "__name__", "task").strip("_")
        pickled = map(cloudpickle.dumps, items)
        exhausted = False
        pending: deque[Future] = deque()
        running: dict[Future, str | None] = {}
        task_finished = threading.Event()
        with self._failures():
            # A task's result, unlike scattered data, is made again if the workers that hold it die.
            function_future = self.client.submit(bytes, cloudpickle.dumps(function), key=f"function-{uuid.uuid4().hex}")
        while pending or not exhausted:
            task_finished.clear()
            with self._failures():
                self._poll_workers()
            running = {task: self.worker_of_task.get(task.key, at) for task, at in running.items() if not task.done()}
            load = Counter(running.values())
            room = {at: depth(threads) if streamed else QUEUED for at, threads in self.threads.items()}
            while not exhausted and len(pending) < WINDOW * sum(room.values()):
                address = min(room, key=lambda at: load[at] / room[at])
                if load[address] >= room[address]:
                    break
                item = next(pickled, None)
                if item is None:
                    exhausted = True
                    break
                with self._failures():
                    future = self._submit(name, function_future, item, address, streamed)
                future.add_done_callback(lambda _: task_finished.set())
                pending.append(future)
                running[future] = address
                load[address] += 1
            ready = list(islice(takewhile(Future.done, pending), self.count))
            if ready:
                for result in self._gather(ready):
                    pending.popleft()
                    yield pickle.loads(result)
            elif pending:
                task_finished.wait(POLL_SECONDS)

    def _submit(
        self, name: str, function: Future | bytes, item: bytes, address: str | None, streamed: bool = False
    ) -> Future:
        """Submit a task to one worker. Dask would pile tasks on a many-threaded worker that has the function."""
        place = {"workers": [address], "allow_other_workers": True} if address else {}
        key = f"{name}-{uuid.uuid4().hex}"
        return self.client.submit(self.task, self.admission, function, item, streamed, key=key, **place)

    def _gather(self, futures: list[Future]) -> list[bytes]:
        with self._failures():
            for future in futures:
                while not future.done():
                    with suppress(TimeoutError):
                        future.exception(POLL_SECONDS)
                    self._poll_workers()  # or a paused worker would hold this up without a word
            results = self.client.gather(futures)
        refusal = next((result for result in results if isinstance(result, str)), None)
        if refusal:
            raise InputError(f"{refusal}, and this command is {self.version}. Install that there, and restart it.")
        return results

    def _poll_workers(self) -> None:
        """Ask the scheduler which workers there are and what they run, at most once in `POLL_SECONDS`."""
        if time.monotonic() - self.polled_at < POLL_SECONDS:
            return
        if self.client.status != "running":
            raise CommClosedError
        storage.check_write_guards(self.probe)  # stops the command if it has lost the run folder's lock
        had_some = bool(self.addresses) or self.polled_at < 0  # the first poll counts too
        tasks = self.client.processing()
        about = self.client.sync(self.client.scheduler.identity)["workers"]
        self.polled_at = time.monotonic()
        paused = {at for at, worker in about.items() if worker["status"] == "paused"}
        self.addresses = sorted(set(about) - paused)
        self.threads = {at: about[at]["nthreads"] for at in self.addresses} or {None: 1}
        self.worker_of_task = {key: at for at, keys in tasks.items() for key in keys}
        self.count = max(len(self.addresses), 1)
        if had_some and not about:
            log.info("The cluster has no workers. Waiting for some to join.")
        for address in sorted(paused - self.paused):
            log.warning(
                f"Dask has paused the worker {address}, which is near its memory limit, and what it has begun waits. "
                "Start the workers with more memory, or with --memory-limit 0."
            )
        self.paused = paused

    @contextmanager
    def _failures(self) -> Iterator[None]:
        """Dask's own failures as one line. What a task raised passes as it is."""
        again = "The same command goes on from here."
        try:
            yield
        except KilledWorker as error:
            raise CurateError(
                f"Several workers in turn died on one task ({str(error.task).rpartition('-')[0]}), as when they "
                f"are pre-empted, or for want of memory. If the latter, give each more, or start fewer. {again}"
            ) from error
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or self.client.status != "running":
                raise CurateError(f"The connection to the Dask scheduler was lost. {again}") from error
            raise


def _task(version: str) -> Callable[[bytes, bytes, bytes, bool], bytes | str]:
    """The function that Dask runs for each task. It returns the pickled result, or text if the version is wrong.

    It is nested because a nested function is pickled whole, and so runs on a worker with another curate, or none.
    """

    def task(admission: bytes, function: bytes, item: bytes, streamed: bool) -> bytes | str:
        from distributed import get_worker

        worker = get_worker()
        if not hasattr(worker, "curate_version"):  # kept, since an upgrade on disk does not change what is loaded
            # Under Python 3.11, sampling the tasks' frames can deadlock the worker with its garbage collector.
            if profiler := worker.periodic_callbacks.get("profile"):
                worker.loop.add_callback(profiler.stop)
            with suppress(metadata.PackageNotFoundError):
                worker.curate_version = metadata.version("open-world-curate")  # type: ignore[attr-defined]
        found = getattr(worker, "curate_version", None)
        if found != version:
            installed = f"curate {found}" if found else "no curate"
            return f"The worker {worker.address} has {installed}"
        from curate.workers.dask_worker import perform

        return perform(admission, function, item, streamed)

    return task


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Dask's logs and warnings. Whatever matters in them reaches the user as one of curate's errors."""
    loggers = {each: each.level for each in map(logging.getLogger, ("distributed", "distributed.client"))}
    try:
        for each in loggers:
            each.setLevel(logging.CRITICAL + 1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="distributed")
            yield
    finally:
        for each, level in loggers.items():
            each.setLevel(level)
