"""One part of the embed stage, for job arrays: the parts run at the same time and know nothing of each other.

The first part to be ready publishes its *terms*: the inputs, settings and encoder. A part whose terms differ is
refused. So all parts would write the same run.json, and each writes only the embeddings of its own units. The next
command without `--part` finds these, and finishes the stage.
"""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ... import storage
from ...data.samples import Skipped
from ...errors import CurateError, InputError
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.embeddings import ROLES, SCREEN, SCREEN_SEED
from ...runfolder.record import Run
from ...workers import Workers
from ..common.model_use import recorded_devices
from .array_state import ArrayPart
from .passes import embedded_units
from .plan import EmbedPlan, Listed, is_embedded, plan_embed
from .screen.in_part import embed_what_passes_in_part
from .screen.small_encoder import SCREENED_IN_PARTS, plan_screen

PRECISION = "the precision that auto came to"
WEIGHTS = "the hash of the weights as loaded"


def embed_part(run: Run, workers: Workers, part: ArrayPart, dependents: Sequence[str]) -> None:
    """Embed every `part.count`-th unit. This puts `dependents` out of date. The run's lock is held, shared."""
    if not run.settings.encoder.pretrained:
        raise InputError("--part needs a pretrained encoder, since each part would train its own. Use --workers.")
    location = run.path(paths.JOB_ARRAY_TERMS)
    agreed = None
    with suppress(FileNotFoundError):
        agreed = storage.read_json(location)
    plan = _plan(run, workers, part, agreed)
    if agreed is None:
        if is_embedded(run, plan):
            return
        terms = _terms(run, part, plan)
        agreed = json.loads(storage.write_first(location, json.dumps(terms, indent=1).encode()))
        if agreed != terms:  # another part came first
            plan = _plan(run, workers, part, agreed)
    screen = plan_screen(run, workers, plan)
    if screen:
        run.resolved[SCREENED_IN_PARTS] = "true"
    counts = {"parts": part.count, "terms": key_of(agreed)}
    if "embed" not in run.stages or run.stages["embed"].counts != counts:
        run.begin("embed", plan.key, dependents, counts)
    _embed(run, workers, part, plan, screen)


def _terms(run: Run, part: ArrayPart, plan: EmbedPlan | None) -> dict[str, Any]:
    """What all parts have in common, by the name that users know it by. Only the device may differ."""
    tables = run.settings.model_dump(mode="json", exclude={"run": {"device"}})
    terms: dict[str, Any] = {"the number of parts": part.count}
    terms |= {f"the input {name}": value for name, value in run.inputs.model_dump(mode="json").items()}
    terms |= {f"{table}.{key}": value for table, values in tables.items() for key, value in values.items()}
    if plan:
        terms[PRECISION] = run.resolved.get("embed.precision")
        terms["the encoder's hash"] = plan.encoding and plan.encoding.key
        terms[WEIGHTS] = plan.encoding and plan.encoding.weights
    return terms


def _plan(run: Run, workers: Workers, part: ArrayPart, agreed: dict[str, Any] | None) -> EmbedPlan:
    """The plan under the agreed terms, if there are any yet."""

    def refuse_any_difference(plan: EmbedPlan | None) -> None:
        for name, value in _terms(run, part, plan).items():
            if agreed and agreed.get(name, value if name == WEIGHTS else None) != value:
                raise InputError(
                    f"The parts of {run.root} were started with {name} = {agreed.get(name)}, and this one with "
                    f"{value}. Give all parts the same, or delete {run.path(paths.JOB_ARRAY)} to start anew."
                )

    refuse_any_difference(None)
    if agreed and agreed[PRECISION]:
        run.resolved["embed.precision"] = agreed[PRECISION]
    plan = plan_embed(run, workers)
    refuse_any_difference(plan)
    return plan


def _embed(run: Run, workers: Workers, part: ArrayPart, plan: EmbedPlan, screen: EmbedPlan | None) -> None:
    """Embed this part's units, and record that it has finished."""
    passes = Counter[str]()
    missed: list[Skipped] = []
    listed: Listed = {}

    def embed(some: EmbedPlan, first: int = part.number - 1, step: int = part.count) -> None:
        for role, name, _, summary in embedded_units(run, workers, some, first, step):
            if role in ROLES:
                passes[role] += summary.passes
            listed.setdefault(role, []).append((name, summary.rows, summary.content))
            missed.extend(item for item in summary.skipped if item.retry)

    if screen is None:
        embed(plan)
    else:
        embed(plan.of_roles("exclude", "avoid"))
        embed(screen.of_roles(SCREEN))
        for seed_set in (plan.of_roles("seed"), screen.of_roles(SCREEN_SEED)):  # every part needs all of it
            embed(seed_set, 0, 1)
        if not embed_what_passes_in_part(run, workers, plan, part.number, listed, passes):
            embed(plan.of_roles("pool"))
    if missed:
        raise CurateError(
            f"{len(missed):,} inputs of part {part.number} could not be read, such as {missed[0].source} "
            f"{missed[0].member} ({missed[0].reason}). The same command tries them again."
        )
    with suppress(FileNotFoundError):
        passes.update(storage.read_json(part.done_file(run)))  # of an earlier run of the same part
    storage.write_json(run.path(paths.JOB_ARRAY_DEVICES, str(part.number)), recorded_devices(run, "embed"))
    storage.write_json(part.done_file(run), passes)
