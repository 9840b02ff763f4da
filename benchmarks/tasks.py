"""Open-world tasks on stored features: the standard ones, and others redrawn from the same images.

Labels are used to draw tasks and to judge picks. A rule sees features, and only the labels that it asks for.
"""

import copy
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from embedded_tasks import BUDGETS, EmbeddedTasks

LEAST_TEST = 12
MOST_TEST = 50
"""Test images of a class in a redrawn task."""


@dataclass(frozen=True)
class Trial:
    """One task at one budget. `task` is the judge's `Task`; its arrays and `features` are indexed by an image's key."""

    data_set: str
    task: Any
    budget: int
    features: np.ndarray
    blocks: list[int]

    @cached_property
    def keys(self) -> np.ndarray:
        """The pool without its planted copies and junk, which the filters remove before any strategy runs."""
        return self.task.pool[~np.isin(self.task.kind[self.task.pool], ["copy", "junk"])]

    @property
    def seed(self) -> np.ndarray:
        return self.features[self.task.seed].astype(np.float32)

    @property
    def pool(self) -> np.ndarray:
        return self.features[self.keys].astype(np.float32)

    @property
    def seed_labels(self) -> list[str]:
        return self.task.label[self.task.seed].tolist()

    def answer(self, row: int) -> str | None:
        """What a person would say of a pool row."""
        key = self.keys[row]
        return str(self.task.label[key]) if self.task.kind[key] == "target" else None

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The accuracy with no picks, and with those of someone who knows every label."""
        return self.task.judge([])["accuracy"], self.task.judge(self.task.with_labels(self.budget))["accuracy"]

    def judged(self, rows: np.ndarray) -> np.ndarray:
        """The gain share of these pool rows, and the shares of them in tail classes and off target, in per cent."""
        result = self.task.judge(self.keys[rows])
        low, high = self.bounds
        return np.array(
            [100 * (result["accuracy"] - low) / (high - low), result["tail_share"], result["off_target_share"]]
        )


def standard(embedded: EmbeddedTasks) -> list[Trial]:
    features = embedded.features()
    return [Trial(name, embedded.task(name), BUDGETS[name], features[name], embedded.blocks) for name in features]


def redrawn(source: Trial, draw: int, *, one_in: int = 1) -> Trial:
    """Draw anew which classes are on target and which are rare, with the class sizes of the standard task.

    The pool keeps `one_in` of its on-target images. A large task keeps every second class, which saves time.
    """
    rng = np.random.default_rng([draw, list(BUDGETS).index(source.data_set)])
    task = copy.copy(source.task)
    usable = np.isin(task.kind, ["target", "near"])
    images = {
        name: rng.permutation(np.flatnonzero(usable & (task.label == name))) for name in np.unique(task.label[usable])
    }
    step = 2 if len(task.pool) > 4000 else 1
    in_pool = Counter(task.label[source.keys])
    sizes = [(count, in_pool[name]) for name, count in Counter(source.seed_labels).most_common()][step - 1 :: step]
    others = list(Counter(task.label[task.kind == "near"]).values())[::step]
    task.kind = task.kind.copy()
    task.group = np.full(len(usable), "none")
    seed, pool, test = [], [], []
    for rank, (count, supply) in enumerate(sizes):
        large = [name for name, keys in images.items() if len(keys) >= count + 0.6 * supply + LEAST_TEST]
        keys = images.pop(rng.choice(large) if large else max(images, key=lambda name: len(images[name])))
        task.kind[keys] = "target"
        task.group[keys] = ("head", "mid", "tail")[3 * rank // len(sizes)]
        held, taken, left = np.split(
            keys, np.cumsum([np.clip(len(keys) - count - supply, LEAST_TEST, MOST_TEST), count])
        )
        test.append(held)
        seed.append(taken)
        pool.append(left[:supply:one_in])
    for count, name in zip(others, rng.permutation(list(images)), strict=False):
        task.kind[images[name]] = "near"
        pool.append(images[name][:count])
    task.seed = np.sort(np.concatenate(seed))
    task.test = np.sort(np.concatenate(test))
    task.pool = rng.permutation(np.concatenate(pool))
    budget = source.budget // step // (1 if one_in == 1 else 3)
    return Trial(source.data_set, task, budget, source.features, source.blocks)


def print_table(title: str, trials: list[Trial], rows: dict[str, list[np.ndarray]]) -> None:
    """Each rule's `judged` figures for every trial, as means for each data set."""
    names = list(dict.fromkeys(trial.data_set for trial in trials))
    print(f"\n| {title} | {' | '.join(names)} | Mean |\n{'|---' * (len(names) + 2)}|")
    for rule, results in rows.items():
        by_set = [
            [each for trial, each in zip(trials, results, strict=True) if trial.data_set == name] for name in names
        ]
        means = [np.mean(each, axis=0) for each in by_set]
        cells = [f"{gain:.0f} / {off:.0f}" for gain, _, off in [*means, np.mean(means, axis=0)]]
        print(f"| {rule} | {' | '.join(cells)} |", flush=True)
