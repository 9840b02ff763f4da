"""Workers on a Dask cluster: one that is joined, or a local one. No other module imports Dask."""

import asyncio
import json
import logging
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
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

import cloudpickle
import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, Security
from distributed.comm import CommClosedError

from .. import storage
from ..errors import CurateError, InputError
from ..progress import log
from . import R, T, Workers
from .dask_worker import Admission, one_item

QUEUED = 2
"""Unfinished tasks for each worker: one to work on, and one to go on with at once."""
WINDOW = 16
"""Tasks for each worker from the oldest result that is awaited to the newest, so that a slow one stalls nobody."""
ROLL_CALL_SECONDS = 1.0

_HOST_CONFIG: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}
_TLS_FIELDS = ("tls_ca_file", "tls_client_key", "tls_client_cert")


@contextmanager
def cluster(admission: Admission, count: int | None, scheduler: str | None) -> Iterator[Workers]:
    """`count` new local workers, or those of `scheduler`. One that is unfit for the run is refused before any work."""
    if count and count > (most := max(16, 2 * CPU_COUNT)):
        raise InputError(f"--workers {count} is too many for {CPU_COUNT} cores. Give at most {most}, or a --scheduler.")
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        address, security = stack.enter_context(_local(count)) if count else (str(scheduler), None)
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
        """One that failed to connect is closed now. Closed by the garbage collector, it can deadlock the next."""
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
        self.places: dict[object, str] = {}
        """Each unfinished task's worker at the last roll call, for Dask moves some."""
        self.called = -ROLL_CALL_SECONDS

    def check_all(self) -> None:
        """An empty task for each worker. One that joins later is checked by its first task."""
        with self._failures():
            self._roll_call()
            nothing = pickle.dumps(bool)
            item = pickle.dumps(None)
            self._gather([self._submit("check", nothing, item, address) for address in self.addresses])

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        name = getattr(getattr(function, "func", function), "__name__", "task").strip("_")
        pickled = map(cloudpickle.dumps, items)
        exhausted = False
        ahead: deque[Future] = deque()
        running: dict[Future, str | None] = {}
        news = threading.Event()
        with self._failures():
            # A task's result, unlike scattered data, is made again if the workers that hold it die.
            shared = self.client.submit(bytes, cloudpickle.dumps(function), key=f"function-{uuid.uuid4().hex}")
        while ahead or not exhausted:
            news.clear()
            with self._failures():
                self._roll_call()
            running = {task: self.places.get(task.key, at) for task, at in running.items() if not task.done()}
            load = Counter(running.values())
            while not exhausted and len(ahead) < WINDOW * self.count:
                address = min(self.addresses, key=load.__getitem__, default=None)
                if load[address] >= QUEUED:
                    break
                if (item := next(pickled, None)) is None:
                    exhausted = True
                    break
                with self._failures():
                    future = self._submit(name, shared, item, address)
                future.add_done_callback(lambda _: news.set())
                ahead.append(future)
                running[future] = address
                load[address] += 1
            if ready := list(islice(takewhile(Future.done, ahead), self.count)):
                for result in self._gather(ready):
                    ahead.popleft()
                    yield pickle.loads(result)
            elif ahead:
                news.wait(ROLL_CALL_SECONDS)

    def stream(self, function: Callable[[Iterable[T]], Iterator[R]], items: Iterable[T]) -> Iterator[R]:
        return self.map(partial(one_item, function), items)

    def _submit(self, name: str, function: Future | bytes, item: bytes, address: str | None) -> Future:
        """Left to itself, Dask would pile tasks on a worker with many threads that holds the function already."""
        place = {"workers": [address], "allow_other_workers": True} if address else {}
        return self.client.submit(self.task, self.admission, function, item, key=f"{name}-{uuid.uuid4().hex}", **place)

    def _gather(self, futures: list[Future]) -> list[bytes]:
        with self._failures():
            results = self.client.gather(futures)
        if refusal := next((result for result in results if isinstance(result, str)), None):
            raise InputError(f"{refusal}, and this command is {self.version}. Install that there, and restart it.")
        return results

    def _roll_call(self) -> None:
        if time.monotonic() - self.called < ROLL_CALL_SECONDS:
            return
        if self.client.status != "running":
            raise CommClosedError
        storage.check_write_guards(self.probe)
        had_some = bool(self.addresses) or self.called < 0
        tasks = self.client.processing()
        self.called = time.monotonic()
        self.addresses = sorted(tasks)
        self.places = {key: at for at, keys in tasks.items() for key in keys}
        self.count = max(len(self.addresses), 1)
        if had_some and not self.addresses:
            log.info("The cluster has no workers. Waiting for some to join.")

    @contextmanager
    def _failures(self) -> Iterator[None]:
        """Dask's own failures as one line. What a task raised passes as it is."""
        again = "The same command goes on from here."
        try:
            yield
        except KilledWorker as error:
            raise CurateError(
                f"Several workers in turn died on one task ({str(error.task).rpartition('-')[0]}), most likely for "
                f"want of memory. Give each more, or start fewer on a machine. {again}"
            ) from error
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or self.client.status != "running":
                raise CurateError(f"The connection to the Dask scheduler was lost. {again}") from error
            raise


