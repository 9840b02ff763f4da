"""A screened pool with its screened-out images, for a random draw, which needs no scores."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ... import storage
from ...runfolder import paths
from ...runfolder.embeddings import ids_of
from ...runfolder.record import Run, StageState
from ...selection.caps import Without
from ...selection.pool import Columns, Keep, Measure, survivors, take
from ...selection.strategy import Request
from ...storage.arrays import read_arrays
from ..filter.screened_out import ScreenedUnit, screened_units
from .constraints import Constraints
from .pool import StoredPool


@dataclass
class _WholePool(StoredPool):
    """Only the ids and the caps' columns of its scans can be relied on."""

    screen_constraints: str | None = None
    """`constraints`, for the screen's files."""

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        scan_unit = partial(_scan_unit, self.run, self.screen_constraints, keep)
        screened_out = survivors(self.workers.map(scan_unit, screened_units(self.run)), keep)
        passed = super().scan(keep, measure)
        return survivors([screened_out, {name: passed[name] for name in screened_out}], keep)

    def features(self, images: Columns) -> np.ndarray:
        return self.features_in(self.files[0].read(["id"]).slice(0, 0))


def with_screened_out(request: Request, pool: StoredPool, constraints: Constraints) -> Request:
    """`request`, which is on `pool`, with the eligible images that did not pass the screen."""
    folder = constraints.apply(pool.workers, StageState(key="whole"), unscored=True)
    whole = _WholePool(pool.run, pool.workers, pool.constraints, screen_constraints=folder)
    return replace(request, pool=Without(whole, request.pool.closed) if isinstance(request.pool, Without) else whole)


def _scan_unit(run: Run, constraints: str | None, keep: Keep, unit: ScreenedUnit) -> Columns:
    ids, dropped = unit.screened_out(run)
    columns = {"id": ids_of(unit.whole.read(["id"]))}
    if constraints:
        columns |= read_arrays(storage.join(constraints, paths.constraints_name(unit.whole.name)))
    is_open = np.isin(columns["id"], ids[~dropped]) & columns.pop("allowed", True)
    return survivors([take(columns, is_open)], keep)
