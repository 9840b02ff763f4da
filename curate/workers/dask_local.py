"""The cluster that `--workers N` starts on this machine."""

import asyncio
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster, Security

from ..errors import CurateError

_HOST_CONFIG: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}
_TLS_FIELDS = ("tls_ca_file", "tls_client_key", "tls_client_cert")


@contextmanager
def local_cluster(count: int) -> Iterator[tuple[str, Security]]:
    """A cluster in a process of its own, which ends with this one.

    Started here, it would import the user's script again in each worker, change this process's environment, and
    hear Ctrl-C first.
    """
    code = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import host; host({count})"
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            line = process.stdout.readline()
            if not line:
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise CurateError(f"The local workers did not start: {cause}")
            address, *keys = json.loads(line)
            yield address, Security(require_encryption=True, **dict(zip(_TLS_FIELDS, keys, strict=True)))
        finally:
            # Send a line to stop it. Closing the pipe may not, since a forked child can hold the pipe open.
            with suppress(OSError):
                process.stdin.write(b"\n")
                process.stdin.close()


def host(count: int) -> None:
    """Run a local cluster until standard input ends or gives a line. Prints its address and the keys to it."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the workers' prints must not fill a pipe that nobody reads
    asked = os.environ.get("OMP_NUM_THREADS", "")
    most_cores = int(asked) if asked.isdecimal() else CPU_COUNT
    cores = max(1, min(CPU_COUNT // count, most_cores))
    # All temporary files go to one folder, so that those of killed workers are deleted too.
    scratch = tempfile.mkdtemp(prefix="curate-cluster-")
    tempfile.tempdir = scratch
    os.environ["TMPDIR"] = scratch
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
