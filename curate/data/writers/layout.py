"""One layout for all samples of an export.

Hugging Face `datasets` takes the columns and their types from the first five samples. It refuses shards if those five
differ in their members, or if a later value does not fit, and it drops what only later samples have. So the picks are
surveyed before they are written. Picks that agree already are written as they are.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..formats import suffix
from ..frame_sampling import EXTENSIONS as VIDEO_EXTENSIONS
from ..samples import Ref
from ..sources import fetch
from .webdataset import Members, members_of

LEADING_SAMPLES = 5
_SURVEY_SAMPLES = 2000
_BLANKS = {"txt": b"", "text": b"", "caption": b"", "xml": b"", "xmp": b"", "bin": b"", "cls": b"-1"}
"""By extension: what stands for a field that a sample lacks."""

Entry = tuple[Ref, dict[str, Any]]
"""An image, and the record of its origin and scores."""
Path = tuple[str | None, ...]
"""Where a JSON value lies: the member's name, and then keys. None stands for the items of a list."""


class Shape(NamedTuple):
    """What a loader sees of a sample."""

    image: str
    fields: frozenset[str]
    types: frozenset[tuple[Path, str]]
    """The type of each JSON value. That of a null or an empty list is `empty`."""


@dataclass(frozen=True)
class Layout:
    """What is done to each sample, so that all agree."""

    image: str | None
    """The extension of every image, if their formats differ. Loaders go by the content."""
    filled: set[str]
    """Fields that are blank where a sample lacks them."""
    opaque: set[str]
    """Fields that have no blank and cannot be made to agree. They get the extension `.bin`, which has one."""
    as_float: set[Path]
    as_text: set[Path]
    without_empties: set[Path]
    """Keys that are left out where empty, because no leading sample shows their type."""

    def __call__(self, members: Members) -> Members:
        (kind, image), *fields = members.items()
        result = {self.image or kind: image}
        result |= {f"{name}.bin" if name in self.opaque else name: data for name, data in fields}
        if self.as_float or self.as_text or self.without_empties:
            result["json"] = json.dumps(self._conformed(json.loads(result["json"]), ("json",))).encode()
        for name in sorted({*self.filled, *(f"{name}.bin" for name in self.opaque)}):
            result.setdefault(name, _BLANKS[_extension(name)])
        return result

    def _conformed(self, value: Any, path: Path) -> Any:
        if value is None:
            return None
        if path in self.as_text:
            return value if isinstance(value, str) else json.dumps(value)
        if isinstance(value, list):
            return [self._conformed(item, (*path, None)) for item in value]
        if isinstance(value, dict):
            return {
                key: self._conformed(item, (*path, key))
                for key, item in value.items()
                if not (item in (None, []) and (*path, key) in self.without_empties)
            }
        return float(value) if path in self.as_float else value


def arranged(entries: Sequence[Entry], map_: Callable[..., Iterable[Any]] = map) -> tuple[list[Entry], Layout]:
    """The entries, of which a few may have moved to the front, and their layout. `map_` may spread the reading."""
    order = sorted(range(len(entries)), key=lambda row: entries[row][0].source)  # so that few tasks open each file
    tasks = (
        [(row, entries[row]) for row in order[start : start + _SURVEY_SAMPLES]]
        for start in range(0, len(order), _SURVEY_SAMPLES)
    )
    first_rows: dict[Shape, list[int]] = defaultdict(list)
    for found in map_(_survey, tasks):
        for shape, rows in found.items():
            first_rows[shape] = sorted(first_rows[shape] + rows)[:LEADING_SAMPLES]
    shapes = dict(sorted((row, shape) for shape, rows in first_rows.items() for row in rows))
    leading, layout = _plan(shapes)
    return [
        *(entries[row] for row in leading),
        *(entry for row, entry in enumerate(entries) if row not in leading),
    ], layout


def _survey(task: list[tuple[int, Entry]]) -> dict[Shape, list[int]]:
    """The first few rows of each shape."""
    found: dict[Shape, list[int]] = defaultdict(list)
    for (row, (_, record)), sample in zip(task, fetch([ref for _, (ref, _) in task]), strict=True):
        (image, _), *fields = members_of(sample, record).items()
        documents = ((name, json.loads(data)) for name, data in fields if _extension(name) in ("json", "jsn"))
        types = frozenset(pair for name, value in documents for pair in _types(value, (name,)))
        found[Shape(image, frozenset(name for name, _ in fields), types)].append(row)
    return {shape: sorted(rows)[:LEADING_SAMPLES] for shape, rows in found.items()}


def _extension(field: str) -> str:
    return suffix(f".{field}")


def _types(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if value is None or value == []:
        yield path, "empty"
        return
    yield path, "long" if isinstance(value, int) and abs(value) >= 1 << 63 else type(value).__name__
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _types(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _types(item, (*path, None))


def _plan(shapes: dict[int, Shape]) -> tuple[list[int], Layout]:
    """The leading rows and the layout, from the first few rows of each shape."""
    types: dict[Path, set[str]] = defaultdict(set)
    for path, kind in {pair for shape in shapes.values() for pair in shape.types if pair[1] != "empty"}:
        types[path].add(kind)
    mixed = {path for path, kinds in types.items() if len(kinds) > 1 or "long" in kinds}
    as_float = {path for path in mixed if types[path] == {"int", "float"}}
    # Only `json` is written anew. Any other field keeps its bytes.
    opaque = {str(path[0]) for path in mixed} - {"json"}
    fields = {name for shape in shapes.values() for name in shape.fields} - opaque
    partial = {name for name in fields if any(name not in shape.fields for shape in shapes.values())}
    filled = {name for name in partial if _extension(name) in _BLANKS}
    candidates = [row for row, shape in shapes.items() if partial - filled <= shape.fields]
    if len(candidates) < min(LEADING_SAMPLES, len(shapes)):
        opaque |= partial - filled
        candidates = list(shapes)
    leading, unseen = _leading({row: shapes[row] for row in candidates}, {p for p in types if p[0] not in opaque})
    empty = {path for row in leading for path, _ in shapes[row].types if path in unseen}
    opaque |= {str(path[0]) for path in empty} - {"json"}
    kinds = {shape.image for shape in shapes.values()}
    image = None if len(kinds) < 2 else "mp4" if kinds.issubset(VIDEO_EXTENSIONS) else "jpg"
    return leading, Layout(image, filled, opaque, as_float, mixed - as_float, empty)


def _leading(shapes: dict[int, Shape], paths: set[Path]) -> tuple[list[int], set[Path]]:
    """The earliest rows that together show the types of most `paths`, and the paths that they leave unseen."""
    shown = {row: {path for path, kind in shape.types if kind != "empty"} for row, shape in shapes.items()}
    rows: list[int] = []
    while shown and len(rows) < LEADING_SAMPLES:
        if paths <= set().union(*list(shown.values())[: LEADING_SAMPLES - len(rows)]):
            row = next(iter(shown))
        else:
            row = max(shown, key=lambda row: len(shown[row] & paths))
        rows.append(row)
        paths = paths - shown.pop(row)
    return sorted(rows), paths
