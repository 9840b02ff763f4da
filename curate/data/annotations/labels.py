"""Labels: from a table, from the samples' own fields, or from class folders."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from ...errors import CurateError, InputError
from ...progress import log
from ..decode import why_undecodable
from ..fields import LABEL_COLUMNS, tidy
from ..frame_sampling import Sampling
from ..samples import Ref, Sample, Skipped
from ..sources import find_units
from ..sources.table_reader import read_user_table
from ..unread import require_whole
from ..user_tables import quoted
from .matching import NAME_COLUMNS, Index, Named
from .metadata import field_metadata

_SPLIT = re.compile(
    r"(?:.+[_ -])?(train|val|test|dev|eval|holdout)(?:ing|id|idation|uation|val)?[_ -]?(?:set|data|images|\d+)?"
)
_NO_LABEL = ("", "-1", "#N/A", "N/A", "n/a", "nan", "NaN", "NULL")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014", "''\"\"----")


def read_labelled(
    location: str,
    table: str | None = None,
    *,
    ignore: Sequence[str] = (),
    is_test: bool = False,
    sampling: Sampling | None = None,
) -> list[tuple[Ref, str | None]]:
    """Every image of a set with its label, if it has one. A test set is refused unless all of it decodes."""
    skipped = []
    images: list[tuple[Ref, Mapping[str, str]]] = []
    for unit in find_units({"labelled": [location]}, ignore=ignore, sampling=sampling)["labelled"]:
        for item in unit.read():
            if isinstance(item, Sample):
                images.append((item.ref, field_metadata(item.fields)))
                if is_test and (reason := why_undecodable(item.image)):
                    skipped.append(Skipped(item.ref.source, item.ref.member, reason))
            elif not isinstance(item, Skipped):
                images += zip(item.refs, item.metadata or [{}] * len(item.refs), strict=True)
            elif item.retry:
                raise CurateError(f"{item.place}: {item.reason}")
            elif not item.ignored:
                skipped.append(item)
    if is_test:
        require_whole(skipped, "test set")
    for item in skipped:
        log.warning(f"Skipped {item.place}: {item.reason}")
    labels = table_labels(table, images) if table else own_labels(images)
    return [(ref, labels.get(ref.id)) for ref, _ in images]


def own_labels(images: Sequence[tuple[Ref, Mapping[str, str]]]) -> dict[str, str]:
    """Labels by id, from the images' metadata; or, if none has a label there, from their class folders."""
    present = {name for _, metadata in images for name in metadata}
    if column := next((name for name in LABEL_COLUMNS if name in present), None):
        cells = {ref.id: metadata.get(f"{column}_name") or metadata.get(column, "") for ref, metadata in images}
        labels = {image: label for image, cell in cells.items() if (label := _label(cell))}
        # A list of class names is no typing: ImageNet has both `Cardigan` and `cardigan`.
        return labels if f"{column}_name" in present else _one_spelling(labels, images[0][0].source)
    if {"key", "status", "url"} <= present:
        return {}  # img2dataset's folders are shards, not classes
    folders = {ref.id: ref.member.split("/")[:-1] for ref, _ in images if "/" in ref.member}
    return _one_spelling(_folder_classes(folders), images[0][0].source) if folders else {}


def _folder_classes(folders: dict[str, list[str]]) -> dict[str, str]:
    """The class is the first folder in which the images differ, or the last if they all lie together.

    A level that holds splits, such as `train` and `val`, is passed over.
    """
    levels = zip(*folders.values(), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    if all(len(path) == depth for path in folders.values()):
        depth -= 1
    classes = {image: path[depth] for image, path in folders.items() if len(path) > depth}
    if not _are_splits(set(classes.values())):
        return {image: tidy(name) for image, name in classes.items()}
    below = {image: [name for name in path[depth + 1 :] if name != "images"] for image, path in folders.items()}
    below = {image: path for image, path in below.items() if path}
    return _folder_classes(below) if below else {}


def _are_splits(names: set[str]) -> bool:
    """Whether folders are splits. Among buses and cars, `train` and `toy train` are classes."""
    splits = [match for name in names if (match := _SPLIT.fullmatch(name.lower()))]
    if len({match[1] for match in splits}) > 1:
        return 2 * len(splits) >= len(names)
    return len(splits) == len(names) > 1 and all(match.start(1) == 0 for match in splits)  # `train1` and `train2`


def _label(cell: str) -> str:
    """A label with plain single spaces, or nothing if the cell says that there is none."""
    label = tidy(cell)
    return "" if label in _NO_LABEL or label == "-1.0" else label


def _look(label: str) -> str:
    """What labels that people would read as the same have in common. A table with a gap turns `3` into `3.0`."""
    return re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFC", label).translate(_TYPOGRAPHY))


def _one_spelling(labels: dict[str, str], source: str) -> dict[str, str]:
    """Labels that look the same get their commonest spelling. Those that differ only in case are refused."""
    spellings: dict[str, str] = {}
    by_letters: dict[str, str] = {}
    counts = Counter(labels.values())
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        look = _look(label)
        spellings.setdefault(look, label)
        other = by_letters.setdefault(look.casefold(), label)
        if _look(other) != look and len(look) > 1:  # `a` and `A` are two classes of letters
            raise InputError(
                f"{source} has the labels {quoted(other)} and {quoted(label)}, which differ only in case. "
                "Write them alike, or rename one if they are two classes."
            )
    chosen = {label: spellings[_look(label)] for label in counts}
    return {image: chosen[label] for image, label in labels.items()}


def table_labels(location: str, images: Iterable[Named]) -> dict[str, str]:
    """Labels by id, from a table that names all or some of the images."""
    table = read_user_table(location, (*NAME_COLUMNS, *LABEL_COLUMNS))
    index = Index(table)
    column = table.find(LABEL_COLUMNS)
    others = [i for i in range(len(table.columns)) if i not in index.name_columns]
    if column is None and len(others) != 1:
        raise InputError(f"{location} has the columns {table.headers}. Name the one with labels `label`.")
    column = others[0] if column is None else column
    matches = index.match(images, by_video=True)
    index.report(matches)
    labels: dict[str, str] = {}
    for image, rows in matches.rows.items():
        for row in rows:
            label = _label(table.rows[row][column])
            if not label:
                continue
            labels.setdefault(image, label)
            if _look(labels[image]) != _look(label):
                raise table.error(
                    row, f"the image has the labels {quoted(labels[image])} and {quoted(label)}. Keep one."
                )
    if not labels:
        raise InputError(f"{location} holds no labels.")
    return _one_spelling(labels, location)
