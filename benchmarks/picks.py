"""How good each rule's picks are, on stored features: python benchmarks/picks.py TASKS_FOLDER OUT [--table NAME]

A cell is the gain share, which is the part of a label-knowing picker's gain in accuracy that was reached, and then the
share of picks that are off target, both in per cent. The table of rivals needs the extra `benchmarks`.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import rivals
from embedded_tasks import EmbeddedTasks
from tasks import Trial, print_table, redrawn, standard

import curate
from curate.scoring.neighbours.search import unit

Rule = Callable[[Trial], np.ndarray]
DRAWS = (21, 22, 23)
"""They played no part in choosing the method or its constants."""


def default(trial: Trial, **options) -> np.ndarray:
    return curate.select(trial.seed, trial.pool, trial.budget, blocks=trial.blocks, **options).indices


def with_blocks(numbers: tuple[int, ...], trial: Trial) -> np.ndarray:
    seed, pool = (np.split(rows, np.cumsum(trial.blocks)[:-1], axis=1) for rows in (trial.seed, trial.pool))
    seed, pool = (np.hstack([blocks[number] for number in numbers]) for blocks in (seed, pool))
    return curate.select(seed, pool, trial.budget, blocks=[trial.blocks[number] for number in numbers]).indices


def in_rounds(rounds: int, trial: Trial, *, seed_labels: bool = True) -> np.ndarray:
    answers: dict[int, str | None] = {}
    labels = trial.seed_labels if seed_labels else None
    for turn in range(1, rounds + 1):
        budget = trial.budget * turn // rounds - len(answers)
        picks = curate.select(trial.seed, trial.pool, budget, blocks=trial.blocks, seed_labels=labels, answers=answers)
        answers |= {row: trial.answer(row) for row in picks.indices.tolist()}
    return np.array(list(answers))


def on_embeddings(rule: Callable[[np.ndarray, np.ndarray, int], np.ndarray], trial: Trial) -> np.ndarray:
    return rule(unit(trial.seed[:, : trial.blocks[0]]), unit(trial.pool[:, : trial.blocks[0]]), trial.budget)


def on_all_features(rule: Callable[[np.ndarray, np.ndarray, int], np.ndarray], trial: Trial) -> np.ndarray:
    return rule(unit(trial.seed), unit(trial.pool), trial.budget)


def margin(trial: Trial) -> np.ndarray:
    return on_embeddings(lambda s, p, n: rivals.margin_sampling(s, trial.seed_labels, p, n, 5, trial.answer), trial)


def strategy(name: str, trial: Trial) -> np.ndarray:
    return on_embeddings(lambda seed, pool, budget: curate.select(seed, pool, budget, name).indices, trial)


def show(title: str, trials: list[Trial], rules: dict[str, Rule], random_draws: int = 0) -> None:
    rows = {name: [trial.judged(rule(trial)) for trial in trials] for name, rule in rules.items()}
    if random_draws:
        rng = np.random.default_rng(0)
        draws = [
            [rng.choice(len(each.keys), each.budget, replace=False) for _ in range(random_draws)] for each in trials
        ]
        rows["random"] = [np.mean(list(map(each.judged, own)), axis=0) for each, own in zip(trials, draws, strict=True)]
    print_table(title, trials, rows)


def redraws(trials: list[Trial], draws: tuple[int, ...] = DRAWS) -> list[Trial]:
    return [redrawn(trial, draw) for trial in trials for draw in draws]


def rivals_table(trials: list[Trial]) -> None:
    others = {
        "MaxHerding, gated": rivals.max_herding,
        "ProbCover, gated": rivals.prob_cover,
        "SimCore": rivals.simcore,
        "each seed image's nearest in turn": rivals.nearest_in_turn,
    }
    rules: dict[str, Rule] = {"`fill`": default, "`fill`, embedding alone": partial(with_blocks, (0,))}
    rules |= {name: partial(on_embeddings, rule) for name, rule in others.items()}
    rules["MaxHerding, gated, all features"] = partial(on_all_features, rivals.max_herding)
    rules |= {f"`{name}`": partial(strategy, name) for name in ("colt", "k-center", "nearest")}
    show("Standard tasks", trials, rules)


def redrawn_table(trials: list[Trial]) -> None:
    rules: dict[str, Rule] = {
        "`fill`": default,
        "without the second encoder": partial(with_blocks, (0, 1, 2)),
        "embedding alone": partial(with_blocks, (0,)),
    }
    show("Redrawn tasks", redraws(trials), rules, random_draws=2)


def labels_table(trials: list[Trial]) -> None:
    rules: dict[str, Rule] = {
        "seed labels, one round": partial(in_rounds, 1),
        "seed labels, five rounds": partial(in_rounds, 5),
        "margin sampling, five rounds": margin,
    }
    show("Standard tasks", trials, rules | {"answers alone, five rounds": partial(in_rounds, 5, seed_labels=False)})
    show("Redrawn tasks", redraws(trials, DRAWS[:2]), rules)


def unrelated_table(trials: list[Trial]) -> None:
    """How many picks a pool gives that holds nothing on target."""
    print("\n| Seed set | Its own off-target classes | Another data set |\n|---|---|---|")
    for trial, other in zip(trials, trials[2:] + trials[:2], strict=True):
        pools = trial.pool[trial.task.kind[trial.keys] != "target"], other.pool[:3000]
        counts = [len(curate.select(trial.seed, pool, trial.budget, blocks=trial.blocks).indices) for pool in pools]
        print(f"| {trial.data_set} | {counts[0]} of {trial.budget} | {counts[1]} of {trial.budget} |", flush=True)


TABLES = {"rivals": rivals_table, "redrawn": redrawn_table, "labels": labels_table, "unrelated": unrelated_table}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="holds judge.py and the tasks")
    parser.add_argument("out", type=Path, help="keeps the embedded images")
    parser.add_argument("--table", action="append", choices=TABLES, help="print only this table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the judge's classifier stops at a fixed number of steps, and says so
    tasks = standard(EmbeddedTasks(arguments.tasks, arguments.out))
    for table in arguments.table or TABLES:
        TABLES[table](tasks)
