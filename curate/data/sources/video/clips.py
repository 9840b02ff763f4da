"""Whole clips as samples. A sample's `image` is the video file, and its locator holds its captions."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from PIL import Image

from .... import storage
from ....storage.ahead import map_ahead
from ....storage.inputs import read_input
from ...decode import BadImage
from ...fields import json_object, row_fields
from ...files import File, Locator, make_ref, out_of_reach, skipped
from ...formats import MAX_BYTES, stem, suffix
from ...samples import Ref, Sample, Skipped
from ...unread import PEEK_BYTES, POINTER, by_content
from ..base import Content, Kind
from ..folder import FilesUnit, in_runs
from .captions import CAPTIONS, joined, with_captions
from .frames import NEEDS_VIDEO

if TYPE_CHECKING:
    from .decoder import Frame

CUT_RADIUS = 40
"""Units hold at least this many clips, and twice as many on average."""
SHEET_FRAME_SIDE = 640
TEXT_SIDECARS = ("txt", "caption")


@dataclass(frozen=True)
class ClipsUnit(FilesUnit):
    """Video files that are neighbours in order of name."""

    def read(self) -> Iterator[Sample | Skipped]:
        at_once = storage.take_many_requests(file.base for file in self.files)
        return map_ahead(_read, self.files, lambda file: file.size) if at_once else map(_read, self.files)


def _read(file: File) -> Sample | Skipped:
    if file.size > MAX_BYTES:
        return skipped(file.base, file.name, f"it has over {MAX_BYTES:,} bytes: cut it into clips")
    try:
        row = joined([file.row or {}, *_sidecar_rows(file)])
        data = read_input(file.location)
    except UnicodeDecodeError:
        return skipped(file.base, file.name, "the file of captions beside it is not UTF-8 text: save it as UTF-8")
    except OSError as error:
        return out_of_reach(file.base, file.name, error)
    return Sample(make_ref("clip", file, file.name, data, row), data, _fields(row), extension=suffix(file.name))


def _sidecar_rows(file: File) -> Iterator[dict[str, Any]]:
    for ending in (ending for ending, _, _ in file.sidecars if isinstance(ending, str)):
        location = storage.join(file.base, stem(file.name) + ending)
        if suffix(ending) in TEXT_SIDECARS:
            yield {CAPTIONS: read_input(location).decode("utf-8-sig").splitlines()}
        elif suffix(ending) == "json":
            yield with_captions(json_object(read_input(location)) or {})


def _fields(row: dict[str, Any]) -> dict[str, bytes]:
    """The row as `json`, and its captions as `txt`, one a line."""
    lines = "\n".join(row[CAPTIONS]).encode()
    return {name: data for name, data in (row_fields(row) | {"txt": lines}).items() if data}


def _fetch(locator: Locator, fields: bool) -> Content:
    return read_input(storage.join(locator.source, locator.member)), _fields(locator.place) if fields else {}


def captions_of(ref: Ref) -> tuple[str, ...]:
    return tuple(Locator.of(ref).place[CAPTIONS])


def spread_frames(data: bytes, count: int) -> Iterator[tuple[float, "Frame"]]:
    """The frame in the middle of each of `count` equal stretches, after the clip's seconds. It may raise `BadVideo`."""
    from .decoder import BadVideo, Video, frames_at

    if not data or by_content(data[:PEEK_BYTES]) == POINTER:
        raise BadVideo(POINTER if data else "the video file is empty")
    with Video(data) as video:
        seconds = video.seconds()
        for frame in frames_at(video, [seconds * (number + 0.5) / count for number in range(count)]):
            yield seconds, frame
        if video.is_cut_short:  # its captions may tell of what is missing
            raise BadVideo(f"the clip is cut short at {video.reached:.1f} s of {seconds:.1f}")


def contact_sheet(data: bytes) -> bytes:
    """Four of a clip's frames as one picture, for the report."""
    if not find_spec("av"):
        raise BadImage(NEEDS_VIDEO)
    from .decoder import BadVideo

    try:
        frames = [frame.image for _, frame in spread_frames(data, 4)]
    except BadVideo as error:
        raise BadImage(str(error)) from error
    scale = min(1, SHEET_FRAME_SIDE / max(frames[0].size))
    width, height = (max(1, round(side * scale)) for side in frames[0].size)
    sheet = Image.new("RGB", (2 * width, 2 * height))
    for number, frame in enumerate(frames):
        sheet.paste(frame.resize((width, height), reducing_gap=3), (number % 2 * width, number // 2 * height))
    file = io.BytesIO()
    sheet.save(file, "BMP")
    return file.getvalue()


def clip_units(files: Sequence[File]) -> list[ClipsUnit]:
    return [ClipsUnit(run) for run in in_runs(files, CUT_RADIUS)]


CLIPS = Kind(
    name="clips",
    extensions=(),
    units=lambda files, scan: clip_units(files),
    fetch_one={"clip": _fetch},
    picture=contact_sheet,
    extension=lambda locator: suffix(locator.member),
)
