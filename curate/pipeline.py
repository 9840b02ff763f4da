"""Running stages: which a command needs, which are current, and `curate.run`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from . import storage
from .api import RunFolder
from .errors import InputError, unknown_name
from .models.gpu_errors import explaining_gpu_errors
from .progress import working
from .report.page import write_report
from .runfolder import paths
from .runfolder.answers import harvest
from .runfolder.damage import inspect, record_derived
from .runfolder.labelling.history import keep_earlier_rounds
from .runfolder.publish import refuse_replacing_inputs, replacing
from .runfolder.record import Run
from .runfolder.request import Location, Locations, requested
from .runfolder.session import created, workers_for
from .selection.strategy import Rule, rule_name
from .settings.load import changed
from .stages.base import Command, Stage
from .stages.common.medium import medium_of
from .stages.embed.array_job import embed_part
from .stages.embed.array_state import ArrayPart
from .stages.order import STAGES, dependents, up_to
from .stages.select.constraints import reject
from .status import summarise
from .workers import Workers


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
    boxes: Locations | None = None,
    seed_labels: Locations | None = None,
    avoid: Locations = (),
    want: str | Sequence[str] = (),
    avoid_text: str | Sequence[str] = (),
    part: str | None = None,
) -> RunFolder:
    """Do what `curate run` does, and return the run. `settings` are overrides by `table.key`.

    Only what is missing or out of date in `out` is done. Wrong input raises `InputError`.
    """
    stages = stages_until(until, evaluates=bool(eval_train))
    array_part = None if part is None else ArrayPart.parse(part)
    if array_part and until != "embed":
        raise InputError('Only embedding is done in parts. Give until="embed".')
    if not out:
        raise InputError("Give --out, the folder for the results.")
    rule = strategy if callable(strategy) else None
    flags = {
        "select.budget": budget,
        "select.strategy": None if rule else strategy,
        "select.want": ([want] if isinstance(want, str) else list(want)) or None,
        "select.avoid_text": ([avoid_text] if isinstance(avoid_text, str) else list(avoid_text)) or None,
        "encoder.image_size": image_size,
        "run.random_seed": random_seed,
        "run.device": device,
    }
    inputs, chosen = requested(
        os.fspath(recipe),
        {**(settings or {}), **{name: value for name, value in flags.items() if value is not None}},
        seed_set=seed_set,
        pools=pool,
        exclude=exclude,
        avoid=avoid,
        after=after,
        eval_train=eval_train,
        eval_test=eval_test,
        eval_labels=eval_labels,
        reuse=reuse,
        metadata=metadata,
        boxes=boxes,
        seed_labels=seed_labels,
    )
    needs_probes = chosen.encoder.samples == "images"
    if not needs_probes:
        stages = stages_until(until, evaluates=bool(eval_test))
    with created(
        storage.absolute(out), inputs, chosen, shared=array_part is not None, picks="select" in stages
    ) as folder:
        folder.rule = rule_name(rule) or folder.rule
        if folder.carried and not (until or inputs.seed_set):  # a round goes as far as the one before it
            evaluates = bool(inputs.eval_train if needs_probes else inputs.eval_test)
            stages = stages_until(None if folder.carried.trains else "export", evaluates=evaluates)
        if "retrain" in stages and medium_of(folder.settings.encoder).measures_without_test_set(folder):
            stages = stages_until(until, evaluates=True)
        check(folder, stages)
        with workers_for(folder, workers, scheduler) as started_workers:
            if array_part:
                embed_part(folder, started_workers, array_part, dependents("embed"))
            else:
                advance(folder, started_workers, stages, Command(rule, rescan=True, images_needed=until is not None))
        return RunFolder.of(summarise(folder))


def run_stage(
    run: Run, name: str, command: Command, workers: int | None = None, scheduler: str | None = None
) -> dict[str, Any]:
    """Do what the stage's own command does in an open run, and return the run's summary."""
    catches_up = STAGES[name].catches_up
    needed = [earlier for earlier in up_to(name) if name in dependents(earlier, run)]
    stages = [*(needed if catches_up is None else catches_up), name]
    # A stage that runs alone refuses wrong input itself, and must not be stopped by what only other stages need.
    if catches_up != ():
        with run.trying(changed(run.settings, command.trial)):
            check(run, stages)
    with workers_for(run, workers, scheduler) as started_workers:
        advance(run, started_workers, stages, command)
    return summarise(run)


def stages_until(until: str | None, *, evaluates: bool) -> list[str]:
    """The stages of `curate run --until`. Without it, a run ends with evaluation if it can, or else retraining."""
    known = [name for name, stage in STAGES.items() if stage.in_run]
    if until not in (None, *known):
        raise unknown_name("stage", until, known)
    usual_end = "evaluate" if evaluates else "retrain"
    return up_to(until or usual_end)


def check(run: Run, stages: Sequence[str]) -> None:
    """Refuse, before any work, what would stop one of `stages` and what is wrong with any stage's settings."""
    medium_of(run.settings.encoder).check(run)
    for name in stages:
        STAGES[name].kind_in(run).check(run)
        refuse_replacing_inputs(run, name)
    for stage in STAGES.values():
        stage.check_given(run)


@working("Checking the run folder")
def advance(run: Run, workers: Workers, stages: Sequence[str], command: Command) -> None:
    """Bring `stages` up to date, and then the report."""
    inspect(run, workers)
    harvest(run)
    is_new = not run.stages  # a new run that is refused must leave no file behind
    if not is_new:
        keep_earlier_rounds(run)
    # Every stage and the report read the derived files, so any command makes lost ones again.
    mending = [name for name in paths.DERIVED if name in run.damaged and run.stages[name].state != "outdated"]
    if "embed" in mending:
        command = replace(command, rescan=True)
    after = [name for name in mending if name not in stages and name in dependents(stages[-1])]
    before = [name for name in mending if name not in (*stages, *after)]
    for name in [*sorted([*before, *stages], key=list(STAGES).index), *after]:
        if name in after and run.stages[name].state == "outdated":
            break
        if not (command.images_needed or STAGES[name].has_the_images(run)):
            break
        is_tried = command.trial and name == stages[-1]
        trial = run.trying(changed(run.settings, command.trial)) if is_tried else nullcontext()
        with trial, working(f"Working on the {name} stage"), explaining_gpu_errors():
            bring_up_to_date(STAGES[name].kind_in(run)(run, workers, command))
        if name == "embed" and is_new:
            keep_earlier_rounds(run)
        # Vetoes are read as soon as the images are known, so that a wrong list is refused before later stages start.
        if name == "embed" and command.vetoes:
            reject(run, command.vetoes)
    run.save()
    if run.is_done("select"):
        with working("Writing the report"):
            write_report(run, workers)
    record_derived(run, workers)


def bring_up_to_date(stage: Stage) -> None:
    """Have a stage work, unless it has finished under its present key and its files are whole."""
    run = stage.run
    key = stage.key()
    if run.finished_under(stage.name, key) and stage.is_intact():
        run.confirm(stage.name)
        stage.skip()
        return
    refuse_replacing_inputs(run, stage.name)
    undo = run.undone_if_refused() if stage.refuses_late else nullcontext()
    with undo, run.stage(stage.name, key, dependents(stage.name, run)) as state:
        with replacing(run, stage.workers, stage.name, key):
            stage.work(state)
        # Before the stage counts as finished, or its new files would be taken for damaged ones after a kill.
        record_derived(run, stage.workers)
    stage.tidy()