def _task(version: str) -> Callable[[bytes, bytes, bytes], bytes | str]:
    """A nested function is pickled whole, so it runs even on a worker that has another curate, or none.

    It returns the pickled result, or as text what is wrong with the worker's version.
    """

    def task(admission: bytes, function: bytes, item: bytes) -> bytes | str:
        from dask.system import CPU_COUNT
        from distributed import get_worker

        worker = get_worker()
        if not hasattr(worker, "curate_version"):  # kept, since an upgrade on disk does not change what is loaded
            # Under Python 3.11, sampling the tasks' frames can deadlock the worker with its garbage collector.
            if profiler := worker.periodic_callbacks.get("profile"):
                worker.loop.add_callback(profiler.stop)
            with suppress(metadata.PackageNotFoundError):
                worker.curate_version = metadata.version("open-world-curate")  # type: ignore[attr-defined]
        if (found := getattr(worker, "curate_version", None)) != version:
            return f"The worker {worker.address} has {f'curate {found}' if found else 'no curate'}"
        from curate.workers.dask_worker import perform

        return perform(worker.address, min(worker.state.nthreads, CPU_COUNT), admission, function, item)

    return task


@contextmanager
def _quiet() -> Iterator[None]:
    """Whatever matters of Dask's logs and warnings reaches the user as an error of ours."""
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


@contextmanager
def _local(count: int) -> Iterator[tuple[str, Security]]:
    """A cluster in a process of its own, which ends with this one.

    Started here, it would import the user's script again in each worker, change this process's environment, and
    hear Ctrl-C first.
    """
    code = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import host; host({count})"
    with (
        tempfile.TemporaryFile() as said,
        subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=said,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            if not (line := process.stdout.readline()):
                said.seek(0)
                cause = said.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise CurateError(f"The local workers did not start: {cause}")
            address, *keys = json.loads(line)
            yield address, Security(require_encryption=True, **dict(zip(_TLS_FIELDS, keys, strict=True)))
        finally:
            with suppress(OSError):  # a line, and not only the pipe's end, which a forked child may hold open
                process.stdin.write(b"\n")
                process.stdin.close()


def host(count: int) -> None:
    """Run a local cluster until standard input ends or gives a line. Prints its address and the keys to it."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the workers' prints must not fill a pipe that nobody reads
    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = max(1, min(CPU_COUNT // count, int(asked) if asked.isdecimal() else CPU_COUNT))
    scratch = tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="curate-cluster-")
    # Loopback is open to every account on the machine, and whoever reaches a scheduler can run code on it.
    security = Security.temporary()

    async def start() -> None:
        try:
            started = await LocalCluster(
                n_workers=count,
                threads_per_worker=cores,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                security=security,
                memory_limit=0,  # Dask would pause a worker for good over memory that it cannot spill
                asynchronous=True,
            )
            keys = [getattr(security, field) for field in _TLS_FIELDS]
            print(json.dumps([started.scheduler_address, *keys]), file=report, flush=True)
            await asyncio.Event().wait()
        except Exception as error:
            print(repr(error), file=sys.stderr, flush=True)

    async def serve() -> None:
        tasks = [asyncio.create_task(job) for job in (start(), asyncio.to_thread(sys.stdin.readline))]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        # Nothing is awaited from here on, so no worker is started again. Their files are whole or absent.
        for worker in multiprocessing.active_children():
            worker.kill()
            worker.join()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    with dask.config.set(_HOST_CONFIG):
        asyncio.run(serve())
