"""The names of the strategies. The settings and `curate --help` need them without loading the strategies."""

from typing import Literal, get_args

StrategyName = Literal["fill", "mak", "colt", "k-center", "nearest", "random"]
"""Each is the module of that name in `selection/strategies/`, with `_` for `-`."""

STRATEGY_NAMES: tuple[str, ...] = get_args(StrategyName)
