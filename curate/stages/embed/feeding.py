"""Whether work units are decoded on threads or by feeders (see `workers/feeders.py`). The files are the same."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import length_hint
from typing import Any

from ...data.samples import Sample
from ...workers.feeders import ask
from .steps import Pass, Row, Steps

LOCKED_SHARE = 0.3
"""Of reading and decoding, the part that threads cannot do at the same time."""
START_SECONDS = 1.0
"""What a feeder takes to start."""
LEAST_BYTES = 8 << 20
"""Less is decoded within seconds, and is not worth a trial."""


class FeederChoice:
    """Decides by the CPU time that the steps take on the first few samples that it is shown."""

    def __init__(self, steps: Steps, cores: int) -> None:
        self.steps = steps
        self.cores = cores
        self.samples: list[Sample] = []

    def pays(self, samples: list[Sample], unit_bytes: int, following: Iterator) -> bool:
        """Whether feeders save a tenth of the time, from a unit on that starts with these samples."""
        if self.cores == 1 or not samples:
            return False
        units = 1 + length_hint(following)
        if units == 1 or units * unit_bytes < LEAST_BYTES:
            return False
        self.samples = self.samples or samples
        scale = unit_bytes / max(1, sum(len(sample.image) for sample in self.samples))
        decoding = scale * self._decoding
        if units * decoding * LOCKED_SHARE < START_SECONDS:  # so small runs are spared the trial of the models
            return False
        models, padding = self._models
        work = decoding + scale * models
        on_threads = units * (work + (self.cores - 1) * LOCKED_SHARE * decoding) / self.cores
        # A feeder takes whole units, and leaves each one's last batch half empty.
        return START_SECONDS + math.ceil(units / self.cores) * (work + padding) < 0.9 * on_threads

    def _rows(self) -> list[Row]:
        return [row for sample in self.samples for row in self.steps.prepare(sample, {}) if isinstance(row, Row)]

    @cached_property
    def _decoding(self) -> float:
        return _seconds(self._rows)

    @cached_property
    def _models(self) -> tuple[float, float]:
        """Seconds for the samples' rows, and for half a batch of each pass."""
        rows = self._rows()
        seconds = padding = 0.0
        for model_pass in self.steps.passes:
            if rows := [row for row in rows if row.view is not None]:
                size = model_pass.batch_size()
                batch = _seconds(partial(model_pass.forward, model_pass.inputs((rows * size)[:size])))
                seconds += batch * len(rows) / size
                padding += batch / 2
        return seconds, padding


def _seconds(work: Callable[[], object]) -> float:
    """The second call's time on one core. The first loads and warms up whatever it needs."""
    from ...models.inference import on_every_core

    def twice(_: None) -> float:
        work()
        start = time.thread_time()
        work()
        return time.thread_time() - start

    (seconds,) = on_every_core(twice, [None])
    return seconds


@dataclass(frozen=True)
class AskedPass:
    """A pass in a feeder, which asks its owner to run the model. `number` is its place among the steps' passes."""

    local: Pass
    number: int

    def batch_size(self) -> int:
        return ask(self.number)

    def inputs(self, rows: list[Row]) -> Any:
        return self.local.inputs(rows)

    def forward(self, inputs: Any) -> Any:
        return ask(self.number, inputs)

    def store(self, rows: list[Row], outputs: Any) -> None:
        self.local.store(rows, outputs)


def answer(steps: Steps, number: int, *inputs: Any) -> Any:
    """The owner's answer to an `AskedPass`."""
    return steps.passes[number].forward(*inputs) if inputs else steps.passes[number].batch_size()
