"""Labels: from a table, from the samples' own fields, or from class folders."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from ...errors import CurateError, InputError
from ...progress import log
from ..fields import LABEL_COLUMNS
from ..samples import Ref, Sample, Skipped
from ..sources import find_units
from ..sources.table_reader import read_user_table
from .matching import NAME_COLUMNS, Index, Named
from .metadata import field_metadata


def read_labelled(
    location: str, table: str | None = None, *, ignore: Sequence[str] = ()
) -> list[tuple[Ref, str | None]]:
    """Every image of a set with its label, if it has one. The images are read, but not decoded."""
    images: list[tuple[Ref, Mapping[str, str]]] = []
    for unit in find_units({"labelled": [location]}, ignore=ignore)["labelled"]:
        for item in unit.read():
            if isinstance(item, Sample):
                images.append((item.ref, field_metadata(item.fields)))
            elif not isinstance(item, Skipped):
                images += zip(item.refs, item.metadata or [{}] * len(item.refs), strict=True)
            elif item.retry:
                raise CurateError(f"{item.source}/{item.member}: {item.reason}")
            else:
                log.warning(f"Skipped {item.source}/{item.member}: {item.reason}")
    labels = table_labels(table, images) if table else own_labels(images)
    return [(ref, labels.get(ref.id)) for ref, _ in images]


def own_labels(images: Sequence[tuple[Ref, Mapping[str, str]]]) -> dict[str, str]:
    """Labels by id, from the images' metadata; or, if none has a label there, from their class folders."""
    present = {name for _, metadata in images for name in metadata}
    if column := next((name for name in LABEL_COLUMNS if name in present), None):
        labels = {ref.id: metadata.get(f"{column}_name") or metadata.get(column) for ref, metadata in images}
        return {image: label for image, label in labels.items() if label and label != "-1"}
    if {"key", "status", "url"} <= present:
        return {}  # img2dataset's folders are shards, not classes
    folders = {ref.id: ref.member.split("/")[:-1] for ref, _ in images if "/" in ref.member}
    # The class is the first folder in which the images differ, or the last if they all lie together.
    levels = zip(*folders.values(), strict=False)
    shared_levels = list(takewhile(lambda names: len(set(names)) == 1, levels))
    depth = len(shared_levels)
    if all(len(path) == depth for path in folders.values()):
        depth -= 1
    return {image: path[depth] for image, path in folders.items() if len(path) > depth}


def table_labels(location: str, images: Iterable[Named]) -> dict[str, str]:
    """Labels by id, from a table that names all or some of the images."""
    table = read_user_table(location, (*NAME_COLUMNS, *LABEL_COLUMNS))
    index = Index(table)
    column = table.find(LABEL_COLUMNS)
    others = [i for i in range(len(table.columns)) if i not in index.name_columns]
    if column is None and len(others) != 1:
        raise InputError(f"{location} has the columns {', '.join(table.columns)}. Name the one with labels `label`.")
    column = others[0] if column is None else column
    matches = index.match(images)
    index.report(matches)
    labels: dict[str, str] = {}
    for image, rows in matches.rows.items():
        for row in rows:
            label = table.rows[row][column]
            if label in ("", "-1"):
                continue
            labels.setdefault(image, label)
            if labels[image] != label:
                raise table.error(row, f"the image has the labels {labels[image]!r} and {label!r}. Keep one.")
    if not labels:
        raise InputError(f"{location} holds no labels.")
    return labels
