"""The commands that show what a run did, or would do."""

import json
from typing import Annotated

from typer import Argument, Option

from . import options as o
from .common import overrides, show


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
    from curate.report.page import write_report
    from curate.runfolder import paths
    from curate.runfolder.damage import inspect, record_derived, refuse_damaged
    from curate.runfolder.session import opened, workers_for
    from curate.settings.load import changed

    with opened(storage.absolute(folder)) as run:
        changed(run.settings, overrides(settings))  # only to refuse a wrong --set
        run.result("select")  # refuses a run without current picks before any worker starts
        with workers_for(run, workers, scheduler) as started_workers:
            inspect(run, started_workers)
            refuse_damaged(run)
            write_report(run, started_workers, afresh=True)
            record_derived(run, started_workers)
        print(run.path(paths.REPORT))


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
    from curate.report.explain import explain, explanation_lines
    from curate.runfolder.damage import glance, refuse_damaged
    from curate.runfolder.record import Run
    from curate.settings.load import changed

    run = Run.read(storage.absolute(folder))
    changed(run.settings, overrides(settings))  # only to refuse a wrong --set
    glance(run)
    refuse_damaged(run)
    about = explain(run, image)
    print(json.dumps(about, indent=1) if as_json else "\n".join(explanation_lines(about)))


def estimate(
    seed_set: o.SeedSet = None,
    pool: o.Pool = None,
    budget: o.Budget = None,
    until: Annotated[str | None, Option(metavar="STAGE", help="Count only up to this stage, such as export.")] = None,
    exclude: o.Exclude = None,
    eval_train: o.EvalTrain = None,
    eval_test: o.EvalTest = None,
    recipe: o.Recipe = "default",
    settings: o.Set = None,
    image_size: o.ImageSize = None,
    random_seed: o.RandomSeed = None,
    strategy: Annotated[str | None, Option(metavar="NAME", help=f"{o.STRATEGIES}.")] = None,
    seed_labels: o.SeedLabels = None,
    want: o.Want = None,
    avoid_text: o.AvoidText = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Try a run on a sample for about a minute: its time, its disk, and how much of the pool looks relevant.

    Example: curate estimate --seed-set mine/ --pool web/ --budget 1000 --until export
    """
    from curate.estimate import estimate, estimate_lines
    from curate.runfolder.request import requested

    changes = overrides(
        settings,
        select__budget=budget,
        select__strategy=strategy,
        select__want=want or None,
        select__avoid_text=avoid_text or None,
        encoder__image_size=image_size,
        run__random_seed=random_seed,
        run__device=device,
    )
    inputs, chosen = requested(
        recipe,
        changes,
        seed_set=seed_set,
        pools=pool,
        exclude=exclude,
        eval_train=eval_train,
        eval_test=eval_test,
        seed_labels=seed_labels,
    )
    result = estimate(inputs, chosen, until)
    print(json.dumps(result, indent=1) if as_json else "\n".join(estimate_lines(result)))


def status(folder: o.RunFolder, settings: o.Set = None, as_json: o.Json = False) -> None:
    """Show where a run stands. It takes no lock, so it works beside a running command.

    Example: curate status runs/first --json
    """
    from curate import storage
    from curate.report.rounds import rounds_lines, rounds_table
    from curate.runfolder.damage import glance
    from curate.runfolder.record import Run
    from curate.settings.load import changed

    run = Run.read(storage.absolute(folder))
    changed(run.settings, overrides(settings))  # only to refuse a wrong --set
    glance(run)
    show(run, as_json, [] if as_json else rounds_lines(rounds_table(run)))


def methods(settings: o.Set = None) -> None:
    """List the training methods, and what each needs.

    Example: curate methods
    """
    from curate.settings import Settings
    from curate.settings.load import changed
    from curate.training.catalogue import METHODS

    changed(Settings(), overrides(settings))  # only to refuse a wrong --set
    width = max(map(len, METHODS))
    for name, entry in METHODS.items():
        needed = entry.needs if entry.samples == "images" else (entry.samples,)
        needs = f" (needs {' and '.join(needed)})" if needed else ""
        print(f"{name:{width}}  {entry.description}{needs}")
