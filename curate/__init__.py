"""Find the pool images that help a small, lopsided image set most."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import CurateError, InputError

if TYPE_CHECKING:
    from .selection.arrays import Selection, select
    from .stages.pipeline import run

__all__ = ["CurateError", "InputError", "Selection", "run", "select"]

_HOMES = {"run": ".stages.pipeline", "select": ".selection.arrays", "Selection": ".selection.arrays"}


def __getattr__(name: str) -> Any:
    """Importing the package loads nothing heavy."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
