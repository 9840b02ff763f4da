"""The strategies by name. Each is a module here that defines `STRATEGY`, and a name in `curate/names.py`."""

from importlib import import_module

from ...names import STRATEGY_NAMES
from ..strategy import Strategy

STRATEGIES: dict[str, Strategy] = {
    name: import_module(f".{name.replace('-', '_')}", __name__).STRATEGY for name in STRATEGY_NAMES
}
