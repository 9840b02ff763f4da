"""What is known of an image, as text by column name: from its fields, its place, its EXIF and users' tables."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from ...errors import InputError
from ..decode import Decoded
from ..fields import as_text, json_object, tidy
from ..samples import Sample
from ..sources.table_reader import read_user_table
from ..user_tables import column_name, quoted
from .matching import NAME_COLUMNS, Index, Named

_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


def field_metadata(fields: Mapping[str, bytes]) -> dict[str, str]:
    """The scalars of a sample's JSON, its `caption`, its `cls`, and the `domain` of its `url`."""
    values: dict[str, object] = {}
    for field, name in (("caption", "caption"), ("txt", "caption"), ("cls", "cls")):
        if fields.get(field):
            values[name] = fields[field]
    for field in ("source.json", "json", "row.json"):
        for name, value in (json_object(fields.get(field)) or {}).items():
            if not isinstance(value, dict | list | None) and name != "exif":  # img2dataset's is pages of text
                values[column_name(name)] = value
    with suppress(ValueError):
        values.setdefault("domain", urlsplit(as_text(values.get("url"))).hostname)
    # JSON can spell half a surrogate pair, which Parquet cannot store.
    texts = ((name, as_text(value).replace(_NO_BREAK_SPACE, " ").strip()) for name, value in values.items())
    return {
        name.encode(errors="replace").decode(): text.encode(errors="replace").decode() for name, text in texts if text
    }


def sample_metadata(sample: Sample, decoded: Decoded) -> dict[str, str]:
    """`field_metadata`, with `folder`, `width`, `height`, and `taken` and `date` where EXIF has a time."""
    values = {"folder": sample.ref.member.rpartition("/")[0] or sample.ref.source.rpartition("/")[2]}
    if decoded.taken:
        values |= {"taken": decoded.taken, "date": decoded.taken[:10]}
    return values | field_metadata(sample.fields) | {"width": str(decoded.width), "height": str(decoded.height)}


class MetadataTable:
    """A user's table with a row for each image, or for some."""

    def __init__(self, location: str) -> None:
        table = read_user_table(location, NAME_COLUMNS)
        if not table.has_header:
            raise InputError(f"{location} has no header. Add a first line that names the columns, as in `path,site`.")
        table.refuse_grouped_digits(range(len(table.columns)))
        self.index = Index(table)
        self.columns = table.columns

    def values(self, images: Iterable[Named]) -> tuple[dict[str, dict[str, str]], int]:
        """The cells that are not empty, by image id and column; and how many rows match no image."""
        table = self.index.table
        matches = self.index.match(images, by_video=True)
        self.index.report(matches)
        values: dict[str, dict[str, str]] = {}
        for image, rows in matches.rows.items():
            cells = values[image] = {}
            for row in rows:
                for i, (name, text) in enumerate(zip(table.columns, map(tidy, table.rows[row]), strict=True)):
                    if not text:
                        continue
                    cells.setdefault(name, text)
                    if cells[name] != text and i not in self.index.name_columns:
                        raise table.error(
                            row, f"an earlier row gives this image the {name} {quoted(cells[name])}. Keep one."
                        )
        return values, len(matches.unmatched)
