"""Progress on standard error: a bar on a terminal, and otherwise a plain line now and then."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger("curate")

LINE_SECONDS = 15


@contextmanager
def progress(what: str, total: float | None, unit: str = "img") -> Iterator[Callable[[float], object]]:
    """Show the rate and time left of a job. Yields a function to call with each amount done."""
    if not log.isEnabledFor(logging.INFO):
        yield lambda amount: None
        return
    scale = unit == "B"
    if sys.stderr.isatty():
        with tqdm(desc=what, total=total, unit=unit, unit_scale=scale, leave=False, dynamic_ncols=True) as bar:
            yield bar.update
        return
    done = 0.0
    start = time.monotonic()
    shown = start

    def advance(amount: float) -> None:
        nonlocal done, shown
        done += amount
        if (now := time.monotonic()) - shown >= LINE_SECONDS:
            shown = now
            log.info(tqdm.format_meter(round(done), total, now - start, 0, what, unit=unit, unit_scale=scale))

    yield advance
