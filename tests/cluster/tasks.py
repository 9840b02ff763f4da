"""What tests have the workers do. As a script: the `curate` command, with embedding held at the gate in argv[1]."""

import os
import signal
import sys
import time
import uuid
from functools import partial
from operator import length_hint
from pathlib import Path

from tests.cluster.servers import wait_until


class Gate:
    """Holds up the embedding of the pool, so that a test acts at a known moment. Seed images pass."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    @property
    def embed_units(self):
        return partial(_embed_at_gate, self)

    def arrivals(self):
        """The process that came to the gate, for each time one did."""
        return [int(path.stem) for path in self.folder.glob("*.*")]

    def open(self):
        (self.folder / "open").touch()


def _embed_at_gate(gate, encoding, boxes, jobs):
    from curate.stages.embed.stream import embed_units

    def let_through(job):
        if "/pool/" in job.location:
            (gate.folder / f"{os.getpid()}.{uuid.uuid4().hex}").touch()
            wait_until((gate.folder / "open").exists)
        return job

    return embed_units(encoding, boxes, map(let_through, jobs))


def pause(seconds):
    time.sleep(seconds)
    return seconds


def span(_):
    import torch

    start = time.time()
    time.sleep(0.03)
    return os.getpid(), start, time.time(), torch.get_num_threads()


def overlapping(items):
    """Draws an item ahead, as embedding does. Gives each item, whether another was drawn by then, and the hint."""
    held = next(items)
    for item in items:
        yield held, True, length_hint(items)
        held = item
    yield held, False, length_hint(items)


def models_loaded(_):
    from curate.stages.common.encoder import _load

    time.sleep(0.03)
    return os.getpid(), _load.cache_info().misses


def fail(error, item):
    if item == 3:
        raise error
    return item


class Parcel:
    """Leaves a file in `folder` each time it is packed or unpacked."""

    def __init__(self, folder, unpacked=False):
        self.folder = folder
        if unpacked:
            (folder / f"unpacked-{uuid.uuid4().hex}").touch()

    def __reduce__(self):
        (self.folder / f"packed-{uuid.uuid4().hex}").touch()
        return Parcel, (self.folder, True)


def second(first, item):
    return item


if __name__ == "__main__":
    from curate_cli.main import main

    from curate.stages.embed import passes
    from tests.cluster import tasks

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it as ignored
    passes.embed_units = tasks.Gate(sys.argv.pop(1)).embed_units
    main()
