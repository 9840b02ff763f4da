"""What a cluster's worker does around each task: prove that it sees the run, take its share of the machine, work."""

import ctypes
import itertools
import os
import pickle
import platform
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import cloudpickle
import filelock
import psutil
import threadpoolctl

from .. import storage
from ..errors import CurateError, InputError
from ..hashing import key_of
from ..models.gpu_errors import explaining_gpu_errors
from ..scoring.neighbours.search import allow_gpu
from ..storage.cache import Address
from ..storage.cache import join as join_cache
from ..storage.retry import Outage
from . import R, T
from .dask_stream import Entry, depth, join

_one_task_at_a_time = threading.Lock()
_thread = threading.local()


@dataclass(frozen=True)
class Admission:
    """What one command asks of every worker."""

    root: str
    probe: str
    """A file that the command has just written in the run folder."""
    inputs: tuple[str, ...]
    """The input locations that the command itself can see."""
    wants_gpu: bool
    downloads: Address


def perform(admission: bytes, function: bytes, item: bytes, streamed: bool) -> bytes:
    """The pickled result of one task. A `streamed` item comes with the number of those that will follow it."""
    from dask.system import CPU_COUNT
    from distributed import get_worker, secede

    worker = get_worker()
    turn = partial(_turn, worker.address, min(worker.state.nthreads, CPU_COUNT), admission, function)
    if not streamed:
        with turn() as call:
            return cloudpickle.dumps(call(pickle.loads(item)))
    task = worker.state.tasks[worker.get_current_task()]
    secede()  # so that Dask starts the worker's other tasks while this one waits
    value, following = pickle.loads(item)
    room = depth(worker.state.nthreads)
    return join(Entry((admission, function), turn, room, value, following, lambda: task.state == "cancelled"))


@contextmanager
def _turn(worker: str, cores: int, admission: bytes, function: bytes) -> Iterator[Callable]:
    """One call at a time on all the worker's cores, exactly as without a cluster, however many threads Dask has."""
    with _one_task_at_a_time:
        _admit(worker, admission)
        _use_cores(cores)
        with explaining_gpu_errors(f" on the worker {worker}"):
            yield _function(function)


def one_item(function: Callable[[Iterable[T]], Iterator[R]], item: T) -> R:
    """Apply a function over a stream of items to a single item."""
    (result,) = function([item])
    return result


@lru_cache(maxsize=2)
def _function(pickled: bytes) -> Callable:
    return pickle.loads(pickled)


@lru_cache(maxsize=16)
def _admit(worker: str, pickled: bytes) -> None:
    """Check, once a command, that this worker can read the inputs and write the run folder. Then set it up."""
    admission: Admission = pickle.loads(pickled)
    needs = "Every worker needs the same files at the same paths, or the same endpoint and keys for a store."
    what = f"see the run folder {admission.root}"
    try:
        storage.read_bytes(admission.probe)
        what = f"write to the run folder {admission.root}"
        answer = f"{admission.probe}-{uuid.uuid4().hex}"
        storage.write_bytes(answer, b"")
        storage.remove(answer)
        for location in admission.inputs:
            what = f"see the input {location}"
            if not storage.exists(location):
                raise FileNotFoundError
    except Outage:
        raise
    except (OSError, CurateError) as error:
        if isinstance(error, FileNotFoundError):
            cause = "it is not there"
        else:
            cause = str(getattr(error, "strerror", None) or error)
        raise InputError(f"The worker {worker} cannot {what}: {cause.rstrip('.')}. {needs}") from None
    join_cache(admission.downloads)
    _keep_freed_memory()
    allow_gpu(admission.wants_gpu)
    if admission.wants_gpu:
        take_one_gpu()


def _keep_freed_memory() -> None:
    """Dask has glibc hand every freed tensor back to the system, which can nearly double an encoder's time."""
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        # The numbers of mallopt's parameters, from malloc.h.
        trim_threshold = -1
        mmap_threshold = -3
        # The values are the most that glibc would raise them to by itself.
        ctypes.CDLL(None).mallopt(trim_threshold, 64 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def _use_cores(cores: int) -> None:
    """Let this thread compute on `cores` cores, where Dask has set one. OpenMP keeps a count for each thread."""
    import torch

    if getattr(_thread, "cores", None) != cores:
        _thread.cores = cores
        torch.set_num_threads(cores)
        threadpoolctl.threadpool_limits(cores)


@cache
def take_one_gpu() -> filelock.BaseFileLock | None:
    """Hide all GPUs but one. The processes on a machine take the lowest free number, and keep it while they live."""
    import torch

    count = torch.cuda.device_count()  # which does not start CUDA
    if count < 2 or torch.cuda.is_initialized():
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(count)))
    for number in itertools.count():
        path = os.path.join(tempfile.gettempdir(), f"curate-gpu-{key_of(psutil.Process().username(), names)}-{number}")
        lock = filelock.FileLock(path, blocking=False, thread_local=False)
        with suppress(filelock.Timeout):
            lock.acquire()
            break
    os.environ["CUDA_VISIBLE_DEVICES"] = names[number % count].strip()
    return lock
