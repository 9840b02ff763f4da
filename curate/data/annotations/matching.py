"""Which image a table's row is about, from whatever users would write: an id, a path, a file name or a key."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from ...errors import InputError
from ...progress import log
from ..fields import INVISIBLE
from ..files import Locator
from ..formats import stem, suffix
from ..frame_sampling import TIME_MARK
from ..locations import split
from ..samples import Ref
from ..sources.kinds import CONTAINERS
from ..sources.path_lists import resolve
from ..sources.table_reader import file_column, one_name_a_row, read_user_table
from ..user_tables import PATH_COLUMNS, Table, quoted

KEY_COLUMNS = ("key", "__key__", "image_id", "id", "row")
NAME_COLUMNS = (*PATH_COLUMNS, *KEY_COLUMNS, "source")

# The ways in which a name can fit an image, the surest first: as its id or whole path, as its name within its
# source, as the end of its path, as that without the extension, or as a row number or numeric key.
_EXACT, _MEMBER, _ENDING, _STEM, _ROW = range(5)
_ROW_NUMBER = re.compile(r"\d+(-\d+)?")

Named = Ref | tuple[Ref, Mapping[str, str]]
"""An image, perhaps with the metadata of its stored embedding, which may hold a path."""


@dataclass(frozen=True)
class Matches:
    rows: dict[str, list[int]]
    """The table's rows for each image id."""
    unmatched: list[int]
    """The rows that fit no image."""


