"""Find the pool images that help a small, lopsided image set most."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import CurateError, InputError

if TYPE_CHECKING:
    from .api import RunFolder
    from .pipeline import run
    from .selection.api import Selection, select

# huggingface_hub reads this once, when timm or an hf:// input first imports it.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# ONNX Runtime's official builds report to Microsoft unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["CurateError", "InputError", "RunFolder", "Selection", "run", "select"]

_HOMES = {"RunFolder": ".api", "run": ".pipeline", "select": ".selection.api", "Selection": ".selection.api"}


def __getattr__(name: str) -> Any:
    """Importing the package loads nothing heavy."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
