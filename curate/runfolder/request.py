"""From what a user asks of a whole run to its inputs and settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .. import storage
from ..settings import Settings
from ..settings.load import changed, read_recipe
from .record import Inputs, Run

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]


def requested(recipe: str, overrides: Mapping[str, Any], **given: Locations | None) -> tuple[Inputs, Settings]:
    """`overrides` are settings by `table.key`, and `given` are locations as typed, by their field in `Inputs`."""
    values: dict[str, Any] = {}
    for name, typed in given.items():
        if typed is not None:
            takes_many = isinstance(Inputs.model_fields[name].default, list)
            values[name] = _locations(typed) if takes_many else storage.absolute(typed)  # type: ignore[arg-type]
    if test_set := values.get("eval_test"):  # no test image, and no copy of one, may be picked
        values["exclude"] = [*values.get("exclude", ()), test_set]
    inputs, inherited = _inherit(Inputs(**values))
    return inputs, changed(Settings(), inherited, read_recipe(recipe), overrides)


def _locations(typed: Locations) -> list[str]:
    listed = [typed] if isinstance(typed, str | os.PathLike) else typed
    return list(dict.fromkeys(map(storage.absolute, listed)))


def _inherit(inputs: Inputs) -> tuple[Inputs, dict[str, Any]]:
    """A run that follows or reuses another takes its encoder's settings, and its pools if none are given."""
    source = inputs.reuse or next(iter(inputs.after), None)
    if source is None:
        return inputs, {}
    other = Run.read(source)
    values = {f"encoder.{key}": value for key, value in other.settings.encoder.model_dump(exclude_unset=True).items()}
    precision = other.settings.embed.precision
    values["embed.precision"] = other.resolved.get("embed.precision", "auto") if precision == "auto" else precision
    return inputs.model_copy(update={"pools": inputs.pools or other.inputs.pools}), values
