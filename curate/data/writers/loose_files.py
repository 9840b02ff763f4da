"""Picks as plain files, for people who label them next."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

from ..decode import extension
from ..fields import as_text
from ..files import Locator
from ..formats import SIDECARS, stem
from ..frame_sampling import TIME_MARK
from ..samples import Sample
from ..sources.kinds import BY_LOCATOR
from ..user_tables import SPREADSHEET_READS

_STEM_BYTES = 100


def file_name(number: int, sample: Sample) -> str:
    """A name such as `000012_heron.jpg`: unique by its number, and safe on any file system."""
    locator = Locator.of(sample.ref)
    own = locator.place[-1] if BY_LOCATOR[locator.kind].has_rows else sample.ref.member
    video, _, time = sample.ref.member.rpartition(TIME_MARK)
    own = f"{stem(video)} {time}s" if locator.kind == "frame" else stem(str(own))
    words = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", own.rpartition("/")[2]))
    words = words.encode()[:_STEM_BYTES].decode(errors="ignore").strip("_") or sample.ref.id
    return f"{number:06d}_{words}.{sample.extension or extension(sample.image)}"


def pick_files(number: int, sample: Sample) -> dict[str, bytes]:
    """An image's original bytes and then its sidecars, by file name."""
    name = file_name(number, sample)
    sidecars = {f"{stem(name)}.{field}": data for field, data in sorted(sample.fields.items()) if field in SIDECARS}
    return {name: sample.image, **sidecars}


def csv_file(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """A table that a spreadsheet opens as UTF-8. Text that it would run, or take for a number, gets a leading `'`."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)  # so that a semicolon starts no new cell in any locale
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> str:
    if isinstance(value, str) and SPREADSHEET_READS.match(value):
        return "'" + value
    return as_text(value)
