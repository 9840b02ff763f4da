"""The commands that run stages: `run` and `embed` start a run, and each of the others takes one a stage further."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import curate

from . import options as o
from .common import changed_run, finish, measured, measured_run, overrides, strategy_of
from .predict import export_model

if TYPE_CHECKING:
    from curate.runfolder.record import Run


def run(
    out: o.Out,
    seed_set: o.SeedSet = None,
    pool: o.Pool = None,
    budget: o.Budget = None,
    until: Annotated[
        str | None, Option(metavar="STAGE", help="Stop after this stage, such as select or export.")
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
    want: o.Want = None,
    avoid_text: o.AvoidText = None,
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
        want=want or (),
        avoid_text=avoid_text or (),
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
    changes = overrides(settings, run__random_seed=random_seed)
    with changed_run(folder, changes, about_picks=True, seed_labels=seed_labels) as run:
        finish(_run_stage(run, "score", workers, scheduler), as_json)


def select(
    folder: o.RunFolder,
    budget: o.Budget = None,
    strategy: o.Strategy = None,
    reject: Annotated[
        list[str] | None, Option(metavar="FILE", help="Images never to pick; others take their place. Repeatable.")
    ] = None,
    metadata: o.Metadata = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    want: o.Want = None,
    avoid_text: o.AvoidText = None,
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
    from curate.selection.strategy import rule_name

    chosen = strategy_of(strategy)
    rule = chosen if callable(chosen) else None
    flags = {"select__budget": budget, "select__strategy": None if rule else chosen, "run__random_seed": random_seed}
    words = {"select__want": want or None, "select__avoid_text": avoid_text or None}
    changes = overrides(settings, where, max_per, run__device=device, **flags, **words)
    with changed_run(folder, changes, about_picks=True, metadata=metadata, seed_labels=seed_labels) as run:
        if rule or "select.strategy" in changes:
            run.rule = rule_name(rule)
            run.amended.add("select.strategy")
        vetoes = tuple(map(storage.absolute, reject or ()))
        finish(_run_stage(run, "select", workers, scheduler, rule=rule, vetoes=vetoes, picks_anew=not vetoes), as_json)


def export(
    folder: o.RunFolder,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="webdataset; folder adds loose files, label-studio tasks too, and coco or yolo their boxes. "
            "onnx writes the model instead.",
        ),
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
    if form and form.strip().lower() == "onnx":
        return export_model(folder, as_json, others=[shard_size, with_seed, settings, workers, scheduler])
    changes = overrides(settings, export__format=form, export__shard_size=shard_size, export__with_seed=with_seed)
    with changed_run(folder, changes) as run:
        finish(_run_stage(run, "export", workers, scheduler), as_json)


def retrain(
    folder: o.RunFolder,
    method: Annotated[str | None, Option(metavar="NAME", help="simclr by default; see `curate methods`.")] = None,
    student: Annotated[
        str | None, Option(metavar="MODEL", help="Distil the run into this timm model, such as a small one.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="A large timm model that the student also learns from.")
    ] = None,
    seed_labels: o.SeedLabels = None,
    settings: o.Set = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Train the encoder on the seed set and the picks, or a classifier on every label so far, into model/.

    Example: curate retrain runs/first --method simclr --set retrain.epochs=10
    """
    from curate.stages.retrain import follow, is_follower

    if is_follower():
        logging.getLogger("curate").setLevel(logging.WARNING)
        return follow()
    changes = overrides(
        settings, retrain__method=method, retrain__student=student, retrain__teacher=teacher, run__device=device
    )
    if student or teacher:
        changes.setdefault("retrain.method", "distil")
    with changed_run(folder, changes, later_seed_labels=seed_labels) as run:
        finish(_run_stage(run, "retrain"), as_json)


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

    sets = {"eval_train": eval_train, "eval_test": eval_test, "eval_labels": eval_labels}
    changes = overrides(settings, run__device=device)
    with measured_run(folder, changes, later_seed_labels=seed_labels, **sets) as (run, trial):
        summary = _run_stage(run, "evaluate", trial=trial)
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
    from curate.stages.compare.stage import summary_lines

    sets = {"eval_train": eval_train, "eval_test": eval_test, "eval_labels": eval_labels}
    changes = overrides(settings, run__device=device)
    with measured_run(folder, changes, later_seed_labels=seed_labels, **sets) as (run, trial):
        labels = pool_labels and storage.absolute(pool_labels)
        summary = _run_stage(
            run, "compare", workers, scheduler, pick_lists=tuple(picks or ()), pool_labels=labels, trial=trial
        )
        finish(summary, as_json, summary_lines(run))


def _run_stage(
    run: "Run", name: str, workers: int | None = None, scheduler: str | None = None, **command: Any
) -> dict[str, Any]:
    """`command` holds fields of `Command`. Returns the run's summary."""
    from curate.pipeline import run_stage
    from curate.stages.base import Command

    return run_stage(run, name, Command(**command), workers, scheduler)
