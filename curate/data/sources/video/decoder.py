"""The one video decoder: a video's length, and its frames by time, upright and in eight bits.

Times are seconds from the first frame. A frame is known by its *tick*, that time in the video's own unit, which is the
same however the frame was reached. So neither a variable frame rate nor an inexact seek can give another frame.
"""

import hashlib
import io
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from itertools import chain, takewhile
from typing import Any, NamedTuple, Self

import av
import numpy as np
from av.stream import Disposition
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from PIL import Image

from ....storage.inputs import open_input
from ...decode import MAX_PIXELS
from .losses import LossWatch

_ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,ogg,mxf",
    "protocol_whitelist": "none",
}
"""FFmpeg goes by content, and a playlist under a video's name would have it open other files and URLs."""
_DECODER = {"flags": "+bitexact", "max_pixels": str(MAX_PIXELS)}
"""The first gives the same pixels on every processor."""
MOST_HELD = 16
"""The longest run of B-frames that encoders write."""
SLACK_SECONDS = 0.5
"""How much earlier than its header says a whole video may end."""
FAR_SECONDS = 10
"""Across a longer gap, seeking is quicker than decoding."""
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}
"""By the upper left 2 x 2 of the display matrix, with which a phone records how it was held."""

Packets = Iterator[av.Packet]
Pictures = Generator[tuple[int, av.VideoFrame], None, None]
"""PyAV's frames, each after its tick, in order."""


class BadVideo(ValueError):
    """The file is not a video that can be used. The message is the reason."""


class SoundOnly(BadVideo):
    pass


class Frame(NamedTuple):
    tick: int
    time: float
    image: Image.Image
    """Upright 8-bit RGB with square pixels."""
    pixels: np.ndarray
    """The same as (H, W, 3)."""
    fingerprint: bytes
    """A hash of the picture as the codec defines it. The rounding of `image` may differ between processors."""


def frames_at(video: "Video", times: Sequence[float]) -> Iterator[Frame]:
    """For each of these rising times, the frame that is on screen then. In a damaged part it is the last good one."""
    ticks = [round(time / video.unit) for time in times]
    starts = [i for i in range(len(times)) if i == 0 or times[i] - times[i - 1] > FAR_SECONDS]
    for first, stop in zip(starts, [*starts[1:], len(ticks)], strict=False):
        with closing(video.decoded(ticks[first], lambda _: True)) as decoded:
            shown = following = next(decoded, None)
            if shown is None:
                raise BadVideo("none of its frames can be decoded")
            for tick in ticks[first:stop]:
                while following and following[0] <= tick:
                    shown = following
                    following = next(decoded, None)
                yield video.frame(*shown)


