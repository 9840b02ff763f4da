"""The commands that show what a run did, or would do."""

import json
from typing import Annotated

from typer import Argument, Option

from . import options as o
from .shared import overrides


def report(
    folder: o.RunFolder,
    settings: o.Set = None,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Write report.html again, and print where it is. It never changes the picks.

    Example: curate report runs/first
    """
    from curate import storage
    from curate.report import write_report
    from curate.settings.load import changed
    from curate.stages.session import opened, workers_for

    with opened(storage.absolute(folder)) as run:
        changed(run.settings, overrides(settings))
        run.result("select")
        with workers_for(run, workers, scheduler) as hands:
            write_report(run, hands, afresh=True)
        print(run.path("report.html"))


def explain(
    folder: o.RunFolder,
    image: Annotated[str, Argument(metavar="IMAGE", help="Its path, file name, name in its tar, or id.")],
    settings: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Say why one image was or was not picked. It takes no lock.

    Example: curate explain runs/first web/birds/0042.jpg
    """
    from curate import storage
    from curate.settings.load import changed
    from curate.stages.explain import explain, explanation_lines
    from curate.stages.folder import Run

    run = Run.read(storage.absolute(folder))
    changed(run.settings, overrides(settings))
    about = explain(run, image)
    print(json.dumps(about, indent=1) if as_json else "\n".join(explanation_lines(about)))


def estimate(
    seed_set: o.SeedSet = None,
    pool: o.Pool = None,
    budget: o.Budget = None,
    until: Annotated[
        str | None, Option(metavar="STAGE", help="Count only up to embed, score, select, export or retrain.")
    ] = None,
    exclude: o.Exclude = None,
    eval_train: o.EvalTrain = None,
    eval_test: o.EvalTest = None,
    recipe: o.Recipe = "default",
    settings: o.Set = None,
    image_size: o.ImageSize = None,
    random_seed: o.RandomSeed = None,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="fill (the default), mak, colt, k-center, nearest or random.")
    ] = None,
    seed_labels: o.SeedLabels = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Try a run on a sample for about a minute: its time, its disk, and how much of the pool looks relevant.

    Example: curate estimate --seed-set mine/ --pool web/ --budget 1000 --until export
    """
    from curate import storage
    from curate.settings import Settings
    from curate.settings.load import changed, read_recipe
    from curate.stages.estimate import estimate, estimate_lines
    from curate.stages.folder import Inputs
    from curate.stages.pipeline import locations

    single = {"eval_train": eval_train, "eval_test": eval_test, "seed_labels": seed_labels}
    inputs = Inputs(
        seed_set=locations(seed_set or ()),
        pools=locations(pool or ()),
        exclude=locations(exclude or ()) + locations(eval_test or ()),
    ).model_copy(update={name: storage.absolute(value) for name, value in single.items() if value is not None})
    changes = overrides(
        settings,
        select__budget=budget,
        select__strategy=strategy,
        encoder__image_size=image_size,
        run__random_seed=random_seed,
        run__device=device,
    )
    result = estimate(inputs, changed(Settings(), read_recipe(recipe), changes), until)
    print(json.dumps(result, indent=1) if as_json else "\n".join(estimate_lines(result)))
