"""What the kinds of text share: finding the column of text, and making a sample of a row."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ....errors import InputError
from ...fields import row_fields
from ...files import File, make_ref, printable, skipped
from ...samples import Sample, Skipped
from ...user_tables import column_name, shortened
from ..base import Content

USUAL_COLUMNS = ("sentence", "content", "body", "caption", "txt", "sentences", "texts")
"""Where no column is called `text`, the one that has any of these names holds it."""
UNIT_TEXTS = 2000
UNIT_BYTES = 8 << 20
MOST_BYTES = 1 << 20
"""Of one text."""


def text_column(location: str, with_text: Collection[str], wanted: Sequence[str]) -> str:
    """Which of the columns that hold strings is the text. `wanted` are the user's names, the likeliest first."""
    spelt = {column_name(name): name for name in with_text}
    if found := next((spelt[name] for name in map(column_name, wanted or ["text"]) if name in spelt), None):
        return found
    candidates = [spelt[name] for name in USUAL_COLUMNS if name in spelt] or list(with_text)
    if len(candidates) == 1 and not wanted:
        return candidates[0]
    if not with_text:
        raise InputError(f"{printable(location)} has no column of text.")
    lacks = f"no column of text called {' or '.join(wanted)}, only" if wanted else "several columns of text:"
    raise InputError(
        f"{printable(location)} has {lacks} {shortened(', '.join(with_text))}. "
        "Name the one to read with --set embed.text_column=NAME; if your files differ, NAME,OTHER."
    )


def content_of(row: Mapping[str, Any], column: str) -> Content:
    """A row's text, without the space around it, and its other cells as fields. ValueError says why it has none."""
    text = row.get(column)
    if not isinstance(text, str):
        raise ValueError(f"there is no text under {column!r}")
    data = stripped(text).encode(errors="replace")  # JSON can spell half a surrogate pair
    if not data:
        raise ValueError("the text is empty")
    if len(data) > MOST_BYTES:
        raise ValueError(f"the text has over {MOST_BYTES:,} bytes: cut it into sentences or paragraphs")
    fields = row_fields({name: value for name, value in row.items() if name != column})
    fields.pop("txt", None)  # which is the text's own extension
    return data, fields


def stripped(text: str) -> str:
    """Files that are joined end to end keep their byte order marks."""
    return text.strip().strip("\ufeff\u200b").strip()


def sample_of(kind: str, file: File, number: int, place: list, row: Mapping[str, Any], column: str) -> Sample | Skipped:
    try:
        text, fields = content_of(row, column)
    except ValueError as error:
        return skipped(file.location, str(number), str(error))
    return Sample(make_ref(kind, file, str(number), text, [place]), text, fields, extension="txt")
