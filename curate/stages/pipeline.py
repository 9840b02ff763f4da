"""The stages in order, and `curate.run`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .. import storage
from ..data.metadata import MetadataTable
from ..errors import InputError, unknown_name
from ..report import write_report
from ..selection.strategies import Rule
from ..settings import Settings
from ..settings.load import changed, read_recipe
from ..training.catalogue import check_method
from .embed import embed, embed_request, plan_embed
from .embed_parts import embed_part
from .evaluate import evaluate
from .export import export, has_images
from .folder import Inputs, Run
from .job_array import Share
from .probing import labelled_sets
from .retrain import refuse_own_model, retrain
from .score import score_pool
from .select import budget_of, select
from .session import created, workers_for
from .steering import Steering, reject
from .summary import summarise
from .work import file_key
from .workers import Workers

STAGES = ("embed", "score", "select", "export", "retrain", "evaluate")

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]


def run(
    seed_set: Locations = (),
    pool: Locations = (),
    budget: int | None = None,
    out: Location = "",
    *,
    exclude: Locations = (),
    eval_train: Location | None = None,
    eval_test: Location | None = None,
    eval_labels: Location | None = None,
    recipe: Location = "default",
    settings: Mapping[str, Any] | None = None,
    image_size: int | None = None,
    random_seed: int | None = None,
    strategy: str | Rule | None = None,
    until: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    after: Locations = (),
    reuse: Location | None = None,
    metadata: Location | None = None,
    boxes: Location | None = None,
    seed_labels: Location | None = None,
    avoid: Locations = (),
    part: str | None = None,
) -> dict[str, Any]:
    """Do what `curate run` does, and return its summary. `settings` are overrides by `table.key`.

    Only what is missing or out of date in `out` is done. Wrong input raises `InputError`.
    """
    last = last_stage(until, evaluates=bool(eval_train))
    share = None if part is None else Share.parse(part)
    if share and until != "embed":
        raise InputError('Only embedding is done in parts. Give until="embed".')
    if not out:
        raise InputError("Give --out, the folder for the results.")
    single = {"eval_train": eval_train, "eval_test": eval_test, "eval_labels": eval_labels, "reuse": reuse}
    single |= {"metadata": metadata, "boxes": boxes, "seed_labels": seed_labels}
    inputs = Inputs(
        seed_set=locations(seed_set),
        pools=locations(pool),
        exclude=locations(exclude) + locations(eval_test or ()),
        avoid=locations(avoid),
        after=locations(after),
        **{name: None if value is None else storage.absolute(value) for name, value in single.items()},
    )
    inputs, inherited = _inherit(inputs)
    rule = strategy if callable(strategy) else None
    flags = {"select.budget": budget, "encoder.image_size": image_size, "run.random_seed": random_seed}
    flags_by_name = {"run.device": device, "select.strategy": None if rule else strategy}
    chosen = changed(
        Settings(), inherited, read_recipe(os.fspath(recipe)), settings or {}, given(flags | flags_by_name)
    )
    with created(storage.absolute(out), inputs, chosen, shared=share is not None) as folder:
        folder.rule = rule_name(rule)
        check(folder, last)
        with workers_for(folder, workers, scheduler) as hands:
            if share:
                embed_part(folder, hands, share)
            else:
                advance(folder, hands, last, rule=rule, rescan=True, images_needed=until is not None)
        return summarise(folder)


def last_stage(until: str | None, *, evaluates: bool) -> str:
    if until not in (None, *STAGES):
        raise unknown_name("stage", until, STAGES)
    return until or ("evaluate" if evaluates else "retrain")


def locations(values: Locations) -> list[str]:
    listed = [values] if isinstance(values, str | os.PathLike) else values
    return list(dict.fromkeys(map(storage.absolute, listed)))


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def rule_name(rule: Rule | None) -> str | None:
    return None if rule is None else f"{rule.__module__}:{getattr(rule, '__qualname__', type(rule).__name__)}"


def check(run: Run, last: str) -> None:
    """Refuse, before any work, what would stop one of the stages up to `last`."""
    inputs, settings, ahead = run.inputs, run.settings, STAGES[: STAGES.index(last) + 1]
    if not inputs.pools:
        raise InputError("Give --pool, the images to pick from.")
    if not inputs.seed_set and (last != "embed" or not settings.encoder.pretrained):
        raise InputError("The run has no seed set. Give --seed-set; --reuse RUN takes the embeddings of a pool.")
    if "select" in ahead:
        budget_of(run)
    if "retrain" in ahead:
        refuse_own_model(run)
    Steering.of(run)
    check_method(
        settings.retrain, settings.encoder, has_labels=inputs.any_seed_labels is not None or "retrain" not in ahead
    )
    check_method(settings.scorer, settings.encoder, has_labels=False)
    if last == "evaluate":
        labelled_sets(run)
    if inputs.metadata:
        MetadataTable(inputs.metadata)
    for table in {inputs.seed_labels, inputs.later_seed_labels} - set(inputs.seed_set):
        if table:
            file_key(table)


def advance(
    run: Run,
    workers: Workers,
    last: str,
    *,
    rule: Rule | None = None,
    vetoes: str | None = None,
    rescan: bool = False,
    images_needed: bool = True,
) -> None:
    """Bring every stage up to `last` up to date. Without `rescan`, inputs that were embedded are not listed again."""
    ahead = STAGES[: STAGES.index(last) + 1]
    whole = "embed" in run.stages and run.stages["embed"].state == "done"  # an incomplete one is tried again
    if rescan or not whole or run.stages["embed"].counts["request"] != embed_request(run):
        embed(run, workers, plan_embed(run, workers))
    if vetoes:
        reject(run, vetoes)
    if "score" in ahead:
        score_pool(run, workers)
    if "select" in ahead:
        select(run, workers, rule)
    if "export" in ahead and (images_needed or has_images(run)):
        export(run, workers)
        if "retrain" in ahead and (images_needed or not run.stages["embed"].counts["stored"]):
            retrain(run, workers)
            if "evaluate" in ahead:
                evaluate(run, workers)
    conclude(run, workers)


def conclude(run: Run, workers: Workers) -> None:
    """What every command that changes a run ends with."""
    run.save()
    if run.is_done("select"):
        write_report(run, workers)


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
