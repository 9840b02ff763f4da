"""From hits on test images to accuracies, class groups and paired differences: functions of arrays.

Accuracy is in per cent and is the mean over classes, so that a lopsided test set does not hide the tail.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

GROUPS = ("many", "medium", "few")


@dataclass(frozen=True)
class Difference:
    """In points of accuracy, with its 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "no measurable gain"

    def record(self) -> dict[str, float | str]:
        return {name: round(value, 2) for name, value in vars(self).items()} | {"verdict": self.verdict}


def class_groups(seed_counts: np.ndarray) -> tuple[np.ndarray, str]:
    """Each class's place in `GROUPS` (C,), from its seed images (C,), and the rule in words."""
    groups = (seed_counts <= 100).astype(int) + (seed_counts < 20)
    if len(set(groups)) == len(GROUPS):
        return groups, "over 100, 20 to 100, and under 20 seed images"
    _, place, equals = np.unique(-seed_counts, return_inverse=True, return_counts=True)
    ranks = (equals.cumsum() - equals / 2)[place]  # classes of equal size stay together
    return (3 * ranks / len(ranks)).astype(int), "thirds of the classes by their seed images"


def accuracy(hits: np.ndarray, labels: np.ndarray) -> float:
    return float(hits @ _weights(labels))


def accuracies(hits: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, float | None]:
    """For `all` classes and each group, None if it has no test image, and the groups' standard deviation `std`."""
    found = {}
    for place, name in enumerate(GROUPS):
        rows = groups[labels] == place
        if rows.any():
            found[name] = accuracy(hits[rows], labels[rows])
    figures = {"all": accuracy(hits, labels), **found, "std": float(np.std(list(found.values())))}
    return {name: round(figures[name], 2) if name in figures else None for name in ("all", *GROUPS, "std")}


def paired_difference(hits: np.ndarray, baseline: np.ndarray, labels: np.ndarray) -> Difference:
    """`hits` less `baseline`, both (R, T) over the same R random seeds and T test images.

    The interval counts both kinds of luck, the seeds' and the test images', with Welch's degrees of freedom. Seeds
    alone would call one lucky test image a certain gain whenever they agree.
    """
    change = hits - baseline
    weights = _weights(labels)
    by_seed = change @ weights  # (R,)
    mean = float(by_seed.mean())
    from_images = np.sum((weights * (change.mean(axis=0) - mean / 100)) ** 2) * len(labels) / max(len(labels) - 1, 1)
    terms = [(from_images, max(len(labels) - 1, 1))]  # (variance, degrees of freedom)
    if len(by_seed) > 1:
        terms.append((by_seed.var(ddof=1) / len(by_seed), len(by_seed) - 1))
    variance = sum(term for term, _ in terms)
    if variance == 0:
        return Difference(mean, mean, mean)
    freedom = variance**2 / sum(term**2 / degrees for term, degrees in terms)
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return Difference(mean, mean - margin, mean + margin)


def _weights(labels: np.ndarray) -> np.ndarray:
    """Each image's points (T,), which add up to 100 and to the same in every class."""
    _, places, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return 100 / (len(sizes) * sizes[places])