class Video:
    """An open video on a disk, on a store or in memory. Failures to read are raised as they are, never as damage."""

    def __init__(self, source: str | bytes, size: int | None = None) -> None:
        self.damage: list[float] = []
        """The times of the damage that decoding has met."""
        self.is_cut_short = False
        """Known once decoding has reached the end."""
        self.reached = 0.0
        self._reformatter = VideoReformatter()
        self._turn: Image.Transpose | None = None
        with ExitStack() as stack:
            self.file = io.BytesIO(source) if isinstance(source, bytes) else open_input(source, size)
            stack.enter_context(self.file)
            self._open()
            stack.pop_all()
        self.unit: Fraction = self._stream.time_base
        """A tick in seconds."""
        self._origin = self._stream.start_time or 0
        self._stretch = float(self._stream.sample_aspect_ratio or 1)
        self._format = self._container.format.name.partition(",")[0]

    def _open(self) -> None:
        self.file.seek(0)
        self._is_fresh = True
        try:
            self._container = av.open(self.file, "r", container_options=_ONLY_THIS_FILE, buffer_size=1 << 18)
        except av.FFmpegError as error:
            raise BadVideo("a video whose header is missing or damaged, or a playlist, which is not read") from error
        streams: list[Any] = [s for s in self._container.streams.video if not s.disposition & Disposition.attached_pic]
        readable = [stream for stream in streams if stream.codec_context and stream.time_base]
        if not readable:
            is_sound = not streams and self._container.streams.audio
            self._container.close()
            raise SoundOnly("sound without pictures") if is_sound else BadVideo("a video of an unknown codec")
        # The largest, since a camera may add a preview track.
        self._stream = max(readable, key=lambda stream: stream.codec_context.width * stream.codec_context.height)
        codec = self._stream.codec_context
        # Other decoders mark damaged frames, and would also stop at harmless flaws if asked in this way.
        codec.options = _DECODER | ({"err_detect": "explode"} if codec.name == "hevc" else {})
        codec.thread_count = 1  # work units run side by side

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()
        self.file.close()

    def seconds(self) -> float:
        """Its length. A recording that was never closed does not state it, and is read through without decoding."""
        if stated := self._stated_seconds():
            return stated
        for _ in self._packets():
            pass
        return self.reached

    def _stated_seconds(self) -> float:
        ticks = max(self._stream.duration or 0, self._stream.frames if self._format == "avi" else 0)
        if ticks:
            return float(ticks * self.unit)
        return max(0, (self._container.duration or 0) / av.time_base - float(max(self._origin, 0) * self.unit))

    def sampled(
        self, rate: float, start: int = 0, stop: int | None = None, every_frame: bool = False
    ) -> Iterator[tuple[int, Frame]]:
        """The first frame, or every frame, of each slot from `start` to before `stop`, after its slot's number."""
        slots, ticks = (Fraction(str(rate)) * self.unit).as_integer_ratio()
        earliest: dict[int, int] = {}

        def may_be_wanted(tick: int) -> bool:
            slot = tick * slots // ticks
            earliest[slot] = min(tick, earliest.get(slot, tick))
            return slot >= start and (every_frame or earliest[slot] == tick)

        last = start - 1
        with closing(self.decoded(start * ticks // slots, may_be_wanted)) as decoded:
            for tick, picture in decoded:
                slot = tick * slots // ticks
                if stop is not None and slot >= stop:
                    return
                if slot > last or (every_frame and slot >= start):
                    last = slot
                    yield slot, self.frame(tick, picture)

    def at(self, tick: int) -> Frame | None:
        """The frame with exactly this tick."""
        with closing(self.decoded(tick, lambda other: other == tick)) as decoded:
            found = next((each for each in decoded if each[0] >= tick), None)
        return self.frame(*found) if found and found[0] == tick else None

    def decoded(self, tick: int, may_be_wanted: Callable[[int], bool]) -> Pictures:
        """The frames from `tick` or earlier. Unwanted ones may be missing."""
        can_seek = self._format != "mpeg"  # the times in a program stream depend on where reading began
        back = 0
        while can_seek and tick - back > 0:
            # A seek may land after its target, or far from a key frame. What is decoded tells.
            try:
                self._container.seek(self._origin + tick - back, stream=self._stream)
            except av.FFmpegError:
                break
            finally:
                self._is_fresh = False
            frames = self._timed(self._pictures(self._packets(), may_be_wanted))
            first = next(frames, None)
            if first and first[0] <= tick:
                yield from chain([first], frames)
                return
            back = 4 * back or math.ceil(1 / self.unit)
        if not self._is_fresh:
            self._container.close()
            self._open()
        packets = self._packets() if can_seek else _from_last_key(self._packets(), self._origin + tick)
        yield from self._timed(self._pictures(packets, may_be_wanted))

    def _timed(self, pictures: Iterator[av.VideoFrame]) -> Pictures:
        self.damage = []
        last = -1
        for picture in pictures:
            # AVI stores only the times at which packets are decoded, and no time for the last few frames.
            stamp = picture.dts if self._format == "avi" else picture.pts
            tick = last + (picture.duration or 1) if stamp is None else stamp - self._origin
            if tick > last:
                if last < 0:
                    self._turn = _turn_of(picture)
                last = tick
                yield tick, picture
            elif last >= 0 and (last - tick) * self.unit > SLACK_SECONDS:  # as where recordings were joined
                self.damage.append(float(last * self.unit))

    def _pictures(self, packets: Packets, may_be_wanted: Callable[[int], bool]) -> Iterator[av.VideoFrame]:
        """What decodes cleanly. Damage spoils all frames up to the next key frame, so those are left out."""
        codec = self._stream.codec_context
        # No frame depends on a "non-reference" frame of H.264. These containers time each packet exactly.
        may_skip = codec.name == "h264" and self._format in ("mov", "matroska")
        awaits_key = True
        key_stamp = None
        held: list[av.VideoFrame] = []  # B-frames, which depend on a later frame that may yet prove damaged
        for packet in chain(packets, [None]):  # None asks for the frames that the decoder still has
            if packet is not None:
                if awaits_key and packet.is_keyframe:
                    awaits_key = False
                    key_stamp = None if self._format == "avi" else packet.pts
                if awaits_key or (key_stamp is not None and packet.pts is not None and packet.pts < key_stamp):
                    continue  # it depends on frames that were not decoded
                if may_skip:
                    is_wanted = packet.pts is None or may_be_wanted(packet.pts - self._origin)
                    codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
            pictures, is_damaged = _decode(codec, packet)
            for picture in pictures:
                held.append(picture)
                if picture.pict_type != PictureType.B or len(held) > MOST_HELD:
                    yield from held
                    held = []
            if is_damaged:
                self.damage.append(self.reached if packet is None else self._seconds_of(packet))
                awaits_key = True
                held = []
        yield from held

    def _packets(self) -> Packets:
        self._is_fresh = False
        # Other formats state only the length of the whole file, and the sound may be what lasts so long.
        is_own_length = self._format in ("mov", "avi") and self._stream.duration
        streams = [self._stream] if is_own_length else list(self._container.streams)
        watch = LossWatch(self._format, self._stream)
        last: dict[int, av.Packet] = {}
        try:
            for packet in self._container.demux(streams):
                if packet.size:
                    if watch.follows_a_loss(packet):
                        self.damage.append(self._seconds_of(last.get(self._stream.index, packet)))
                    index = packet.stream_index
                    if index not in last or (packet.pts or 0) >= (last[index].pts or 0):
                        last[index] = packet
                    if index == self._stream.index:
                        yield packet
        except (av.FFmpegError, IndexError):  # PyAV raises the second for a stream that the header does not name
            self.is_cut_short = True
        ends = (self._seconds_of(each) + float((each.duration or 0) * each.time_base) for each in last.values())
        self.reached = max(ends, default=self.reached)
        self.is_cut_short |= bool(last) and self.reached < self._stated_seconds() - SLACK_SECONDS

    def _seconds_of(self, packet: av.Packet) -> float:
        return max(0.0, float((packet.pts or packet.dts or 0) * packet.time_base - self._origin * self.unit))

    def frame(self, tick: int, picture: av.VideoFrame) -> Frame:
        width, height = picture.width, picture.height
        if 1 / 4 <= self._stretch <= 4:  # anything else is a wrong header
            width, height = round(width * max(self._stretch, 1)), round(height / min(self._stretch, 1))
        pixels = np.ascontiguousarray(
            self._reformatter.reformat(picture, width, height, "rgb24", threads=1).to_ndarray()
        )
        image = Image.frombytes("RGB", (width, height), pixels)
        fingerprint = hashlib.sha256(f"{image.size} {self._turn}".encode())
        for data in _planes(picture) if picture.format.is_planar else [pixels.data]:
            fingerprint.update(data)
        if self._turn is not None:
            image = image.transpose(self._turn)
            pixels = np.asarray(image)
        return Frame(tick, float(tick * self.unit), image, pixels, fingerprint.digest())


def _decode(codec: Any, packet: av.Packet | None) -> tuple[list[av.VideoFrame], bool]:
    """The good frames that come out for a packet, and whether damage showed. The decoder then starts anew."""
    pictures = []
    is_damaged = True
    with suppress(av.FFmpegError):
        if packet is None or not packet.is_corrupt:
            pictures = codec.decode(packet)
            is_damaged = any(picture.is_corrupt for picture in pictures)
    if not is_damaged:
        return pictures, False
    with suppress(av.FFmpegError):
        pictures += codec.decode(None)
    codec.flush_buffers()
    return list(takewhile(lambda picture: not picture.is_corrupt, pictures)), True


def _from_last_key(packets: Packets, stamp: int) -> Packets:
    """The packets from the last key frame at or before `stamp`."""
    group: list[av.Packet] = []
    for packet in packets:
        is_later = packet.pts is not None and packet.pts > stamp
        if packet.is_keyframe and packet.pts is not None and not is_later:
            group = []
        group.append(packet)
        if is_later:
            break
    return chain(group, packets)


def _turn_of(picture: av.VideoFrame) -> Image.Transpose | None:
    data = picture.side_data.get("DISPLAYMATRIX")
    if data is None:
        return None
    corner = np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]].astype(float)
    return _TURNS.get(tuple(np.rint(corner / max(np.abs(corner).max(), 1))))


def _planes(picture: av.VideoFrame) -> Iterator[Any]:
    """The bytes of each plane, without the padding of its rows."""
    sample_bytes = math.ceil(picture.format.components[0].bits / 8)
    for plane in picture.planes:
        rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # type: ignore[call-overload]
        yield np.ascontiguousarray(rows[:, : plane.width * sample_bytes])
