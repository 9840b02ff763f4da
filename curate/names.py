"""Names of strategies and of kinds of sample. The settings and `curate --help` need them without loading either."""

from typing import Literal, get_args

StrategyName = Literal["fill", "mak", "colt", "k-center", "nearest", "random"]
"""Each is the module of that name in `selection/strategies/`, with `_` for `-`."""

STRATEGY_NAMES: tuple[str, ...] = get_args(StrategyName)

SamplesName = Literal["images", "text", "clips"]
"""Each is the module of that name in `stages/media/`."""
