"""A video's frames as samples: work units over stretches of time, and reading one frame again.

A frame's member is its video's name and its time, as in `walk.mp4#t=12.500`. It travels to the encoder as raw pixels
under a PPM header, and is compressed, without loss, only for an export.
"""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING

from .... import storage
from ....errors import CurateError
from ....hashing import key_of
from ....storage.inputs import Extent, expect, read_input
from ...fields import row_fields
from ...files import File, Locator, digest, make_ref, out_of_reach, printable, skipped
from ...formats import suffix
from ...frame_sampling import EXTENSIONS, TIME_MARK, Sampling, Thinner
from ...samples import Sample, Skipped, Unit
from ...unread import PEEK_BYTES, POINTER, by_content, tally, unread
from ..base import Content, Kind, Scan

if TYPE_CHECKING:
    from .decoder import Frame, Video

NEEDS_VIDEO = "a video, which needs an extra: pip install 'open-world-curate[video]'"
UNIT_SLOTS = 300
"""A unit has as many whole stretches as fit in this, or one. Where every frame is read, it has one."""
LEAST_UNIT_BYTES = 256
"""Bounds the number of units where a damaged header states an absurd length."""


@dataclass(frozen=True)
class VideoUnit:
    """The slots of one video from `start` to before `stop`. The last has no `stop`, since a header may be wrong."""

    file: File
    sampling: Sampling
    start: int
    stop: int | None
    extent: Extent
    """About where its bytes lie."""
    stored: bool = False

    @property
    def key(self) -> str:
        return key_of(self.file, astuple(self.sampling), self.start, self.stop)

    @property
    def size(self) -> int:
        return self.extent.end - self.extent.start

    @property
    def span(self) -> tuple[str, str]:
        first, last = (f"{self.file.name}{TIME_MARK}{seconds:012.3f}" for seconds in self._seconds)
        return first, last

    @property
    def _seconds(self) -> tuple[float, float]:
        return self.start / self.sampling.rate, (self.stop / self.sampling.rate if self.stop else 1e8 - 1)

    def read(self) -> Iterator[Sample | Skipped]:
        file = self.file
        try:
            with _opened(file.location, file.size) as video:
                expect(video.file, [(self.extent.start, self.extent.end)])
                yield from self._samples(video)
        except OSError as error:
            yield out_of_reach(file.base, file.name, error)

    def _samples(self, video: "Video") -> Iterator[Sample | Skipped]:
        file = self.file
        sampling = self.sampling
        thinner = Thinner(sampling)
        name = printable(file.name) + (f" ({file.namesakes + 1})" if file.namesakes else "")
        reading = sampling.rate, self.start, self.stop, sampling.every_frame
        read = 0
        kept = 0
        last_slot = None
        for slot, frame in video.sampled(*reading):
            read += 1
            if thinner.keeps(slot, frame.image):
                kept += 1
                row = (file.row or {}) | {"video": name, "time": round(frame.time, 3)}
                member = f"{file.name}{TIME_MARK}{frame.time:.3f}"
                in_between = slot == last_slot
                last_slot = slot
                # Such a frame gets an id of its own, or a pool could later reuse its borrowed embedding.
                repeat = -frame.tick if in_between else frame.tick
                ref = make_ref("frame", file, member, frame.fingerprint, [frame.tick, reading, row], repeat)
                yield Sample(ref, _raw(frame), row_fields(row), in_between)
        yield from tally(file.base, {"unchanged frames": read - kept})
        start, stop = self._seconds
        reason = None
        if damage := [time for time in video.damage if start <= time < stop]:
            reason = f"the video is damaged at {damage[0]:.1f} s; its good frames are used"
        elif self.stop is None and video.is_cut_short:
            reason = f"the video is cut short at {video.reached:.1f} s; its good frames are used"
        elif self.start == 0 and not read:
            reason = "a video with no frame that can be decoded"
        if reason:
            yield skipped(file.base, file.name, reason)


def _opened(location: str, size: int | None = None) -> "Video":
    if not find_spec("av"):  # on a worker, or where a run is exported
        raise CurateError(f"{printable(location)} is {NEEDS_VIDEO}")
    from .decoder import Video

    return Video(location, size)


def _raw(frame: "Frame") -> bytes:
    return b"".join([b"P6 %d %d 255\n" % frame.image.size, frame.pixels.data])


def fetch_frame(locator: Locator, fields: bool) -> Content:
    """With its fields, as an export asks for it, the frame is a PNG."""
    tick, reading, row = locator.place
    location = storage.join(locator.source, locator.member.rpartition(TIME_MARK)[0])
    with _opened(location) as video:
        # What follows damage may depend on where decoding began. So the unit's own reading is the last resort.
        frames = chain(filter(None, [video.at(tick)]), (frame for _, frame in video.sampled(*reading)))
        frame = next((frame for frame in frames if digest(frame.fingerprint) == locator.digest), None)
    if frame is None:
        raise ValueError("the video has no such frame")
    if not fields:
        return _raw(frame), {}
    file = io.BytesIO()
    frame.image.save(file, "PNG", compress_level=1)
    return file.getvalue(), row_fields(row)


def video_units(files: Sequence[File], scan: Scan) -> list[Unit | Skipped]:
    if not (files and scan.sampling):
        return []
    return scan.map(partial(_file_units, scan.sampling), files)


def _file_units(sampling: Sampling, file: File) -> Sequence[Unit | Skipped]:
    try:
        if suffix(file.name) == "ts" and read_input(file.location, 0, 189)[::188] != b"GG":  # TypeScript
            return tally(file.base, [".ts"])
        if not (file.size and find_spec("av")):
            return [unread(file.base, file.name, NEEDS_VIDEO if file.size else "the video file is empty")]
        return _cut(sampling, file)
    except OSError as error:
        return [out_of_reach(file.base, file.name, error)]


def _cut(sampling: Sampling, file: File) -> Sequence[Unit | Skipped]:
    from .decoder import BadVideo, SoundOnly

    try:
        with _opened(file.location, file.size) as video:
            seconds = video.seconds()
    except SoundOnly:
        return tally(file.base, ["sound only"])
    except BadVideo as error:
        is_pointer = by_content(read_input(file.location, 0, PEEK_BYTES)) == POINTER
        return [unread(file.base, file.name, POINTER if is_pointer else str(error))]
    slots = sampling.stretch * (1 if sampling.every_frame else max(1, UNIT_SLOTS // sampling.stretch))
    count = max(1, min(math.ceil(seconds * sampling.rate / slots), file.size // LEAST_UNIT_BYTES))
    stops = [*range(slots, count * slots, slots), None]
    return [VideoUnit(file, sampling, i * slots, stop, file.share(i, i + 1, count)) for i, stop in enumerate(stops)]


VIDEOS = Kind(name="videos", extensions=EXTENSIONS, units=video_units, fetch_one={"frame": fetch_frame}, sampled=True)
