"""Files with a text on each line: as it stands, or in JSON. A text's `member` is its line number, from 1."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ....errors import InputError
from ....hashing import key_of
from ....storage.inputs import expect, open_input, read_input
from ...files import File, Locator, out_of_reach, printable, skipped
from ...formats import suffix
from ...parquet import row_span
from ...samples import Sample, Skipped
from ..base import Content, Kind
from .rows import UNIT_BYTES, UNIT_TEXTS, content_of, sample_of, stripped, text_column

JSON_LINES = ("jsonl", "ndjson")
PLAIN = ""
"""Stands for the column where each line is a text as it stands."""
_BLOCK = 1 << 20
_LONGEST_LINE = 64 << 20
_HEAD_LINES = 50


@dataclass(frozen=True)
class LinesUnit:
    """Bytes `start` up to `end` of a file, which hold its lines `first` up to `stop`."""

    file: File
    column: str
    start: int
    end: int
    first: int
    stop: int
    content: str
    """A hash of those bytes. So lines that are added at the end of a file leave its earlier units as they are."""
    stored: bool = False

    @property
    def key(self) -> str:
        file = self.file
        return key_of("lines", file.location, file.namesakes, self.column, self.start, self.first, self.content)

    @property
    def span(self) -> tuple[str, str]:
        return row_span(self.file, self.first, self.stop)

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self) -> Iterator[Sample | Skipped]:
        location = self.file.location
        try:
            data = read_input(location, self.start, self.end)
        except OSError as error:
            yield out_of_reach(location, f"{self.first}-{self.stop - 1}", error)
            return
        if _hash(data) != self.content:
            yield skipped(location, f"{self.first}-{self.stop - 1}", "the file changed while it was read", retry=True)
            return
        offset = self.start
        for number, line in enumerate(data.splitlines(keepends=True), self.first):
            place = [offset, len(line), self.column]
            offset += len(line)
            try:
                row = _row(line, self.column)
            except ValueError as error:
                yield skipped(location, str(number), str(error))
                continue
            if row is not None:
                yield sample_of("line", self.file, number, place, row, self.column)


def line_units(file: File, wanted: Sequence[str]) -> Iterator[LinesUnit]:
    """It reads the whole file, to number its lines. That is thousands of times quicker than embedding them."""
    column = _column(file, wanted)
    lines: list[bytes] = []
    start = size = 0
    first = 1
    accented = 0
    undecoded: list[int] = []

    def unit() -> LinesUnit:
        return LinesUnit(file, column, start, start + size, first, first + len(lines), _hash(b"".join(lines)))

    for line in lines_of(file):
        if len(lines) == UNIT_TEXTS or size >= UNIT_BYTES:
            yield unit()
            start, first = start + size, first + len(lines)
            lines, size = [], 0
        if not line.isascii():
            accented += 1
            undecoded += [] if _is_utf8(line) else [first + len(lines)]
        lines.append(line)
        size += len(line)
    # A few broken lines are skipped. If most that are not ASCII are broken, the file has another encoding.
    if 2 * len(undecoded) > accented:
        raise InputError(f"{printable(file.location)} is not UTF-8 text (line {undecoded[0]}). Save it as UTF-8.")
    if lines:
        yield unit()


def lines_of(file: File) -> Iterator[bytes]:
    """Each line with its ending, which may be that of Unix, Windows or an old Mac."""
    with open_input(file.location, file.size) as stream:
        expect(stream)
        rest = b""
        while block := stream.read(_BLOCK):
            *lines, rest = (rest + block).splitlines(keepends=True)
            yield from lines
            if len(rest) > _LONGEST_LINE:
                raise InputError(f"{printable(file.location)} has a line of over 64 MB. Write one text a line.")
        if rest:
            yield rest


def _column(file: File, wanted: Sequence[str]) -> str:
    """From the first lines: `PLAIN`, or the key under which JSON objects hold the text."""
    name = printable(file.location)
    head = list(islice(filter(bytes.strip, lines_of(file)), _HEAD_LINES))
    if head and (head[0].startswith((b"\xff\xfe", b"\xfe\xff", b"PK\x03\x04", b"{\\rtf", b"%PDF")) or b"\0" in head[0]):
        raise InputError(f"{name} is not UTF-8 text. Save it as plain text in UTF-8.")
    values = [_json(line.decode(errors="replace")) for line in head]
    objects = [value for value in values if isinstance(value, dict)]
    if 2 * len(objects) > len(head):
        keys = dict.fromkeys(key for row in objects for key, value in row.items() if key and isinstance(value, str))
        return text_column(file.location, keys, wanted)
    if suffix(file.name) not in ("json", *JSON_LINES) or not head:
        return PLAIN
    if all(isinstance(value, str) for value in values):
        return "text"
    raise InputError(f'{name} is not JSON Lines. Write one whole object a line, such as {{"text": "A dog runs."}}')


def _row(line: bytes, column: str) -> dict[str, Any] | None:
    """None for a blank line. ValueError says why any other is no row."""
    if b"\0" in line or not _is_utf8(line):
        raise ValueError("the line is not UTF-8 text")
    text = stripped(line.decode())
    if not text:
        return None
    value = text if column == PLAIN else _json(text)
    if not isinstance(value, dict | str):
        raise ValueError("the line is not a JSON object")
    return {column: value} if isinstance(value, str) else value


def _json(line: str) -> Any:
    try:
        return json.loads(stripped(line), strict=False)
    except (ValueError, RecursionError):
        return None


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _fetch(locators: Sequence[Locator], fields: bool) -> Iterator[Content]:
    places = [locator.place[0] for locator in locators]
    with open_input(locators[0].source) as stream:
        expect(stream, [(offset, offset + length) for offset, length, _ in places])
        for offset, length, column in places:
            stream.seek(offset)
            yield content_of(_row(stream.read(length), column) or {}, column)


LINES = Kind(
    name="files of lines",
    extensions=("txt", "text", *JSON_LINES),
    units=lambda files, scan: scan.map(lambda file: line_units(file, scan.text_columns), files),
    fetch_many={"line": _fetch},
    extension=lambda locator: "txt",
)
