"""Progress on standard error: a bar on a terminal, and otherwise a plain line every 15 seconds.

A clock of its own shows the innermost job, so a job that is slow to advance, or cannot count its work, is not silent.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tqdm import tqdm

log = logging.getLogger("curate")

LINE_SECONDS = 15.0
TICK_SECONDS = 0.25


@dataclass(eq=False)
class Job:
    """Something under way. Call it with each amount done."""

    what: str
    total: float | None
    unit: str | None
    """In the plural. None if the work is not counted."""
    done: float = 0
    ahead: float = 0
    """Done, but not reported yet: see `under_way`."""
    share: float = 0
    start: float = field(default_factory=time.monotonic)
    bar: tqdm | None = None

    def __call__(self, amount: float, share: float = 0) -> None:
        """Where the total is not known, `share` may say what part of the whole job this amount was."""
        self.done += amount
        self.ahead = max(0, self.ahead - amount)
        self.share += amount / self.total if self.total else share

    def line(self) -> str:
        seconds = time.monotonic() - self.start
        done = self.done + self.ahead
        parts = [f"{duration(seconds)} so far"]
        if self.unit and done:
            parts.insert(0, f"{done:,.0f}{f' of {self.total:,.0f}' if self.total else ''} {self.unit}")
        if 0 < self.share < 1:
            share = min(1, self.share * done / self.done) if self.done else self.share
            parts.append(f"about {duration(seconds * (1 - share) / share)} left")
        return f"{self.what}: {', '.join(parts)}"


_jobs: list[Job] = []
"""The outermost first."""
_lock = threading.RLock()
_idle = threading.Event()
"""Set when the last job ends, which stops the clock."""


@contextmanager
def progress(what: str, total: float | None = None, unit: str | None = "images") -> Iterator[Job]:
    """Show how far a job is. `what` says in a user's words what is being done, as in "Finding copies"."""
    global _idle
    job = Job(what, total, unit)
    if not log.isEnabledFor(logging.INFO):
        yield job
        return
    with _lock:
        if unit and sys.stderr.isatty():
            layout = "{desc} |{bar}|" if total else "{desc}"
            job.bar = tqdm(desc=what, total=1, bar_format=layout, leave=False, dynamic_ncols=True)
        if not _jobs:
            _idle = threading.Event()
            threading.Thread(target=_keep_telling, args=(_idle,), daemon=True).start()
        _jobs.append(job)
    try:
        yield job
    finally:
        with _lock:
            _jobs.remove(job)
            if job.bar is not None:
                job.bar.close()
            if not _jobs:
                _idle.set()


@contextmanager
def working(what: str) -> Iterator[None]:
    """Say now and then that uncounted work goes on, unless a job inside it has more to tell."""
    with progress(what, unit=None):
        yield


def under_way(amount: float) -> None:
    """Count a part of a large step at once, ahead of the step's own report. On a worker this does nothing."""
    with _lock:
        if _jobs:
            _jobs[-1].ahead += amount


def duration(seconds: float) -> str:
    for unit, length, least in (("days", 86_400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= least * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else "<1 s"


def _keep_telling(idle: threading.Event) -> None:
    told = time.monotonic()
    while not idle.wait(TICK_SECONDS):
        with _lock:
            if not _jobs:
                return
            job = _jobs[-1]
            now = time.monotonic()
            if job.bar is not None:
                job.bar.n = min(1, job.share)
                job.bar.set_description_str(job.line())
                told = now
            elif now - told >= LINE_SECONDS:
                log.info(job.line())
                told = now
