"""The commands that start a run: `run` and `embed`."""

from typing import Annotated

from typer import Option

import curate

from . import options as o
from .shared import finish, measured, overrides, strategy_of


def run(
    out: o.Out,
    seed_set: o.SeedSet = None,
    pool: o.Pool = None,
    budget: o.Budget = None,
    until: Annotated[
        str | None, Option(metavar="STAGE", help="Stop after embed, score, select, export or retrain.")
    ] = None,
    exclude: o.Exclude = None,
    eval_train: o.EvalTrain = None,
    eval_test: o.EvalTest = None,
    eval_labels: o.EvalLabels = None,
    recipe: o.Recipe = "default",
    settings: o.Set = None,
    image_size: o.ImageSize = None,
    random_seed: o.RandomSeed = None,
    strategy: o.Strategy = None,
    after: o.After = None,
    reuse: o.Reuse = None,
    boxes: o.Boxes = None,
    metadata: o.Metadata = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    seed_labels: o.SeedLabels = None,
    avoid: o.Avoid = None,
    device: o.Device = None,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Embed, score, select, export and retrain. Run again, it does only what is missing or out of date.

    Example: curate run --seed-set mine/ --pool web/ --budget 1000 --until export --out runs/first
    """
    summary = curate.run(
        seed_set or (),
        pool or (),
        budget,
        out,
        exclude=exclude or (),
        eval_train=eval_train,
        eval_test=eval_test,
        eval_labels=eval_labels,
        recipe=recipe,
        settings=overrides(settings, where, max_per),
        image_size=image_size,
        random_seed=random_seed,
        strategy=strategy_of(strategy),
        until=until,
        device=device,
        workers=workers,
        scheduler=scheduler,
        after=after or (),
        reuse=reuse,
        metadata=metadata,
        boxes=boxes,
        seed_labels=seed_labels,
        avoid=avoid or (),
    )
    finish(summary, as_json, measured(summary))


def embed(
    out: o.Out,
    seed_set: o.SeedSet = None,
    pool: o.Pool = None,
    budget: o.Budget = None,
    exclude: o.Exclude = None,
    recipe: o.Recipe = "default",
    settings: o.Set = None,
    image_size: o.ImageSize = None,
    random_seed: o.RandomSeed = None,
    after: o.After = None,
    reuse: o.Reuse = None,
    boxes: o.Boxes = None,
    avoid: o.Avoid = None,
    device: o.Device = None,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    part: o.Part = None,
    as_json: o.Json = False,
) -> None:
    """Start a run by embedding its images. Without a seed set, it embeds a pool for other runs to --reuse.

    Example: curate embed --seed-set mine/ --pool 'shards/{000..099}.tar' --out runs/first
    """
    summary = curate.run(
        seed_set or (),
        pool or (),
        budget,
        out,
        exclude=exclude or (),
        recipe=recipe,
        settings=overrides(settings),
        image_size=image_size,
        random_seed=random_seed,
        until="embed",
        part=part,
        device=device,
        workers=workers,
        scheduler=scheduler,
        after=after or (),
        reuse=reuse,
        boxes=boxes,
        avoid=avoid or (),
    )
    finish(summary, as_json)
