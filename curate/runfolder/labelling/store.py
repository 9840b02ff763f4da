"""One round's own answers: those in `answers.parquet`, those newly typed into `picks.csv`, and the vetoes."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from ... import storage
from ...errors import InputError
from .. import paths
from ..manifest import Manifest
from ..record import Run
from ..seed_labels import seed_label_names
from .picks_table import PicksTable, read_picks_table
from .spelling import NOT_MINE, checked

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
    try:
        rows = storage.read_table(run.path(paths.ANSWERS), SCHEMA.names).to_pylist()
        return {row["id"]: Answer(row["label"] or "", row["in_table"] or "") for row in rows}
    except (ValueError, KeyError, OSError, pa.ArrowException) as error:
        if getattr(error, "errno", None):  # a failing disk, and no damaged file
            raise
    with suppress(FileNotFoundError, ValueError, TypeError):
        return {image: Answer(*cells) for image, cells in storage.read_json(run.path(paths.ANSWERS_COPY)).items()}
    return {}


def write_answers(run: Run, answers: Mapping[str, Answer]) -> None:
    rows = [{"id": image, **vars(answer)} for image, answer in sorted(answers.items())]
    storage.write_json(run.path(paths.ANSWERS_COPY), {row["id"]: [row["label"], row["in_table"]] for row in rows})
    storage.write_table(run.path(paths.ANSWERS), pa.Table.from_pylist(rows, SCHEMA))


def known_classes(run: Run, answered: Iterable[str]) -> set[str]:
    """The classes among the seed labels and the labels `answered`."""
    try:
        seed = seed_label_names(run) or []
    except (InputError, OSError):  # the table or the embeddings are gone, and that must not cost an answer
        seed = run.stages["score"].counts.get("classes", []) if "score" in run.stages else []
    return {name for name in (*seed, *answered) if name} - {NOT_MINE}


def with_typed(
    run: Run, earlier: Collection[str], new_classes: Collection[str] = ()
) -> tuple[dict[str, Answer], PicksTable]:
    """The stored answers, updated by the cells of `picks.csv` that have changed; and that table. It writes nothing.

    `earlier` are the labels of earlier rounds. A table with a `problem`, such as a likely typo, updates nothing.
    """
    stored = read_answers(run)
    table = read_picks_table(run.path(paths.PICKS_TABLE), Manifest.of(run).pick_names)
    typed = {
        image: cell
        for image, cell in table.labels.items()
        if cell != (stored[image].in_table if image in stored else "")
    }
    if not typed:
        return stored, table
    known = known_classes(run, [*earlier, *(answer.label for answer in stored.values())])
    try:
        labels = checked(typed, known, new_classes)
    except InputError as error:
        table.problem = f"{run.path(paths.PICKS_TABLE)}: {error}"
        return stored, table
    return stored | {image: Answer(labels[image], cell) for image, cell in typed.items()}, table


def rejected_ids(run: Run) -> list[str]:
    location = run.path(paths.REJECTED)
    return storage.read_table(location, ["id"])["id"].to_pylist() if storage.exists(location) else []
