"""The small encoder, and the choice whether to run it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from ....data.samples import Sample, Unit
from ....data.sources.folder import FilesUnit
from ....errors import InputError
from ....hashing import key_of
from ....progress import log
from ....runfolder.boxes import Boxes
from ....runfolder.embeddings import SCREEN, SCREEN_SEED, files_of
from ....runfolder.record import Run
from ....scoring import edges
from ....scoring.neighbours.search import unit as unit_rows
from ....workers import Workers
from ...common.encoder import Encoding, loaded_on, other_encoding, parameter_count
from ...common.features import EDGES, SECOND_ENCODER, folded, widths_of
from ...common.model_use import recorded_weights
from ..image_steps import Blocks, DecodeImage, EncodeImages
from ..plan import EmbedPlan, by_file_name
from ..screen_request import screen_request
from ..steps import Steps
from ..stream import run_steps
from ..unit_file import Summary, UnitJob, read_summary

IMAGE_SIZE = 112
WIDTH = 320
"""Of the small encoder's embeddings as they are stored."""
LARGE_POOL = 10_000
COSTLY_PARAMETERS = 10_000_000
COSTLY_SIZE = 96
"""A main encoder with fewer parameters, or smaller images, costs too little more than the small one."""
PEEKED_UNITS = 4
PEEKED_IMAGES = 16
SCREEN_ROLES = (SCREEN, SCREEN_SEED)
SCREENED_IN_PARTS = "embed.screen"
"""An entry of `Run.resolved` from when a job array begins with a screen until the stage is finished."""


def plan_screen(run: Run, workers: Workers, plan: EmbedPlan) -> EmbedPlan | None:
    """The small encoder's work on the pool and the seed set. None if the main encoder is to see the whole pool."""
    main = plan.encoding
    if main is None or not screen_request(run) or any(u.stored for us in plan.units.values() for u in us.values()):
        return None
    if run.settings.embed.screen == "auto" and not _would_pay(run, workers, plan, main):
        return None
    model = main.others[0].settings.model if main.others else SECOND_ENCODER
    small = other_encoding(run, model, min(IMAGE_SIZE, main.settings.image_size), main.precision)
    key = key_of(small.key, SCREEN)
    small = replace(small, key=key, features=(EDGES,), weights=recorded_weights(run, key))
    try:
        small = loaded_on(run, workers, small, "embed", plan.reused_runs)
    except InputError as error:
        log.warning(f"The whole pool is embedded, without a screen. {str(error).partition(' To work without')[0]}")
        return None
    listing = {SCREEN_SEED: list(plan.units["seed"].values()), SCREEN: list(plan.units["pool"].values())}
    units = by_file_name(listing, (small.key,), [run, *plan.reused_runs], workers, SCREEN_ROLES)
    return replace(plan, units=units, encoding=small, roles=SCREEN_ROLES)


def screen_units(encoding: Encoding | None, boxes: Boxes | None, jobs: Iterable[UnitJob]) -> Iterator[Summary]:
    """`embed_units` for the small encoder."""
    assert encoding is not None
    return run_steps(Steps(encoding.key, DecodeImage(encoding, boxes), (_EncodeNarrowly(encoding),)), jobs)


class _EncodeNarrowly(EncodeImages):
    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, Blocks]:
        embeddings, blocks = super().forward(inputs)
        return folded(embeddings, WIDTH), blocks


def _would_pay(run: Run, workers: Workers, plan: EmbedPlan, main: Encoding) -> bool:
    """For `auto`: whether the main encoder is costly, and has most of a large pool still before it."""
    if not is_costly(main, workers):
        return False
    pool = estimated_count(list(plan.units["pool"].values()))
    # What parts of a job array have embedded whole must not change the picks.
    runs = plan.reused_runs if SCREENED_IN_PARTS in run.resolved else [run, *plan.reused_runs]
    return pool >= LARGE_POOL and 2 * _embedded_whole(runs, workers, main) <= pool


def is_costly(main: Encoding, workers: Workers) -> bool:
    """Beside the run's second encoder. A run without one may have no way to download one."""
    if not main.others or main.settings.image_size < COSTLY_SIZE:
        return False
    (parameters,) = workers.map(parameter_count, [main])
    return parameters >= COSTLY_PARAMETERS


def stand_in_features(main: Encoding, rows: np.ndarray, width: int) -> np.ndarray:
    """Nearly the screen's features, from `features_of` rows by the main encoder, whose embeddings have this `width`.

    They hold the same model's output, at the main image size. `main.others` must not be empty.
    """
    _, *others = np.split(rows, np.cumsum(widths_of(width, main.features))[:-1], axis=1)
    blocks = dict(zip(main.features, others, strict=True))
    no_edges = np.zeros((len(rows), edges.WIDTH), np.float32)
    return unit_rows(np.hstack([blocks[main.others[0].settings.model], blocks.get(EDGES, no_edges)]))


def estimated_count(units: Sequence[Unit]) -> float:
    """The number of images: exact for loose files, and from the sizes of a few images for containers."""
    loose = sum(len(unit.files) for unit in units if isinstance(unit, FilesUnit))
    packed = [unit for unit in units if not isinstance(unit, FilesUnit) and unit.size]
    count = min(PEEKED_UNITS, len(packed) // PEEKED_UNITS + 1)
    peeked = packed[:: len(packed) // count or 1][:count]
    samples = [item for unit in peeked for item in islice(unit.read(), PEEKED_IMAGES) if isinstance(item, Sample)]
    size = sum(len(data) for sample in samples for data in (sample.image, *sample.fields.values()))
    return loose + sum(unit.size for unit in packed) * len(samples) / max(size, 1)


def _embedded_whole(runs: Sequence[Run], workers: Workers, main: Encoding) -> int:
    """The pool images that these runs have in files of whole units, which is what a run without a screen writes."""
    files = {name: file for run in runs for name, file in files_of(run, "pool").items() if "-" not in name}
    summaries = workers.map(read_summary, files.values())
    return sum(summary.rows for summary in summaries if summary and summary.encoder == main.key)
