"""How good each strategy's picks are, as Markdown tables: python benchmarks/picks.py TASKS_DIR

Gain share is the part of a label-knowing picker's gain in accuracy that was reached without labels.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightly_mundig import Selection
from tasks import Trial, extra, standard

import curate
from curate.scoring.fit import Fitted, fit, place
from curate.scoring.neighbours.search import nearest
from curate.selection.fill import fill

Runs = list[np.ndarray]
"""Rows of `Trial.keys`, one array for each random seed tried."""
DRAWS = (7, 8, 9)
"""Draws of the extra tasks that played no part in choosing the method's constants."""


def strategy(name: str, trial: Trial, random_seeds: int = 1) -> Runs:
    seed = trial.task.x[trial.task.seed]
    pool = trial.task.x[trial.keys]
    ecle = trial.ecle[trial.keys]
    select = partial(curate.select, seed, pool, trial.budget, name, ecle=ecle if np.isfinite(ecle).all() else None)
    return [select(random_seed=number).indices for number in range(random_seeds)]


def mundig(trial: Trial, *, weighted: bool) -> Runs:
    seed, pool = trial.task.x[trial.task.seed], trial.task.x[trial.keys]
    x = np.concatenate([seed, pool])
    selection = Selection()
    selection.add_diversifying_strategy(x, 1.0)
    if weighted:
        selection.add_weighting_strategy(nearest(x, seed, 1)[0][:, 0].clip(0).tolist(), 1.0)
    rows = np.array(selection.run_selection(list(range(len(seed))), len(x), len(seed) + trial.budget))
    return [rows[rows >= len(seed)] - len(seed)]


def strategies(trial: Trial) -> Iterator[tuple[str, Runs]]:
    yield "`fill`", strategy("fill", trial)  # it draws nothing at these sizes
    for name in ("mak", "colt", "random"):
        yield f"`{name}`", strategy(name, trial, 3)
    for name in ("k-center", "nearest"):
        yield f"`{name}`", strategy(name, trial)
    yield "lightly-mundig, diversity", mundig(trial, weighted=False)
    yield "lightly-mundig, diversity and similarity", mundig(trial, weighted=True)


def ablations(trial: Trial) -> Iterator[tuple[str, Runs]]:
    task = trial.task
    budget = trial.budget
    pool = task.x[trial.keys]
    ids = np.arange(len(trial.keys), dtype=np.uint64)
    ecle = trial.ecle[trial.keys]
    fitting = partial(fit, task.x[task.seed], pool, ids, pool_size=len(pool), rng_seed=0)
    fitted = fitting()

    def picks(fitted: Fitted, **options: Any) -> Runs:
        return [fill(fitted, place(fitted, pool), ids, budget, **options).rows]

    yield "all three aims, no ECLE", picks(fitted)
    for aim in ("tailness", "proximity", "diversity"):
        yield f"without {aim}", picks(fitted, **{aim: 0})
    for ecle_weight in (0.1, 0.3):
        yield f"ECLE at {ecle_weight}", picks(fitted, ecle=ecle, ecle_weight=ecle_weight)
    yield "in 8 independent partitions", picks(fitted, partitions=8)
    labels = np.unique(task.label[task.seed], return_inverse=True)[1]
    yield "with the seed set's labels", picks(fitting(seed_labels=labels))


def bounds(trial: Trial) -> np.ndarray:
    """The accuracy with no picks, and with those of someone who knows every label."""
    return np.array([trial.task.judge(picks)["accuracy"] for picks in ([], trial.task.with_labels(trial.budget))])


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def on_standard_tasks(rules: Callable[[Trial], Iterator[tuple[str, Runs]]], folder: Path) -> None:
    """A cell holds accuracy / % of picks in tail classes / % off target."""
    trials = standard(folder)
    cells = {}
    shares = {}
    for trial in trials:
        task = trial.task
        low, high = bounds(trial)
        selections = {name: [trial.keys[rows] for rows in runs] for name, runs in rules(trial)}
        if rules is strategies:
            selections |= {"seed set only": [[]], "knowing every label": [task.with_labels(trial.budget)]}
        for name, picks in selections.items():
            result = task.mean(picks)
            cell = f"{result['accuracy']:.1f} / {result['tail_share']:.0f} / {result['off_target_share']:.0f}"
            cells.setdefault(name, []).append(cell)
            shares.setdefault(name, []).append((result["accuracy"] - round(low, 1)) / (round(high, 1) - round(low, 1)))
    rows = ([name, *cells[name], f"{np.mean(shares[name]):.0%}"] for name in cells)
    print_table(["Rule", *(trial.name for trial in trials), "Mean gain share"], rows)


def _extra_row(draws: tuple[Trial, ...]) -> list[str]:
    draws = draws[:1] if draws[0].task.seed.tolist() == draws[1].task.seed.tolist() else draws
    low, high = np.mean([bounds(trial) for trial in draws], 0)
    cells = []
    for rule in (lambda t: t.task.random(t.budget, 3), lambda t: [t.keys[strategy("fill", t)[0]]]):
        results = [trial.task.mean(rule(trial)) for trial in draws]
        mean = {name: np.mean([result[name] for result in results]) for name in results[0]}
        share = f"{(mean['accuracy'] - low) / (high - low):.0%}" if high - low >= 1 else "-"  # else it is all chance
        cells.append(f"{share} / {mean['tail_share']:.0f} / {mean['off_target_share']:.0f}")
    return [draws[0].name, f"{low:.1f} to {high:.1f}", *cells, f"{mean['picks']:.0f} of {draws[0].budget}"]


def on_extra_tasks(folder: Path) -> None:
    """A cell holds gain share / % of picks in tail classes / % off target."""
    rows = map(_extra_row, zip(*(extra(folder, number) for number in DRAWS), strict=True))
    print_table(["Task", "Accuracy, seed set to every label", "Random", "`fill`", "Picks"], rows)


def on_unrelated_pools(folder: Path) -> None:
    caltech, cifar = standard(folder)[:2]
    rows = []
    for source, other in ((caltech, caltech), (caltech, cifar), (cifar, cifar)):
        pool = other.task.x[other.keys[other.task.kind[other.keys] != "target"]]
        picks = curate.select(source.task.x[source.task.seed], pool, source.budget).indices
        rows.append(
            [source.name, f"{len(pool):,} off-target images of {other.name}", f"{len(picks)} of {source.budget}"]
        )
    print_table(["Seed set", "Pool", "Picks"], rows)


TABLES = {
    "strategies": partial(on_standard_tasks, strategies),
    "ablations": partial(on_standard_tasks, ablations),
    "extra": on_extra_tasks,
    "unrelated": on_unrelated_pools,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds judge.py, caltech/ and cifar/")
    parser.add_argument("--table", action="append", choices=TABLES, help="print only this table")
    arguments = parser.parse_args()
    for table in arguments.table or TABLES:
        TABLES[table](arguments.folder)
