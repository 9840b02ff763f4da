"""The commands that tell whether curation helped."""

from typing import Annotated

from typer import Option

from . import options as o
from .shared import changed_run, finish, measured, overrides


def evaluate(
    folder: o.RunFolder,
    eval_train: o.EvalTrain = None,
    eval_test: o.EvalTest = None,
    eval_labels: o.EvalLabels = None,
    seed_labels: o.SeedLabels = None,
    settings: o.Set = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Probe the starting and the retrained encoder on labelled images: linear, few-shot and k-NN.

    Example: curate evaluate runs/first --eval-train labelled/train --eval-test labelled/test
    """
    from curate.stages.evaluate import evaluate
    from curate.stages.pipeline import conclude
    from curate.stages.summary import summarise
    from curate.stages.workers import Workers

    sets = {"eval_train": eval_train, "eval_test": eval_test, "eval_labels": eval_labels}
    with changed_run(folder, overrides(settings, run__device=device), later_seed_labels=seed_labels, **sets) as run:
        evaluate(run, Workers())
        conclude(run, Workers())
        summary = summarise(run)
    finish(summary, as_json, measured(summary))


def compare(
    folder: o.RunFolder,
    eval_train: o.EvalTrain = None,
    eval_test: o.EvalTest = None,
    eval_labels: o.EvalLabels = None,
    seed_labels: o.SeedLabels = None,
    pool_labels: Annotated[
        str | None,
        Option(
            metavar="TABLE", help="Labels of pool images, or a labelled pool itself: adds a measure that takes seconds."
        ),
    ] = None,
    picks: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A list of picks made elsewhere. Repeatable.")
    ] = None,
    settings: o.Set = None,
    device: o.Device = None,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Compare the seed set alone, random picks, MAK and the default, at the run's budget. It can be resumed.

    Example: curate compare runs/first --eval-train labelled/train --eval-test labelled/test
    """
    from curate import storage
    from curate.stages.compare import compare, summary_lines
    from curate.stages.pipeline import advance, check, conclude
    from curate.stages.session import workers_for
    from curate.stages.summary import summarise

    sets = {"eval_train": eval_train, "eval_test": eval_test, "eval_labels": eval_labels}
    with changed_run(folder, overrides(settings, run__device=device), later_seed_labels=seed_labels, **sets) as run:
        check(run, "select")
        with workers_for(run, workers, scheduler) as hands:
            advance(run, hands, "score")
            compare(run, hands, picks or (), pool_labels and storage.absolute(pool_labels))
            conclude(run, hands)
        finish(summarise(run), as_json, summary_lines(run))
