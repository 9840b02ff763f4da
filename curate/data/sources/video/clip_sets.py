"""From the locations that users give to work units of clips."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....errors import InputError
from ....progress import log
from ...files import File, printable
from ...formats import stem, suffix
from ...frame_sampling import is_video
from ...locations import split
from ...samples import Skipped, Unit
from ...unread import counted_as, counts_in_words, ignored_counts, tally, unread
from ...user_tables import PATH_COLUMNS, Table
from ..listing import Found, Lister
from ..path_lists import LISTS, files_in, is_path_list
from ..roles import SetBuilder, units_by_role
from ..table_reader import read_user_table
from .captions import CAPTION_COLUMNS, CAPTIONS, caption_columns, joined, with_captions
from .clips import clip_units

CLIP_COLUMNS = ("video", "clip", "video_path", "clip_path", "video_file", "video_name", *PATH_COLUMNS)
TABLE_NAMES = (CAPTIONS, "metadata")
"""A table in a folder that is called so gives its clips their captions."""
_PACKED = ("tar", "zip", "7z", "rar", "parquet", "arrow")


def find_clip_units(
    sets: Mapping[str, Sequence[str]], *, ignore: Sequence[str] = (), columns: Sequence[str] = ()
) -> dict[str, list[Unit]]:
    """As `find_units`, for clips. `columns` are the names that a table's column of captions may have."""
    return units_by_role(sets, ignore, lambda _, taken: _ClipSet(taken, columns))


class _ClipSet(SetBuilder):
    """A clip that several locations name gets the captions of them all."""

    def __init__(self, taken: set[str], columns: Sequence[str]) -> None:
        super().__init__(taken)
        self.columns = columns
        self.clips: dict[str, File] = {}

    def add(self, location: str, ignored: set[str]) -> None:
        found, said = _clips_at(location, Lister(ignored, is_video), self.columns)
        if not found:
            raise _nothing_found(location, said)
        self.said += said
        for file, real, _ in found:
            if real not in self.taken:
                self.seen.add(real)
                first = self.clips.setdefault(real, file)
                self.clips[real] = first._replace(row=joined([first.row or {}, file.row or {}]))

    def finish(self) -> list[Unit]:
        return list(clip_units([self.with_namesakes(file) for file in self.clips.values()]))


def _clips_at(location: str, lister: Lister, columns: Sequence[str]) -> tuple[list[Found], list[Skipped]]:
    """A location's video files, each once and with its row, and what there is to say of the other files."""
    is_table = is_path_list(location)
    listed = list(_in_table(location, lister, columns) if is_table else lister.expand(location))
    said = list(dict.fromkeys(item for item in listed if isinstance(item, Skipped)))
    files = [item for item in listed if isinstance(item, Found)]
    clips = {item.real: item for item in reversed(files) if is_video(item.file.name)}
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for item in files:
        rows[item.real].append(item.file.row or {})
    sidecars = {stem(clip.file.name) + str(ending) for clip in clips.values() for ending, _, _ in clip.file.sidecars}
    others = []
    for file in {item.real: item.file for item in files if item.real not in clips}.values():
        if clips and not is_table and _holds_captions(file):
            for item in _about(clips, file.location, lister, columns):
                rows[item.real].append(item.file.row or {})
        elif suffix(file.name) in _PACKED:
            said.append(unread(file.base, file.name, "clips are read only as files of their own: unpack it"))
        elif file.name not in sidecars:
            others.append(counted_as(file.name))
    found = [item._replace(file=item.file._replace(row=joined(rows[real]))) for real, item in clips.items()]
    return found, [*said, *tally(location, others)]


def _holds_captions(file: File) -> bool:
    return stem(split(file.location)[1]).lower() in TABLE_NAMES and suffix(file.name) in LISTS - {"txt"}


def _about(clips: Mapping[str, Found], location: str, lister: Lister, columns: Sequence[str]) -> list[Found]:
    """The rows of a folder's own table that name one of its clips."""
    listed = list(_in_table(location, lister, columns))
    if missing := [item for item in listed if isinstance(item, Skipped)]:
        log.warning(f"{len(missing):,} rows of {printable(location)} match no clip, such as {missing[0].member}.")
    return [item for item in listed if isinstance(item, Found) and item.real in clips]


def _in_table(location: str, lister: Lister, wanted: Sequence[str]) -> Iterator[Found | Skipped]:
    """The file that each row names, with the row's captions and other cells."""
    table = read_user_table(location, (*CLIP_COLUMNS, *CAPTION_COLUMNS, CAPTIONS))
    column = _clip_column(table)
    others = [name for number, name in enumerate(table.columns) if number != column]
    captions = caption_columns(others, wanted)
    if others and not captions:
        problem = f"{location} has no column of captions, only {table.headers}."
        if wanted:
            raise InputError(f"{problem} Correct embed.text_column.")
        log.warning(f"{problem} If one holds them, name it with --set embed.text_column=NAME.")
    for item in files_in(table, column, lister):
        if isinstance(item, Found):
            item = item._replace(file=item.file._replace(row=with_captions(item.file.row or {}, captions)))
        yield item


def _clip_column(table: Table) -> int:
    if len(table.columns) > 1 and (not table.has_header or any(map(is_video, table.columns))):
        raise InputError(f"{table.location} has no header. Add a first line that names the columns: `path,caption`.")
    head = table.rows[:50]
    with_videos = [i for i in range(len(table.columns)) if 2 * sum(is_video(row[i]) for row in head) > len(head)]
    named = [table.columns.index(name) for name in ("file", *CLIP_COLUMNS) if name in table.columns]
    if candidates := [i for i in named if i in with_videos] or with_videos or named:
        return candidates[0]
    if len(table.columns) == 1:
        return 0
    raise InputError(
        f"{table.location} has no column of clips, only {table.headers}. "
        "Name that column `path`, and write whole file names in it, such as clips/a.mp4."
    )


def _nothing_found(location: str, said: list[Skipped]) -> InputError:
    if first := next((item for item in said if not item.ignored), None):
        return InputError(f"Found no clip to read in {printable(location)}. {first.place}: {first.reason}.")
    only = f" It holds: {counts_in_words(ignored_counts(said))}." if said else ""
    return InputError(f"This run's samples are clips, and there is no video file in {printable(location)}.{only}")
