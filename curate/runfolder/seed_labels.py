"""The seed set's labels, where the user gave them: for its images, or as the classes of its boxes."""

from collections.abc import Set

import numpy as np

from ..data.annotations.labels import own_labels, table_labels
from ..data.locations import root_of
from ..data.samples import Ref
from ..errors import InputError
from .boxes import annotations_of
from .embeddings import NAMED_COLUMNS, named, read_all, read_images
from .record import Run

COARSE = frozenset({"animal", "person", "vehicle"})
"""MegaDetector's classes. As labels they would make all animals one concept, and people a rare one."""
SHARED_BOXES = 0.75
"""With at least this share of its boxes in the seed set's classes, a pool was annotated for the same task."""


def seed_label_names(run: Run, *, for_selection: bool = False) -> list[str | None] | None:
    """Each seed row's label; None without `--seed-labels` and without classes of boxes.

    `for_selection` ignores labels that were given only to retrain, evaluate or compare.
    """
    sources = run.inputs.listed("seed_labels" if for_selection else "any_seed_labels")
    if sources:
        labels = _given(run, sources)
        return [labels.get(image) for image in read_all(run, "seed", ["image"])["image"].to_pylist()]
    return read_all(run, "seed", ["label"])["label"].to_pylist() if has_box_classes(run) else None


def seed_image_labels(run: Run) -> list[str | None] | None:
    """The same for each seed image, by id. One with several boxes has the class of the leading one."""
    if sources := run.inputs.listed("any_seed_labels"):
        labels = _given(run, sources)
        return [labels.get(image) for image in read_images(run, "seed", ["id"])["id"].to_pylist()]
    if not has_box_classes(run):
        return None
    images = map(annotations_of, read_images(run, "seed", ["annotations"])["annotations"].to_pylist())
    return [max(boxes, key=lambda box: box.rank).label if boxes else None for boxes in images]


def boxes_by_class(run: Run, role: str) -> dict[str, int]:
    counts = run.stages["embed"].counts.get("boxes_by_class", {}) if "embed" in run.stages else {}
    return {name: count for name, count in counts.get(role, {}).items() if name}


def has_box_classes(run: Run) -> bool:
    """Whether the classes of the seed set's boxes tell its objects apart. One class for all does not."""
    return tell_apart(boxes_by_class(run, "seed").keys()) or bool(lacking_classes(run))


def lacking_classes(run: Run) -> list[str]:
    """The classes that only the pool's boxes have. In a pool that was annotated for another task, none counts."""
    seed, pool = (boxes_by_class(run, role) for role in ("seed", "pool"))
    shared = sum(pool.get(name, 0) for name in seed)
    if run.inputs.seed_labels or shared < SHARED_BOXES * sum(pool.values()) or not tell_apart({*seed, *pool}):
        return []
    return sorted(pool.keys() - seed.keys())


def tell_apart(classes: Set[str]) -> bool:
    return len(classes) > 1 and not classes <= COARSE


def _given(run: Run, sources: list[str]) -> dict[str, str]:
    """By image id."""
    images = named(read_images(run, "seed", NAMED_COLUMNS))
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
    return labels


def _lying_in(location: str, images: list[tuple[Ref, dict[str, str]]]) -> list[tuple[Ref, dict[str, str]]]:
    """The images under one location of the seed set. Those of a list may lie anywhere, so then all."""
    folder = f"{root_of(location)}/"
    return [image for image in images if f"{image[0].source}/".startswith(folder)] or images


def seed_classes(run: Run) -> np.ndarray | None:
    """Each seed image's class number, in the order of the sorted labels; -1 where it has none."""
    names = seed_image_labels(run)
    if names is None:
        return None
    numbers: dict[str | None, int] = {name: i for i, name in enumerate(sorted(set(filter(None, names))))}
    return np.array([numbers.get(name, -1) for name in names])
