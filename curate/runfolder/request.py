"""From what a user asks of a whole run to its inputs and settings."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import storage
from ..data.locations import root_of
from ..errors import InputError
from ..progress import log
from ..settings import Settings
from ..settings.load import changed, read_recipe
from . import paths
from .carried import CLEARABLE, carried_into, given_values, inputs_over, settings_over
from .record import Inputs, Run
from .settled import asked_of, asks_for_other_picks

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]
LABELLED_SETS = ("eval_train", "eval_test", "eval_labels")


def requested(recipe: str, overrides: Mapping[str, Any], **given: Locations | None) -> tuple[Inputs, Settings]:
    """`overrides` are settings by `table.key`, and `given` are locations as typed, by their field in `Inputs`."""
    values: dict[str, Any] = {}
    for name, typed in given.items():
        takes_many = isinstance(Inputs.model_fields[name].default, list)
        if name in CLEARABLE and typed in ("", [""]) and given.get("after"):
            values[name] = [""] if takes_many else ""
        elif typed is not None:
            values[name] = absolute_locations(typed) if takes_many else located(name, typed)
    if test_set := values.get("eval_test"):  # no test image, and no copy of one, may be picked
        values["exclude"] = [*values.get("exclude", ()), test_set]
    inputs, inherited = _inherit(Inputs(**values))
    return inputs, changed(Settings(), inherited, read_recipe(recipe), overrides)


def absolute_locations(typed: Locations) -> list[str]:
    listed = [typed] if isinstance(typed, str | os.PathLike) else typed
    return list(dict.fromkeys(map(storage.absolute, listed)))


def located(name: str, typed: Locations) -> str | list[str] | None:
    """The value for a field of `Inputs` that usually holds one location. Seed labels and boxes may be several."""
    locations = absolute_locations(typed)
    if len(locations) > 1:
        if name.endswith(("seed_labels", "boxes")):
            return locations
        raise InputError(f"{name} takes one location, and was given {len(locations)}.")
    return next(iter(locations), None)


def _inherit(inputs: Inputs) -> tuple[Inputs, dict[str, Any]]:
    """A run that follows or reuses another takes its encoder's settings, its exclusions and, by default, its pools."""
    source = inputs.reuse or next(iter(inputs.after), None)
    if source is None:
        return inputs, {}
    other = Run.read(source)
    values = {f"encoder.{key}": value for key, value in other.settings.encoder.model_dump(exclude_unset=True).items()}
    precision = other.settings.embed.precision
    values["embed.precision"] = other.resolved.get("embed.precision", "auto") if precision == "auto" else precision
    if inputs.reuse:  # a round has them among what it carries over
        names = {"frame_rate", "thin_frames", "text_column"}
        reading = other.settings.embed.model_dump(include=names, exclude_defaults=True)
        values |= {f"embed.{key}": value for key, value in reading.items()}
    taken = {"pools": inputs.pools or other.inputs.pools, **_exclusions(inputs)}
    return inputs.model_copy(update=taken), values


def _exclusions(inputs: Inputs) -> dict[str, Any]:
    """`exclude` with all that earlier runs excluded or tested on, and their labelled sets unless others are given."""
    exclude = list(inputs.exclude)
    labelled: dict[str, Any] = {}
    for other in _ancestors(inputs, set()):
        theirs = other.inputs
        for location in filter(None, [*theirs.exclude, theirs.eval_test]):
            if storage.exists(root_of(location)):
                exclude.append(location)
            elif inputs.exclude:
                log.warning(f"{location}, which {other.root} excluded, is gone. What you exclude takes its place.")
            elif other.root in (*inputs.after, inputs.reuse):
                raise InputError(f"{location}, which {other.root} excluded, is gone. Give its place with --exclude.")
        if theirs.eval_test in exclude and not (labelled or inputs.eval_test):
            labelled = {name: getattr(inputs, name) or getattr(theirs, name) for name in LABELLED_SETS}
    return {"exclude": list(dict.fromkeys(exclude)), **labelled}


def _ancestors(inputs: Inputs, seen: set[str]) -> Iterator[Run]:
    """The runs that these inputs follow or reuse, and theirs in turn, as far as they are still there."""
    for root in filter(None, [*inputs.after, inputs.reuse]):
        if root not in seen and storage.exists(storage.join(root, paths.RECORD)):
            seen.add(root)
            other = Run.read(root)
            yield other
            yield from _ancestors(other.inputs, seen)


def described_anew(run: Run, inputs: Inputs, settings: Settings, *, picks: bool) -> None:
    """Take the inputs and settings of `curate run`. What it leaves out and a later command has changed stays so.

    A command that stops before it `picks` leaves all that it does not name as the picks had it, but for the embedding.
    """
    run.carried = carried_into(run, inputs)
    given = given_values(settings)
    named = {*given, *inputs.model_dump(exclude_defaults=True)}
    run.amended -= named
    # Loose picks are never dropped for want of an option, also in runs that record no amendments.
    stay = run.amended | {"export.format"}
    if run.asked and not picks:
        later = {name for name in given_values(run.settings) if not name.startswith(("encoder.", "embed."))}
        stay |= {*later, "select.strategy", "seed_labels", "metadata", "exclude", *LABELLED_SETS}
    stay -= named
    kept = {name: value for name, value in given_values(run.settings).items() if name in stay}
    run.settings = changed(settings, settings_over(run.carried, given), kept)
    run.inputs = inputs_over(run.carried, inputs).model_copy(update=run.inputs.model_dump(include=stay))
    if "select.strategy" not in stay:
        run.rule = None


def amend(run: Run, changes: Mapping[str, Any], inputs: Mapping[str, Any], *, about_picks: bool) -> None:
    """Change some settings and inputs, for a command on one stage.

    A command that is not `about_picks` asks for other picks only by a setting under `select`.
    """
    before = run.settings
    was_asking = asks_for_other_picks(run)
    run.settings = changed(before, changes)
    run.inputs = run.inputs.model_copy(update=dict(inputs))
    run.amended |= {*map(setting_name, changes), *inputs}
    if run.asked and not (about_picks or was_asking) and run.settings.select == before.select:
        run.asked.settings = asked_of(run).settings


def for_measuring(run: Run, changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings given to `evaluate` or `compare`: those that the run remembers, and those that hold only once."""
    tried = changed(run.settings, changes)
    for table in ("encoder", "embed", "filter"):
        if getattr(tried, table).model_dump() != getattr(run.settings, table).model_dump():
            raise InputError(
                f"Measuring uses the run's own embeddings and filters, so it cannot change {table} settings. "
                "Give them to `curate run` with another --out."
            )
    lasting = ("evaluate.", "compare.", "run.device")
    remembered = {name: value for name, value in changes.items() if setting_name(name).startswith(lasting)}
    return remembered, {name: value for name, value in changes.items() if name not in remembered}


def setting_name(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")
