"""The commands that take a run one stage further. Each first brings the earlier stages up to date."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from . import options as o
from .shared import changed_run, finish, overrides, strategy_of

if TYPE_CHECKING:
    from curate.stages.folder import Run


def _advance(run: "Run", last: str, workers: int | None, scheduler: str | None, as_json: bool, **more: Any) -> None:
    from curate.stages.pipeline import advance, check
    from curate.stages.session import workers_for
    from curate.stages.summary import summarise

    check(run, last)
    with workers_for(run, workers, scheduler) as hands:
        advance(run, hands, last, **more)
    finish(summarise(run), as_json)


def score(
    folder: o.RunFolder,
    seed_labels: o.SeedLabels = None,
    settings: o.Set = None,
    random_seed: o.RandomSeed = None,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Filter copies and junk, and score every pool image against the seed set.

    Example: curate score runs/first --set filter.junk=false
    """
    with changed_run(folder, overrides(settings, run__random_seed=random_seed), seed_labels=seed_labels) as run:
        _advance(run, "score", workers, scheduler, as_json)


def select(
    folder: o.RunFolder,
    budget: o.Budget = None,
    strategy: o.Strategy = None,
    reject: Annotated[str | None, Option(metavar="FILE", help="Images never to pick; others take their place.")] = None,
    metadata: o.Metadata = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    seed_labels: o.SeedLabels = None,
    settings: o.Set = None,
    random_seed: o.RandomSeed = None,
    device: o.Device = None,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Pick images up to the budget, into selection.parquet.

    Example: curate select runs/first --budget 500 --reject vetoes.txt
    """
    from curate import storage
    from curate.stages.pipeline import rule_name

    chosen = strategy_of(strategy)
    rule = chosen if callable(chosen) else None
    flags = {"select__budget": budget, "select__strategy": None if rule else chosen, "run__random_seed": random_seed}
    changes = overrides(settings, where, max_per, run__device=device, **flags)
    with changed_run(folder, changes, metadata=metadata, seed_labels=seed_labels) as run:
        if rule or "select.strategy" in changes:
            run.rule = rule_name(rule)
        _advance(run, "select", workers, scheduler, as_json, rule=rule, vetoes=reject and storage.absolute(reject))


def export(
    folder: o.RunFolder,
    form: Annotated[
        str | None, Option("--format", metavar="NAME", help="webdataset, or folder for loose files and a CSV as well.")
    ] = None,
    shard_size: Annotated[int | None, Option(metavar="N", help="Images in a shard; 1,000 by default.")] = None,
    with_seed: Annotated[bool | None, Option(help="Shuffle the seed set in among the picks.")] = None,
    settings: o.Set = None,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Write the picks' original bytes as shuffled WebDataset shards.

    Example: curate export runs/first --format folder
    """
    changes = overrides(settings, export__format=form, export__shard_size=shard_size, export__with_seed=with_seed)
    with changed_run(folder, changes) as run:
        _advance(run, "export", workers, scheduler, as_json)


def retrain(
    folder: o.RunFolder,
    method: Annotated[str | None, Option(metavar="NAME", help="simclr by default; see `curate methods`.")] = None,
    seed_labels: o.SeedLabels = None,
    settings: o.Set = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Train the encoder on the seed set and the picks, into model/.

    Example: curate retrain runs/first --method simclr --set retrain.epochs=10
    """
    from curate.stages.retrain import follow, is_follower

    if is_follower():
        logging.getLogger("curate").setLevel(logging.WARNING)
        return follow()
    changes = overrides(settings, retrain__method=method, run__device=device)
    with changed_run(folder, changes, later_seed_labels=seed_labels) as run:
        _advance(run, "retrain", None, None, as_json)
