"""The seed set's labels, where the user gave them."""

import numpy as np

from ..data.annotations.labels import own_labels, table_labels
from ..data.locations import root_of
from ..data.samples import Ref
from ..errors import InputError
from .embeddings import NAMED_COLUMNS, named, read_all
from .record import Run


def seed_label_names(run: Run, *, for_selection: bool = False) -> list[str | None] | None:
    """Each seed row's label; None without `--seed-labels`.

    `for_selection` ignores labels that were given only to retrain, evaluate or compare.
    """
    sources = run.inputs.listed("seed_labels" if for_selection else "any_seed_labels")
    if not sources:
        return None
    images = named(read_all(run, "seed", NAMED_COLUMNS))
    members = {ref.id: ref.member for ref, _ in images}
    labels: dict[str, str] = {}
    for location in sources:
        if location not in run.inputs.seed_set:
            found = table_labels(location, images)
        else:
            found = own_labels(_lying_in(location, images) if len(sources) > 1 else images)
        if not found:
            raise InputError(f"{location} gives no seed image a label. Use class folders, .cls fields or a table.")
        spelt = {name.casefold(): name for name in labels.values() if len(name) > 1}
        for image, typed in found.items():
            label = spelt.get(typed.casefold(), typed)
            if labels.setdefault(image, label) != label:
                raise InputError(
                    f"{location} gives {members[image]} the label {label!r}, and an earlier --seed-labels gives it "
                    f"{labels[image]!r}. Keep one."
                )
    return [labels.get(ref.id) for ref, _ in images]


def _lying_in(location: str, images: list[tuple[Ref, dict[str, str]]]) -> list[tuple[Ref, dict[str, str]]]:
    """The images under one location of the seed set. Those of a list may lie anywhere, so then all."""
    folder = f"{root_of(location)}/"
    return [image for image in images if f"{image[0].source}/".startswith(folder)] or images


def seed_classes(run: Run, *, for_selection: bool = False) -> np.ndarray | None:
    """Each seed row's class number (S,), in the order of the sorted labels; -1 where it has none."""
    names = seed_label_names(run, for_selection=for_selection)
    if names is None:
        return None
    numbers: dict[str | None, int] = {name: i for i, name in enumerate(sorted(set(filter(None, names))))}
    return np.array([numbers.get(name, -1) for name in names])
