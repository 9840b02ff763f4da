"""`answers.parquet`: the labels that people gave to picks, by image id, so that they outlast any export."""

from dataclasses import dataclass

import pyarrow as pa

from .. import storage
from . import paths
from .manifest import Manifest, set_aside
from .picks_table import PicksTable, read_picks_table
from .record import Run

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