class Index:
    """A table's rows by the names in them. Its memory grows with the table, never with the pool."""

    def __init__(self, table: Table) -> None:
        self.table = table
        ids = table.find(["id"])
        column = file_column(table)
        if ids is not None and not all(re.fullmatch("[0-9a-f]{16}|", row[ids]) for row in table.rows):
            ids = None
        column = table.find(KEY_COLUMNS) if column is None else column
        if column is None:
            raise InputError(
                f"{table.location} has no column that names images, only {table.headers}. Name one `path` or `id`."
            )
        source = table.find(["source"]) if "member" in table.columns else None
        self.column = column if source is None else table.columns.index("member")
        self.name_columns = {self.column, column, ids, source} - {None}
        self._by_location: dict[str, list[int]] = defaultdict(list)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        folder = split(table.location)[0]
        for i, row in enumerate(table.rows):
            name = row[self.column]
            if source is not None and row[source]:
                name = f"{row[source]}/{name}"
            name = _normal(name).removeprefix("./")
            if name:
                self._by_name[name].append(i)
                self._by_location[resolve(name, folder)].append(i)
            if ids is not None and ids != self.column:
                self._by_name[row[ids]].append(i)
            if column != self.column and row[column]:  # a row of `picks.csv` also names the exported copy
                self._by_name[_normal(row[column])].append(i)
        self._cores = set(map(_core, self._by_name))
        self._depths = {name.count("/") + 1 for name in self._by_name}

    def lookup(self, ref: Ref) -> list[int]:
        """The rows that fit an image best. Only `match` can tell that they fit another image too."""
        fits = list(self._fits(ref, {}))
        best = min((way for way, _ in fits), default=None)
        return sorted({row for way, row in fits if way == best})

    def match(self, images: Iterable[Named], *, by_video: bool = False) -> Matches:
        """Give each row the image that it fits best. Two that fit equally well are an error, never a guess.

        With `by_video`, a row may name a video, and is then about all its frames.
        """
        best: dict[int, tuple[int, Ref]] = {}
        rivals: dict[int, Ref] = {}
        frames: dict[Ref, list[str]] = {}
        for image in self._with_videos(images, frames) if by_video else images:
            ref, metadata = (image, {}) if isinstance(image, Ref) else image
            for way, row in self._fits(ref, metadata):
                if row not in best or way < best[row][0]:
                    best[row] = way, ref
                    rivals.pop(row, None)
                elif way == best[row][0] and _full_path(ref) != _full_path(best[row][1]):
                    rivals.setdefault(row, ref)
        if rivals:
            row = min(rivals)
            raise self.table.error(
                row,
                f"{quoted(self.table.rows[row][self.column])} could be {_full_path(best[row][1])} or "
                f"{_full_path(rivals[row])}. Write enough of the path to tell them apart.",
            )
        rows = defaultdict(list)
        for row in sorted(best):
            ref = best[row][1]
            for image_id in frames.get(ref, [ref.id]):
                rows[image_id].append(row)
        return Matches(dict(rows), [row for row in range(len(self.table.rows)) if row not in best])

    def _with_videos(self, images: Iterable[Named], frames: dict[Ref, list[str]]) -> Iterator[Named]:
        """The images, and each video that a row may name. The ids of its frames are put in `frames`."""
        for image in images:
            yield image
            ref = image if isinstance(image, Ref) else image[0]
            if name := ref.member.rpartition(TIME_MARK)[0]:
                video = Ref(_full_path(ref).rpartition(TIME_MARK)[0], ref.source, name, "")
                if video not in frames and any(self._fits(video, {})):
                    frames[video] = []
                    yield video
                if video in frames:
                    frames[video].append(ref.id)

    def report(self, matches: Matches) -> None:
        """Warn of rows that name no image. A table none of whose rows does is the wrong table."""
        if not matches.unmatched:
            return
        example = self.table.rows[matches.unmatched[0]][self.column]
        total = len(self.table.rows)
        if not matches.rows:
            raise InputError(
                f"No row of {self.table.location} names an image of this input (the first says {quoted(example)}). "
                "Write ids, paths, file names or WebDataset keys."
            )
        log.warning(
            f"{len(matches.unmatched):,} of {total:,} rows of {self.table.location} match no image, "
            f"such as {quoted(example)}."
        )

    def _fits(self, ref: Ref, metadata: Mapping[str, str]) -> Iterator[tuple[int, int]]:
        """Each row that fits an image, after the way in which it fits."""
        place = _normal(_full_path(ref))
        for row in self._by_location.get(place, ()):
            yield _EXACT, row
        for way, name in self._names(ref, place, metadata):
            for row in self._by_name.get(name, ()):
                yield way, row

    def _names(self, ref: Ref, place: str, metadata: Mapping[str, str]) -> Iterator[tuple[int, str]]:
        """The names that this table might have for an image, after the way in which each fits."""
        yield _EXACT, ref.id
        member = _normal(ref.member)
        if _ROW_NUMBER.fullmatch(member) and _has_rows(ref.source):
            for ending in self._endings(place):
                yield _ENDING if "/" in ending else _ROW, ending
            own = [metadata[name] for name in NAME_COLUMNS if metadata.get(name)]
            own += Locator.of(ref).place[1:] if ref.locator else []
            paths = [(name, name) for name in map(_normal, own)]
        else:
            paths = [(member, place)]
        for short, full in paths:
            yield _MEMBER, short
            for ending in self._endings(full):
                yield _ENDING, ending
                yield _STEM, stem(ending)
            key = stem(full.rpartition("/")[2])
            if key.isdecimal():
                yield _ROW, key.lstrip("0") or "0"  # a spreadsheet drops a key's leading zeros

    def _endings(self, path: str) -> list[str]:
        """Of `a/b/c`, `b/c` and `c`, those that look like one of the table's names. Most of a pool has none."""
        if _core(path) not in self._cores:
            return []
        parts = path.split("/")
        return [ending for depth in self._depths if depth <= len(parts) and (ending := "/".join(parts[-depth:]))]


def _normal(name: str) -> str:
    # macOS may store accents apart from their letters, and Windows writes backslashes.
    name = name if name.isascii() else re.sub(f"[{INVISIBLE}]", "", unicodedata.normalize("NFKC", name))
    return name.replace("\\", "/")


def _full_path(ref: Ref) -> str:
    return f"{ref.source.rstrip('/')}/{ref.member}"


def _core(path: str) -> str:
    """A path's last part up to its first dot, which stays when folders or an extension are left out."""
    return path.rpartition("/")[2].partition(".")[0]


@lru_cache(maxsize=64)
def _has_rows(source: str) -> bool:
    container = CONTAINERS.get(suffix(source))
    return bool(container and container.has_rows)


def read_image_list(location: str) -> Index:
    """A list of images: one id or path a line, or a table with such a column."""
    return Index(one_name_a_row(read_user_table(location, NAME_COLUMNS)))


def listed_ids(location: str, images: Iterable[Named]) -> list[str]:
    """The ids of the images that a list names, in its order."""
    index = read_image_list(location)
    matches = index.match(images, by_video=True)
    index.report(matches)
    return list(matches.rows)
