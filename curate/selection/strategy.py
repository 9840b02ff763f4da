"""What a strategy is: a function from a request to picks, and what the stages and the report need to know of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import InputError
from ..scoring.fitted import Fitted
from ..scoring.neighbours.search import Search, nearest
from ..scoring.space import main_block
from .partitioned import Map
from .pool import Choice, Pool

Rule = Callable[[np.ndarray, np.ndarray, int], object]
"""A user's own strategy: from unit rows of the seed set (S, D) and the pool (N, D), and a budget, to pool rows."""

Projection = Callable[[np.ndarray], np.ndarray]
"""From embeddings (N, D) to unit rows (N, Z) of the space that the contrastive loss sees."""


@dataclass(frozen=True)
class Request:
    """All that a strategy is given."""

    pool: Pool
    seed: np.ndarray  # (S, D)
    owned: np.ndarray  # (O, F) the features of earlier picks
    fit: Callable[[], Fitted]
    budget: int
    rng_seed: int
    contrast: Callable[[], tuple[np.ndarray, Projection]]
    """For `colt`: each seed image's density, and the map into the space where it was measured."""
    stop_early: bool = True
    ecle_weight: float | None = None
    """The setting `select.hardness`: the weight of ECLE in `fill`. None means its default."""
    each: Map = map
    """Runs the jobs of a large budget, one for each partition of the candidates."""
    search: Search = nearest

    @property
    def fitted(self) -> Fitted:
        return self.fit()

    @property
    def owned_embeddings(self) -> np.ndarray:
        """(O, D)"""
        return main_block(self.owned, self.seed.shape[1])


@dataclass(frozen=True)
class Strategy:
    pick: Callable[[Request], Choice]
    why_picked: str | None = None
    why_passed_over: str | None = None
    """One line each, for the report. None if the fit's scores say why, as they do for `fill`."""
    ecle: Literal["bank", "pool"] | None = None
    """The form of ECLE that it asks the pool for.

    "bank" is for a shortlist, against a fixed bank of seed images; the strategy can do without it. "pool" is for
    every pool image, within random batches of the pool; the strategy cannot.
    """
    views: int = 0
    """Augmented views of a pool image for that ECLE, unless `score.views` is set."""
    uses_fit: bool = True
    """Whether it reads the fit or its scores. If not, `curate.select` makes them only for a caller who asks."""
    uses_contrast: bool = False
    """Whether it calls `Request.contrast`, which sends views of every seed image through the encoder."""
    stops_early: bool = False
    """Whether it heeds `Request.stop_early`."""
    scans_distances: Literal["to the seed set", "to the seed set and the picks"] | None = None
    """The exact search that it makes for every pool image, which `curate estimate` counts."""


def rule_name(rule: Rule | None) -> str | None:
    """The `module:function` under which a run records a user's own strategy."""
    return None if rule is None else f"{rule.__module__}:{getattr(rule, '__qualname__', type(rule).__name__)}"


def needs_ecle(name: str) -> InputError:
    """The refusal of a strategy whose `ecle` is "pool", where there are no images to compute it from."""
    return InputError(f"The strategy {name} ranks by ECLE, which needs images. Give images, or use the strategy fill.")
