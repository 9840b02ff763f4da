"""The labels and answers that are given to `curate.select`, checked and numbered."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ..errors import InputError
from ..scoring.landmarks import NOT_MINE, UNKNOWN


@dataclass(frozen=True)
class Labels:
    classes: list[Hashable]
    """In the order of their numbers."""
    seed: np.ndarray  # (S,) class numbers, or `UNKNOWN`
    answered: np.ndarray  # (A,) pool rows, in rising order
    answers: np.ndarray  # (A,) class numbers, or `NOT_MINE`

    @classmethod
    def of(
        cls, seed: Sequence[Hashable | None] | None, answers: Mapping[int, Hashable | None], seeds: int, pool: int
    ) -> "Labels":
        """For a seed set and a pool of these sizes."""
        given = [None] * seeds if seed is None else [_plain(label) for label in seed]
        if len(given) != seeds or isinstance(seed, str):
            raise InputError(f"seed_labels must hold a label or None for each of the {seeds} seed rows.")
        if not isinstance(answers, Mapping):
            raise InputError("answers must map pool rows to a label, or to None for not mine.")
        for row in answers:
            if not (isinstance(row, Integral) and 0 <= int(row) < pool):
                raise InputError(f"The keys of answers must be pool rows from 0 to {pool - 1}, not {row!r}.")
        rows = sorted(answers)
        answered = [_plain(answers[row]) for row in rows]
        classes = sorted({*given, *answered} - {None}, key=repr)
        numbers = {label: number for number, label in enumerate(classes)}
        return cls(
            classes,
            np.array([numbers.get(label, UNKNOWN) for label in given], int),
            np.array(rows, int),
            np.array([numbers.get(label, NOT_MINE) for label in answered], int),
        )


def _plain(label: object) -> Hashable | None:
    """A NumPy or torch scalar as its value, and a data frame's NaN as None."""
    value = label.item() if hasattr(label, "item") and np.size(label) == 1 else label  # type: ignore[arg-type]
    if not isinstance(value, Hashable):
        raise InputError(f"A label must be a text or a number, not {value!r}.")
    return None if isinstance(value, float) and np.isnan(value) else value
