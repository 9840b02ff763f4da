"""The seed set's labels, where the user gave them."""

import numpy as np

from ..data.annotations.labels import own_labels, table_labels
from ..errors import InputError
from .embeddings import NAMED_COLUMNS, named, read_all
from .record import Run


def seed_label_names(run: Run, *, for_selection: bool = False) -> list[str | None] | None:
    """Each seed row's label; None without `--seed-labels`.

    `for_selection` ignores labels that were given only to retrain, evaluate or compare.
    """
    location = run.inputs.seed_labels if for_selection else run.inputs.any_seed_labels
    if location is None:
        return None
    images = named(read_all(run, "seed", NAMED_COLUMNS))
    labels = own_labels(images) if location in run.inputs.seed_set else table_labels(location, images)
    if not labels:
        raise InputError(f"{location} gives no seed image a label. Use class folders, .cls fields or a table.")
    return [labels.get(ref.id) for ref, _ in images]


def seed_classes(run: Run, *, for_selection: bool = False) -> np.ndarray | None:
    """Each seed row's class number (S,), in the order of the sorted labels; -1 where it has none."""
    names = seed_label_names(run, for_selection=for_selection)
    if names is None:
        return None
    numbers: dict[str | None, int] = {name: i for i, name in enumerate(sorted(set(filter(None, names))))}
    return np.array([numbers.get(name, -1) for name in names])
