"""Settings in the form in which they enter a stage's key, the hash that says whether its result is still current."""

from collections.abc import Collection
from typing import Any

from .encoder import EncoderSettings
from .selection import Embed, Export, Filter, General, Score, Select
from .table import Table
from .training import Compare, Evaluate, Retrain, Scorer

_TRAINING = "options epochs batch_size optimizer learning_rate weight_decay trained_share precision loaders"
_ALWAYS_HASHED: dict[type[Table], str] = {
    General: "random_seed device",
    EncoderSettings: "model weights pretrained image_size crop small_stem",
    Embed: "precision",
    Filter: "duplicates junk",
    Scorer: f"{_TRAINING} method reuse",
    Score: "ecle views temperature",
    Select: "budget strategy stop_early hardness where max_per",
    Export: "format shard_size with_seed",
    Retrain: f"{_TRAINING} method blend guard",
    Evaluate: "shots neighbours",
    Compare: "strategies repeats train",
}
"""The keys in users' run folders hold these settings even at their defaults. Never add to them."""


def hashed(table: Table, without: Collection[str] = ()) -> dict[str, Any]:
    """A table's values for `key_of`, less those named in `without`, which do not shape the result.

    A newer setting counts only when it differs from its default, so adding one puts no finished run out of date.
    """
    always = _ALWAYS_HASHED.get(type(table), "").split()
    changed = table.model_dump(exclude_defaults=True)
    return {
        name: value
        for name, value in table.model_dump().items()
        if name not in without and (name in always or name in changed)
    }
