"""From the locations that users give to work units, and from refs back to images.

`kinds.py` lists the kinds of input, and `base.py` says what a kind provides. This file only re-exports.
"""

from .fetching import fetch
from .units import find_units

__all__ = ["fetch", "find_units"]
