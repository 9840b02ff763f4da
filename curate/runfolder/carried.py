"""The inputs and settings that a round takes over from the one before it."""

from typing import Any

from ..data.user_tables import column_name
from ..progress import log
from ..settings import Settings
from .record import Carried, Inputs, Run

CLEARABLE = ("seed_labels", "metadata", "boxes", "avoid")
"""Inputs that carry over unless they are given as the empty text."""
_NOT_CARRIED = ("encoder.", "embed.precision", "run.device")
"""The first two come with the embeddings, as they do under `--reuse`. The device belongs to the machine."""


def given_values(settings: Settings) -> dict[str, Any]:
    tables = settings.model_dump(exclude_unset=True)
    return {f"{table}.{key}": value for table, values in tables.items() for key, value in values.items()}


def carried_into(run: Run, inputs: Inputs) -> Carried | None:
    """What a run with these `inputs` starts from.

    It is fixed once the run has picks, so that the same command means the same after the earlier round has changed.
    """
    if not inputs.after:
        return None
    if "select" in run.stages and run.inputs.after == inputs.after:
        # Releases up to 0.2.0 carried nothing over, and always had the seed set named.
        return run.carried or (None if inputs.seed_set else _offered_by(run))
    return _offered_by(Run.read(inputs.after[-1]))


def _offered_by(earlier: Run) -> Carried:
    if earlier.rule:
        log.warning(f"Your own strategy does not carry over. To use it again, pass --strategy {earlier.rule}.")
    settings = {
        name: value for name, value in given_values(earlier.settings).items() if not name.startswith(_NOT_CARRIED)
    }
    names = {"seed_set", "later_seed_labels", *CLEARABLE}
    trains = "retrain" in earlier.stages and "retrain.method" not in earlier.amended
    return Carried(inputs=Inputs(**earlier.inputs.model_dump(include=names)), settings=settings, trains=trains)


def inputs_over(carried: Carried | None, given: Inputs) -> Inputs:
    """What is `given` replaces what is carried, except that images to avoid add up."""
    if carried is None:
        return given
    earlier = carried.inputs
    taken: dict[str, Any] = {name: getattr(earlier, name) for name in CLEARABLE if getattr(given, name) is None}
    taken["seed_set"] = given.seed_set or earlier.seed_set
    taken["avoid"] = [] if given.avoid == [""] else list(dict.fromkeys([*earlier.avoid, *given.avoid]))
    gone = set(earlier.seed_set) - set(taken["seed_set"])
    for name in ("seed_labels", "later_seed_labels") if given.seed_labels is None else ():
        # Labels stay as long as any of the images that they were for.
        sources = [source for source in earlier.listed(name) if source not in gone and gone != set(earlier.seed_set)]
        taken[name] = sources[0] if len(sources) == 1 else sources or None
    cleared = {name: None for name in CLEARABLE if getattr(given, name) == ""}
    return given.model_copy(update=taken | cleared)


def settings_over(carried: Carried | None, given: dict[str, Any]) -> dict[str, Any]:
    """Settings by `table.key`. What is `given` replaces what is carried, and a cap only that on the same column."""
    earlier = carried.settings if carried else {}
    values = earlier | given
    if caps := given.get("select.max_per"):
        replaced = set(map(column_name, caps))
        kept = {
            name: cap for name, cap in earlier.get("select.max_per", {}).items() if column_name(name) not in replaced
        }
        values["select.max_per"] = kept | caps
    return values
