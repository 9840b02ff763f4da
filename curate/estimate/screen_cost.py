"""What the screen would cost a run, and how much of the pool it would leave for the main encoder."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..runfolder.embeddings import FEATURE_COLUMNS, SCREEN, SCREEN_SEED, files_of, ids_of, read_all, read_rows
from ..runfolder.record import Run
from ..scoring.screen import Sample, even_count, learn_screen, near_count
from ..settings.load import changed
from ..stages.common.features import block_widths
from ..stages.embed.passes import embedded_units
from ..stages.embed.plan import plan_embed
from ..stages.embed.screen.small_encoder import LARGE_POOL, is_costly, plan_screen
from ..stages.embed.screen.step import under_both
from ..stages.embed.screen_request import least_passing, screen_request
from .trial import Trial, bytes_in, timed

COLUMNS = ["id", *FEATURE_COLUMNS]


class ScreenCost(NamedTuple):
    seconds: float
    """Of the small encoder, for one image, as are the `bytes`."""
    bytes: float
    embedded: float
    """The share of the pool that the main encoder would see. 1 if the screen would stand down."""


def screen_cost(trial: Trial, real: Run, seed: int, pool: int) -> ScreenCost | None:
    """For a `real` run with so many images, once the trial is embedded. None if that run would try no screen."""
    run = trial.run
    if not (trial.encoding and screen_request(real)):
        return None
    if real.settings.embed.screen == "auto" and not (pool >= LARGE_POOL and is_costly(trial.encoding, trial.workers)):
        return None
    with run.trying(changed(run.settings, {"embed.screen": True, "select.strategy": "fill"})):
        plan = plan_screen(run, trial.workers, plan_embed(run, trial.workers))
    if plan is None:
        return None
    seconds = timed(lambda: list(embedded_units(run, trial.workers, plan)))

    _, seed_rows = under_both(_small_rows(run, SCREEN_SEED), read_all(run, "seed", COLUMNS))
    ids, rows = under_both(_small_rows(run, SCREEN), read_all(run, "pool", COLUMNS))
    sample = Sample(rows, ids_of(ids), is_even=np.ones(len(ids), bool), is_near=np.zeros(len(ids), bool))
    screen = learn_screen(seed_rows, sample, pool, block_widths(run), least_passing(real))
    sampled = min(1, (even_count(pool) + seed * near_count(pool, seed)) / pool)
    embedded = screen.embedded_share(sampled) if screen else 1
    stored = sum(map(bytes_in, files_of(run, SCREEN).values()))
    return ScreenCost(seconds / (trial.count("seed") + len(ids)), stored / len(ids), embedded)


def _small_rows(run: Run, role: str) -> pa.Table:
    tables = (read_rows(file, COLUMNS) for file in files_of(run, role).values())
    return pa.concat_tables(table for table in tables if len(table))
