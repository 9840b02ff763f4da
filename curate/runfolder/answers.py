"""The labels that people gave to picks. They are kept by image id, so that they outlast any export."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..errors import InputError
from ..progress import log
from . import paths
from .embeddings import EXTRA, embeddings_files, files_of, read_rows
from .labelling.history import all_rounds, answers_in, earlier_rounds
from .labelling.picks_table import PicksTable
from .labelling.spelling import NOT_MINE, checked
from .labelling.store import Answer, known_classes, read_answers, with_typed, write_answers
from .manifest import looks_whole, set_aside
from .object_files import scored_files
from .record import Run

__all__ = [
    "NOT_MINE",
    "all_answers",
    "class_names",
    "harvest",
    "labels_of",
    "read_answers",
    "record_answers",
    "refuse_unread_labels",
    "rows_of",
    "turned_down",
]


def labels_of(run: Run) -> dict[str, str]:
    """This round's stored answers by id: a class or `NOT_MINE`."""
    return {image: answer.label for image, answer in read_answers(run).items() if answer.label}


def all_answers(run: Run) -> dict[str, str]:
    """By image id, a class or `NOT_MINE`: this round's answers and every earlier round's. The later one wins."""
    return answers_in(all_rounds(run))


def turned_down(run: Run) -> set[str]:
    """The ids that were answered `NOT_MINE`, in any round."""
    return {image for image, label in all_answers(run).items() if label == NOT_MINE}


def class_names(run: Run) -> list[str]:
    """The classes that the seed labels and the answers of all rounds name, sorted."""
    return sorted(known_classes(run, all_answers(run).values()))


def record_answers(run: Run, answers: Mapping[str, str], new_classes: Collection[str] = ()) -> list[str]:
    """Keep answers by image id: a class, `NOT_MINE`, or "" to take one back. Returns the new classes. The lock is held.

    A likely typo of a known class refuses them all, unless it is among `new_classes`.
    """
    earlier = answers_in(earlier_rounds(run)).values()
    stored, table = with_typed(run, earlier, new_classes)
    known = known_classes(run, [*earlier, *labels_of(run).values()])
    labels = checked(answers, known | {answer.label for answer in stored.values()} - {""}, new_classes)
    for image, label in labels.items():
        # A cell that could not be taken in yet is older than this answer, and must not overrule it later.
        stored[image] = Answer(label, table.labels.get(image, stored[image].in_table if image in stored else ""))
    if stored:
        write_answers(run, stored)
    return sorted({answer.label for answer in stored.values()} - {*known, NOT_MINE, ""})


def harvest(run: Run) -> PicksTable:
    """Keep what was typed into `picks.csv` since it was last read, and return that table. The lock is held."""
    before = read_answers(run)
    is_damaged = storage.exists(run.path(paths.ANSWERS)) and not looks_whole(run.path(paths.ANSWERS))
    if is_damaged:
        set_aside(run, paths.ANSWERS)
        write_answers(run, before)
    earlier = answers_in(earlier_rounds(run)).values()
    answers, table = with_typed(run, earlier)
    if answers != before and (new := record_answers(run, {})):
        log.info(f"New classes in {paths.PICKS_TABLE}: {', '.join(new)}")
    return table


def rows_of(run: Run, ids: Collection[str], columns: Sequence[str]) -> pa.Table | None:
    """The `id` and these columns of the embeddings files, sorted by id, for answered images of any round.

    Images that the run no longer has are left out. None if that is all of them.
    """
    missing = set(ids)
    names = list(dict.fromkeys(["id", *columns]))
    tables = []
    # Most answers are for picks, whose rows lie in small files, so the pool is seldom read.
    settled = [run.path(paths.SETTLED)] if run.is_done("select") else []
    readers: list[Callable[[Sequence[str]], pa.Table]] = [partial(read_rows, location) for location in settled]
    readers += [file.read for file in (*embeddings_files(run, "earlier"), *scored_files(run))]
    readers += [partial(read_rows, location) for location in sorted(files_of(run, EXTRA).values())]
    for read in readers:
        if not missing:
            break
        is_wanted = pc.is_in(read(["id"])["id"], pa.array(list(missing), pa.string()))
        if pc.any(is_wanted).as_py():
            tables.append(read(names).filter(is_wanted))
            missing -= set(tables[-1]["id"].to_pylist())
    if not tables:
        return None
    table = pa.concat_tables(tables).sort_by("id")
    return table.take(pc.index_in(pc.unique(table["id"]), table["id"]))


def refuse_unread_labels(run: Run) -> None:
    """A new round must not start without labels that stand, unreadable, in an earlier round's `picks.csv`."""
    for problem in filter(None, (each.problem for each in earlier_rounds(run))):
        if not run.is_done("select"):
            raise InputError(f"The labels of an earlier round cannot be read. {problem}")
        log.warning(f"The labels of an earlier round cannot be read. {problem}")
