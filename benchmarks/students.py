"""What picks are worth to a trained model: `curate compare` on the open-world tasks, and its mean over them.

    python benchmarks/students.py TASKS_FOLDER OUT [--task NAME] [--budget N] [--repeats N] [--set table.key=value]

A task's pool is *wide* unless `--plain` is given: it also holds the six other tasks' pools. The seed labels go to
`compare` alone, which groups the classes by them. Finished trainings are kept, so a second call goes on from the first.
"""

import argparse
import csv
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from embedded_tasks import BUDGETS, EmbeddedTasks, key_of, task_of
from judged_runs import WIDE

import curate
from curate.pipeline import bring_up_to_date
from curate.runfolder.embeddings import read_all
from curate.runfolder.record import Run
from curate.runfolder.request import amend
from curate.runfolder.session import opened
from curate.settings.load import changed, parse_overrides
from curate.stages.base import Command
from curate.stages.compare.pick_sets import RANDOM, SEED_ONLY, START
from curate.stages.compare.stage import Compare, Hits
from curate.stages.evaluate.tables import difference_text
from curate.stages.retrain import untrained_student
from curate.training.accuracy import accuracy, paired_difference
from curate.workers import Workers

BUDGET = 1000
SETTINGS = {"retrain.student": "mobilenetv4_conv_small.e2400_r224_in1k", "compare.strategies": "fill"}


class Result(NamedTuple):
    hits: dict[str, np.ndarray]
    """By contender, the linear probe's hits (random seeds, test images)."""
    in_tail: np.ndarray
    """(test images,) whether each is of the rarest third of the classes."""


class KeepingHits(Compare):
    """A mean over tasks needs each test image's result, which `comparison.json` does not hold."""

    def _measured(self, hits: dict[str, list[Hits]]) -> dict[str, Any]:
        self.linear = {START: self.probing.hits(untrained_student(self.run.settings))["linear"][None]}
        self.linear |= {name: np.stack([each["linear"] for each in repeats]) for name, repeats in hits.items()}
        return super()._measured(hits)


def selected(embedded: EmbeddedTasks, name: str, budget: int, *, plain: bool, mak: bool = False) -> Path:
    """A run that has picked, without any label. MAK gets its own, since `score.views` would change `fill` too."""
    out = embedded.out / "students" / f"{'plain' if plain else 'wide'}-{name}{'-mak' * mak}"
    out = out if budget == BUDGET else out.with_name(f"{out.name}-{budget}")
    curate.run(
        embedded.tars(name, "seed"),
        [embedded.tars(each, "pool") for each in ([name] if plain else embedded.names)],
        budget,
        out,
        exclude=embedded.tars(name, "test"),
        reuse=embedded.embedded,
        settings={"select.strategy": "mak", "score.views": 2} if mak else {},
        until="select",
    )
    return out


def picked_with_labels(embedded: EmbeddedTasks, name: str, out: Path, budget: int) -> Path:
    """A list of the picks of someone who knows every label, and always tops up the smallest class."""
    pool = read_all(Run.read(str(out)), "pool", ["id", "source", "member"]).to_pylist()
    ids = {key_of(row["member"]): row["id"] for row in pool if task_of(row["source"]) == name}
    listed = out.with_suffix(".txt")
    listed.write_text("".join(f"{ids[key]}\n" for key in embedded.task(name).with_labels(budget)))
    return listed


def write_seed_labels(run: Run, labels: Sequence[str], table: Path) -> None:
    seed = read_all(run, "seed", ["id", "member"]).to_pylist()
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "label"), *((row["id"], labels[key_of(row["member"])]) for row in seed)])


def compared(
    embedded: EmbeddedTasks,
    name: str,
    out: Path,
    repeats: int,
    settings: dict[str, Any],
    picks: Sequence[str] = (),
    kind: type[KeepingHits] = KeepingHits,
) -> Result:
    with (embedded.tasks / name / "truth.csv").open() as file:
        truth = list(csv.DictReader(file))
    table = out.with_suffix(".csv")
    sets = {"eval_train": embedded.tars(name, "probe"), "eval_test": embedded.tars(name, "test")}
    with opened(str(out)) as run:
        write_seed_labels(run, [row["label"] for row in truth], table)
        amend(run, {}, sets | {"later_seed_labels": str(table)}, about_picks=False)
        with run.trying(changed(run.settings, SETTINGS | settings)):
            stage = kind(run, Workers(), Command(pick_lists=tuple(picks)))
            stage.rng_seeds = list(range(repeats))  # the command itself takes no fewer than two
            bring_up_to_date(stage)
    groups = [truth[key_of(ref.member)]["group"] for ref, _ in stage.probing.sets.test.crops]
    return Result(stage.linear, np.array(groups) == "tail")


def print_tables(results: dict[str, Result]) -> None:
    """Test sets are balanced, so the mean over tasks is the accuracy with each image's task in place of its class."""
    tasks = np.concatenate([np.full(len(result.in_tail), name) for name, result in results.items()])
    in_tail = np.concatenate([result.in_tail for result in results.values()])
    arms = next(iter(results.values())).hits
    hits = {arm: np.hstack([result.hits[arm] for result in results.values()]) for arm in arms}
    for title, rows in (("All classes", np.ones_like(in_tail)), ("Rarest third", in_tail)):
        columns = [title, *results, "Mean", "`fill`'s lead"]
        print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        for arm in sorted(hits, key=lambda arm: arm not in (START, SEED_ONLY, RANDOM)):
            cells = [f"{100 * hits[arm][:, rows & (tasks == name)].mean():.1f}" for name in results]
            mean = accuracy(hits[arm][:, rows].mean(axis=0), tasks[rows])
            lead = paired_difference(hits["fill"][:, rows], hits[arm][:, rows], tasks[rows])
            text = "" if arm == "fill" else difference_text(lead.record())
            print(f"| {arm} | {' | '.join(cells)} | {mean:.1f} | {text} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="holds judge.py and the tasks")
    parser.add_argument("out", type=Path, help="keeps the embedded images and the runs")
    parser.add_argument("--task", action="append", choices=BUDGETS)
    parser.add_argument("--plain", action="store_true", help="only the task's own pool")
    parser.add_argument("--mak", action="store_true", help="add MAK, with two views of every pool image")
    parser.add_argument("--with-labels", action="store_true", help="add a picker who knows the pool's labels")
    parser.add_argument("--budget", type=int, default=BUDGET)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], help="a setting of `curate compare`")
    arguments = parser.parse_args()
    embedded = EmbeddedTasks(arguments.tasks, arguments.out)
    results = {}
    for name in arguments.task or WIDE:
        run_of = partial(selected, embedded, name, arguments.budget, plain=arguments.plain)
        picks = [f"mak={run_of(mak=True)}/selection.parquet"] if arguments.mak else []
        out = run_of()
        if arguments.with_labels:
            picks.append(f"with labels={picked_with_labels(embedded, name, out, arguments.budget)}")
        results[name] = compared(embedded, name, out, arguments.repeats, parse_overrides(arguments.set), picks)
    print_tables(results)


if __name__ == "__main__":
    main()
