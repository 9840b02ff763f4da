"""Reading the answers that a user hands in: `picks.csv`, another table, or class folders."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ... import storage
from ...data.annotations.label_studio import read_export
from ...data.annotations.labels import own_labels, read_labelled
from ...data.annotations.matching import NAME_COLUMNS, Index, Matches, Named
from ...data.fields import LABEL_COLUMNS
from ...data.files import Locator
from ...data.formats import suffix
from ...data.sources.table_reader import read_user_table
from ...data.user_tables import Table
from ...errors import InputError
from ...progress import log
from .. import paths
from ..embeddings import NAMED_COLUMNS, REF_COLUMNS, named, named_images, read_rows, refs_of, whole_pool
from ..manifest import Manifest
from ..record import Run
from .picks_table import read_picks_table
from .spelling import folded

ANSWER_COLUMNS = (*LABEL_COLUMNS, "answer", "choice")
NOT_ANSWERS = ("suggested_label", "confidence", "rank")
"""Columns of `picks.csv` that must not pass for the labels, even where no other column is left."""


def read_given(run: Run, location: str) -> dict[str, str]:
    """The labels as typed, by image id. An image whose cell is empty is left out."""
    if not storage.exists(location):
        raise InputError(f"There is no file or folder {location}.")
    is_folder = not suffix(location) if storage.is_remote(location) else os.path.isdir(location)
    if is_folder or suffix(location) in ("zip", "tar"):
        return _from_folders(run, location)
    if location == run.path(paths.PICKS_TABLE):
        table = read_picks_table(location, Manifest.of(run).pick_names)
        if table.problem:
            raise InputError(table.problem)
        return {image: label for image, label in table.labels.items() if label}
    return from_table(run, read_export(location) or read_user_table(location, (*NAME_COLUMNS, *ANSWER_COLUMNS)))


def from_table(run: Run, table: Table, *, keep_empty: bool = False) -> dict[str, str]:
    """The labels by image id, from rows that name images by id, path, file name or name in `picks/`."""
    index = Index(table)
    column = table.find(ANSWER_COLUMNS)
    if column is None:
        others = [i for i, name in enumerate(table.columns) if i not in index.name_columns and name not in NOT_ANSWERS]
        if len(others) != 1:
            raise InputError(f"{table.location} has the columns {table.headers}. Name the one with labels `label`.")
        column = others[0]
    matches = _matched(run, index)
    index.report(matches)
    labels: dict[str, str] = {}
    for image, rows in matches.rows.items():
        for row in rows:
            label = table.rows[row][column]
            if (label or keep_empty) and folded(labels.setdefault(image, label)) != folded(label):
                raise table.error(row, f"the image has the labels {labels[image]!r} and {label!r}. Keep one.")
    return labels


def _matched(run: Run, index: Index) -> Matches:
    """Each row's image. A pick comes before its namesakes, and the pool is searched only for rows that are left."""
    table = index.table
    loose = {_plain(name): image for image, name in Manifest.of(run).pick_names.items()}
    found = {}
    for row, cells in enumerate(table.rows):
        names = (_plain(cells[column]) for column in index.name_columns if column is not None)
        if image := next((loose[name] for name in names if name in loose), None):
            found[row] = image
    for images in _candidates(run):
        left = [row for row in range(len(table.rows)) if row not in found]
        if not left:
            break
        rest = replace(table, rows=[table.rows[row] for row in left], lines=[table.lines[row] for row in left])
        found |= {left[row]: image for image, rows in Index(rest).match(images).rows.items() for row in rows}
    rows = defaultdict(list)
    for row, image in sorted(found.items()):
        rows[image].append(row)
    return Matches(dict(rows), [row for row in range(len(table.rows)) if row not in found])


def _candidates(run: Run) -> Iterator[Iterable[Named]]:
    """This round's picks, then all that any round has picked or vetoed, then the pool."""
    settled = named(read_rows(run.path(paths.SETTLED), NAMED_COLUMNS))
    yield settled[: run.selected.picks]
    yield settled
    yield named_images(run, "pool")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").rpartition("/")[2]


def _from_folders(run: Run, location: str) -> dict[str, str]:
    """Files are known by their bytes, whatever they are now called. One that was saved anew is known by its name."""
    refs = [ref for ref, _ in read_labelled(location)]
    classes = own_labels([(ref, {}) for ref in refs])  # a sidecar that came along from the pool is no answer
    refs = [ref for ref in refs if ref.id in classes]
    if not refs:
        table = storage.join(location, paths.PICKS_TABLE_NAME)
        if storage.exists(table):
            return read_given(run, table)
        raise InputError(f"{location} has no class folders. Put each image in a folder that is named after its label.")
    by_digest = _ids_by_digest(run, {Locator.of(ref).digest for ref in refs})
    rows = [[by_digest.get(Locator.of(ref).digest, _plain(ref.member)), classes[ref.id]] for ref in refs]
    matches = _matched(run, Index(Table(location, ["file", "label"], rows, list(range(1, len(rows) + 1)))))
    if not matches.rows:
        raise InputError(f"No image in {location} is among the picks or in the pool of {run.root}.")
    if matches.unmatched:
        example = refs[matches.unmatched[0]].member
        log.warning(f"{len(matches.unmatched):,} images in {location} are not from the pool, such as {example!r}.")
    labels = {}
    for image, (first, *others) in matches.rows.items():
        labels[image] = rows[first][1]
        for other in others:
            if folded(rows[other][1]) != folded(labels[image]):
                raise InputError(f"{location}: {refs[first].member} and {refs[other].member} are one image. Keep one.")
    return labels


def _ids_by_digest(run: Run, digests: set[str]) -> dict[str, str]:
    """Where several images have the same bytes, the picked one."""
    found: dict[str, str] = {}
    for location in (run.path(paths.SETTLED), *(file.location for file in whole_pool(run))):
        if len(found) == len(digests):
            break
        for ref in refs_of(read_rows(location, REF_COLUMNS)):
            if ref.locator and (digest := Locator.of(ref).digest) in digests:
                found.setdefault(digest, ref.id)
    return found
