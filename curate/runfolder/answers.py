"""`answers.parquet`: the labels that people gave to picks, by image id, so that they outlast any export."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pyarrow as pa

from .. import storage
from ..errors import InputError
from . import paths
from .labelling.spelling import NOT_MINE, likely_typos, spelt_as_known, tidy
from .manifest import Manifest, set_aside
from .picks_table import PicksTable, read_picks_table
from .record import Run
from .seed_labels import seed_label_names

__all__ = ["NOT_MINE", "all_answers", "class_names", "harvest", "labels_of", "record_answers"]

SCHEMA = pa.schema(dict.fromkeys(["id", "label", "in_table"], pa.string()))


@dataclass(frozen=True)
class Answer:
    label: str
    """Empty if the label was taken back."""
    in_table: str
    """What the image's cell in `picks.csv` held when it was last read. Only a cell that differs from it is news."""


def read_answers(run: Run) -> dict[str, Answer]:
    """By image id."""
    if not storage.exists(run.path(paths.ANSWERS)):
        return {}
    rows = storage.read_table(run.path(paths.ANSWERS), SCHEMA.names).to_pylist()
    return {row["id"]: Answer(row["label"] or "", row["in_table"] or "") for row in rows}


def write_answers(run: Run, answers: dict[str, Answer]) -> None:
    rows = [{"id": image, **vars(answer)} for image, answer in sorted(answers.items())]
    storage.write_table(run.path(paths.ANSWERS), pa.Table.from_pylist(rows, SCHEMA))


def labels_of(run: Run) -> dict[str, str]:
    """The label of each image that has one, by id."""
    return {image: answer.label for image, answer in read_answers(run).items() if answer.label}


def all_answers(run: Run) -> dict[str, str]:
    """By image id, a class or `NOT_MINE`: this round's answers and every earlier round's. The later one wins."""
    answers: dict[str, str] = {}
    for root in run.inputs.after:
        if storage.exists(storage.join(root, paths.RECORD)):
            answers |= all_answers(Run.read(root))
    return answers | labels_of(run)


def class_names(run: Run) -> list[str]:
    """The classes that the seed labels and the answers of all rounds name, sorted."""
    return sorted({*filter(None, seed_label_names(run) or ()), *all_answers(run).values()} - {NOT_MINE})


def record_answers(run: Run, answers: Mapping[str, str], new_classes: Collection[str] = ()) -> list[str]:
    """Keep answers by image id: a class, `NOT_MINE`, or "" to take one back. Returns the new classes. The lock is held.

    A likely typo of a known class refuses them all, unless it is among `new_classes`.
    """
    harvest(run)
    known = class_names(run)
    spelt = spelt_as_known(answers.values(), known, new_classes)
    labels = {image: spelt[label] for image, label in answers.items()}
    for typo, meant in likely_typos(labels.values(), {*known, *map(tidy, new_classes)}).items():
        raise InputError(f"{typo!r} looks like a typo of {meant!r}. Correct it, or name it as a new class.")
    before = read_answers(run)
    given = {image: Answer(label, before[image].in_table if image in before else "") for image, label in labels.items()}
    write_answers(run, before | given)
    return sorted(set(labels.values()) - {*known, NOT_MINE, ""})


def harvest(run: Run) -> PicksTable:
    """Keep what was typed into `picks.csv` since it was last read, and return that table. The lock is held."""
    try:
        before = read_answers(run)
    except (ValueError, KeyError, OSError, pa.ArrowException) as error:
        if getattr(error, "errno", None):  # a failing disk, and no damaged file
            raise
        set_aside(run, paths.ANSWERS)
        before = {}
    table = read_picks_table(run.path(paths.PICKS_TABLE), Manifest.of(run).pick_names)
    typed = {
        image: Answer(cell, cell)
        for image, cell in table.labels.items()
        if cell != (before[image].in_table if image in before else "")
    }
    if typed:
        write_answers(run, before | typed)
    return table
