"""Fit the constants of `fill` that need no labels: python benchmarks/fit_constants.py TASKS_FOLDER OUT

Redrawn tasks are picked from with random constants, each between half and twice its present value. A parabola in each
constant's logarithm is fitted to the results, and its best point is taken. That is done once on all data sets, and once
without each of them. The last table judges every data set with the constants that were fitted without it.
"""

import argparse
import warnings
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from embedded_tasks import EmbeddedTasks
from picks import redraws
from tasks import Trial, print_table, redrawn, standard

from curate.scoring.constants import CONSTANTS, Constants
from curate.scoring.fit import fit
from curate.scoring.fitted import place
from curate.scoring.landmarks import landmark_graph
from curate.scoring.neighbours.search import unit
from curate.selection.fill import fill

NAMES = [field.name for field in fields(Constants)][:10]
"""Those that need no labels."""
OCTAVES = np.array([0.4, *[1.0] * 9])
"""How far each constant is varied either way. The first is a threshold, and moves the picks much more."""
OFF_TARGET_COST = 0.15
"""Points of gain share for each per cent of picks that are off target, and so waste a person's time."""
DOUBT = 2.0
"""Standard errors by which each parabola is bent down, so that chance moves no constant to the end of its range."""


class Picker:
    """Picks from one trial with any constants. The graph depends on none of them, and is made once."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.pool = unit(trial.pool)
        self.ids = np.arange(len(self.pool), dtype=np.uint64)
        options = {"pool_size": len(self.pool), "rng_seed": 0, "blocks": trial.blocks}
        self.graph = landmark_graph(unit(trial.seed), self.pool, self.ids, **options)

    def judged(self, constants: Constants) -> np.ndarray:
        fitted = fit(self.graph, constants=constants)
        picks = fill(fitted, place(fitted, self.pool), self.ids, self.trial.budget, diversity=constants.diversity)
        return self.trial.judged(picks.rows)


def moved(steps: np.ndarray) -> Constants:
    """The constants at `steps` from -1 to 1 through their ranges."""
    factors = 2 ** (steps * OCTAVES)
    return replace(CONSTANTS, **{name: getattr(CONSTANTS, name) * by for name, by in zip(NAMES, factors, strict=True)})


def tried(trial: Trial, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The terms (count, 2C) of the parabolas and the results (count,), each less its mean over this trial."""
    picker = Picker(trial)
    steps = rng.choice([-1.0, 0.0, 1.0], (count, len(NAMES)))
    results = np.array([picker.judged(moved(each)) @ [1, 0, -OFF_TARGET_COST] for each in steps])
    terms = np.hstack([steps, steps**2])
    return terms - terms.mean(axis=0), results - results.mean()


def best(tries: list[tuple[np.ndarray, np.ndarray]]) -> Constants:
    terms, results = map(np.concatenate, zip(*tries, strict=True))
    slope, curve = np.split(np.linalg.lstsq(terms, results)[0], 2)
    grid = np.linspace(-1, 1, 21)[:, None]
    doubt = DOUBT * results.std() / np.sqrt(len(results))
    return moved(grid[np.argmax(slope * grid + (curve - doubt) * grid**2, axis=0), 0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="holds judge.py and the tasks")
    parser.add_argument("out", type=Path, help="keeps the embedded images")
    parser.add_argument("--tries", type=int, default=20, help="for each of four redrawn tasks a data set")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the judge's classifier stops at a fixed number of steps, and says so
    trials = standard(EmbeddedTasks(arguments.tasks, arguments.out))
    rng = np.random.default_rng(0)
    tries = {}
    for trial in trials:
        drawn = [*(redrawn(trial, draw) for draw in range(3)), redrawn(trial, 3, one_in=5)]
        tries[trial.data_set] = [tried(each, arguments.tries, rng) for each in drawn]
    without = {left: best([one for name in tries if name != left for one in tries[name]]) for left in [*tries, "none"]}
    print(f"| Left out | {' | '.join(NAMES)} |\n{'|---' * (len(NAMES) + 1)}|")
    for left, constants in without.items():
        print(f"| {left} | {' | '.join(f'{getattr(constants, name):.2f}' for name in NAMES)} |", flush=True)
    for title, judged in (("Standard tasks", trials), ("Redrawn tasks", redraws(trials))):
        print_table(title, judged, {"left out": [Picker(each).judged(without[each.data_set]) for each in judged]})


if __name__ == "__main__":
    main()
