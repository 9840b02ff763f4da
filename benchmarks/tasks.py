"""Labelled open-world tasks on stored embeddings: the four standard ones, and others redrawn from the same images.

A tasks folder holds `judge.py` and one folder each for `caltech` and `cifar`. Labels are used to draw tasks and to
judge picks; a strategy sees only embeddings and ECLE.
"""

import copy
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# CIFAR-100 classes that are easily mistaken for each other: a stand-in for a fine-grained task.
MAMMALS = (
    "bear beaver camel cattle chimpanzee elephant fox hamster kangaroo leopard lion mouse otter porcupine possum "
    "rabbit raccoon seal shrew skunk squirrel tiger wolf dolphin whale"
)


@dataclass(frozen=True)
class Trial:
    """One task at one budget. `task` is the judge's `Task`, whose arrays are indexed by an image's key."""

    name: str
    task: Any
    budget: int
    ecle: np.ndarray  # by key

    @property
    def keys(self) -> np.ndarray:
        """The pool without its planted copies and junk, which the filters remove before any strategy runs."""
        return self.task.pool[~np.isin(self.task.kind[self.task.pool], ["copy", "junk"])]


def load(folder: Path, name: str, budget: int) -> Trial:
    spec = importlib.util.spec_from_file_location("judge", folder / "judge.py")
    assert spec and spec.loader
    judge = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(judge)
    return Trial(name, judge.Task(folder / name), budget, np.load(folder / name / "ecle.npy")[:, 1])


def thinned(source: Trial, name: str, budget: int, one_in: int) -> Trial:
    """Keep one in `one_in` of the pool's on-target images."""
    task = copy.copy(source.task)
    original = task.original[task.pool]
    task.pool = task.pool[
        (task.kind[original] != "target") | (task.split[original] != "pool") | (original % one_in == 0)
    ]
    return Trial(name, task, budget, source.ecle)


def redrawn(
    source: Trial,
    name: str,
    budget: int,
    *,
    classes: int,
    most: int,
    least: int,
    among: Sequence[str] = (),
    pool_decay: float = 1,
    rng_seed: int = 0,
) -> Trial:
    """Draw anew which classes are on target and which are rare.

    Seed counts fall geometrically from `most` to `least`. The pool takes what the seed and test sets leave; the
    rarest class keeps the share `pool_decay` of that. The stored ECLE belongs to another seed set and is left out.
    """
    rng = np.random.default_rng(rng_seed)
    task = copy.copy(source.task)
    usable = np.isin(task.kind, ["target", "near"]) & (np.isin(task.label, among) if among else True)
    labels = np.unique(task.label[usable])
    images = {label: rng.permutation(np.flatnonzero(usable & (task.label == label))) for label in labels}
    task.kind = task.kind.copy()
    task.group = np.full(len(usable), "none")
    seed = []
    pool = [np.flatnonzero(task.kind == "far")]
    test = []
    for rank, count in enumerate(np.geomspace(most, least, classes).round().astype(int)):
        large = [label for label, keys in images.items() if len(keys) >= 2 * count + 10]
        keys = images.pop(rng.choice(large) if large else max(images, key=lambda label: len(images[label])))
        task.kind[keys] = "target"
        task.group[keys] = ("head", "mid", "tail")[3 * rank // classes]
        held, taken, left = np.split(keys, np.cumsum([min(35, len(keys) // 3), count]))
        test.append(held)
        seed.append(taken)
        pool.append(left[: round(min(len(left), 60 + count) * pool_decay ** (rank / classes))])
    for keys in images.values():
        task.kind[keys] = "near"
        pool.append(keys[:60])
    task.seed = np.sort(np.concatenate(seed))
    task.test = np.sort(np.concatenate(test))
    task.pool = rng.permutation(np.concatenate(pool))
    return Trial(name, task, budget, np.full(len(usable), np.nan))


def standard(folder: Path) -> list[Trial]:
    caltech, cifar = load(folder, "caltech", 300), load(folder, "cifar", 600)
    return [caltech, cifar, thinned(caltech, "thin caltech", 100, 5), thinned(cifar, "thin cifar", 200, 5)]


def extra(folder: Path, rng_seed: int = 0) -> Iterator[Trial]:
    """Tasks that break what a constant might assume: class count, seed size, budget and on-target share."""
    caltech, cifar = load(folder, "caltech", 300), load(folder, "cifar", 600)
    draws: dict[str, tuple[Trial, int, dict[str, Any]]] = {
        "caltech, other rare classes": (caltech, 200, {"classes": 50, "most": 40, "least": 2}),
        "cifar, other rare classes": (cifar, 400, {"classes": 50, "most": 100, "least": 2}),
        "5 classes": (cifar, 60, {"classes": 5, "most": 150, "least": 3}),
        "seed of 30": (cifar, 60, {"classes": 8, "most": 10, "least": 1}),
        "seed of 2,000": (cifar, 300, {"classes": 40, "most": 200, "least": 4}),
        "80 classes": (cifar, 400, {"classes": 80, "most": 40, "least": 2}),
        "balanced seed": (cifar, 300, {"classes": 40, "most": 8, "least": 8}),
        "long-tailed pool": (cifar, 200, {"classes": 30, "most": 100, "least": 3, "pool_decay": 0.25}),
        "mammals only": (cifar, 100, {"classes": 13, "most": 60, "least": 3, "among": MAMMALS.split()}),
    }
    for number, (name, (source, budget, shape)) in enumerate(draws.items()):
        yield redrawn(source, name, budget, rng_seed=100 * rng_seed + number, **shape)
    yield Trial("budget 0.5%", cifar.task, 50, cifar.ecle)
    yield Trial("budget 30%", caltech.task, 1400, caltech.ecle)
    yield thinned(caltech, "caltech, 2% on target", 24, 47)
    yield thinned(cifar, "cifar, 2% on target", 50, 59)
