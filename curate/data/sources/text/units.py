"""From the locations that users give to work units of text."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from ....errors import InputError
from ...files import File, printable
from ...formats import IMAGES, suffix
from ...locations import look_up
from ...samples import Sample, Skipped, Unit
from ...unread import counted_as, counts_in_words, ignored_counts, tally, unread
from ..base import Scan
from ..listing import Found, Lister
from ..roles import SetBuilder, units_by_role
from ..table_reader import names_file
from .lines import LINES, line_units, lines_of
from .tables import TABLES, row_units

_UNREAD = {
    **dict.fromkeys(("csv", "tsv", "xlsx", "xls", "ods", "arrow"), "save its column of text as JSON Lines or Parquet"),
    **dict.fromkeys(("gz", "bz2", "xz", "zst", "zip", "tar", "7z"), "unpack it first"),
    **dict.fromkeys(("doc", "docx", "odt", "rtf", "pdf"), "save it as plain text, with one text a line"),
}
"""By extension: what to do with a file that may hold texts, but is not read."""


def find_text_units(
    sets: Mapping[str, Sequence[str]], *, ignore: Sequence[str] = (), columns: Sequence[str] = ()
) -> dict[str, list[Unit]]:
    """As `find_units`, for text. `columns` are the names that the column of text may have."""
    return units_by_role(sets, ignore, lambda _, taken: _TextSet(taken, columns))


class _TextSet(SetBuilder):
    def __init__(self, taken: set[str], columns: Sequence[str]) -> None:
        super().__init__(taken)
        self.columns = columns
        self.units: list[Unit] = []

    def add(self, location: str, ignored: set[str]) -> None:
        texts, said = _texts_at(location, Lister(ignored))
        if not texts:
            raise _nothing_found(location, said)
        files = []
        for file, real, _ in texts:
            if real not in self.seen and real not in self.taken:
                self.seen.add(real)
                files.append(self.with_namesakes(file._replace(sidecars=())))
        scan = Scan(location, files, None, text_columns=self.columns)
        tables = [file for file in files if suffix(file.name) in TABLES.extensions]
        lines = [file for file in files if suffix(file.name) not in TABLES.extensions]
        found = [*LINES.units(lines, scan), *TABLES.units(tables, scan), *said]
        self.units += [item for item in found if not isinstance(item, Skipped)]
        self.said += [item for item in found if isinstance(item, Skipped)]

    def finish(self) -> list[Unit]:
        return self.units


def _texts_at(location: str, lister: Lister) -> tuple[list[Found], list[Skipped]]:
    """A location's files of text, by name, and what there is to say of the other files."""
    entry = look_up(location)
    is_named = entry is not None and not entry.is_folder
    listed = list(lister.expand(location))
    said = [item for item in listed if isinstance(item, Skipped)]
    texts = []
    others = []
    for item in sorted((item for item in listed if isinstance(item, Found)), key=lambda item: item.file.name):
        if advice := _UNREAD.get(suffix(item.file.name)):
            said.append(unread(item.file.location, "", f"such a file is not read as text: {advice}"))
        elif _is_text(item.file, is_named=is_named):
            texts.append(item)
        else:
            others.append(counted_as(item.file.name))
    return texts, [*said, *tally(location, others)]


def _is_text(file: File, *, is_named: bool) -> bool:
    """In a folder, a file goes by its extension. One that the user names may have nearly any, as in `train.en`."""
    extension = suffix(file.name)
    if is_named:
        return extension not in (*IMAGES, "npy", "npz")
    if extension == "json":  # which may be JSON Lines, but more often says something about the set
        head = [line.strip() for line in islice(lines_of(file), 2)]
        return len(head) == 2 and all(line.endswith(b"}") and b'{"' in line[:5] for line in head)
    return extension in (*LINES.extensions, *TABLES.extensions)


def _nothing_found(location: str, said: list[Skipped]) -> InputError:
    if first := next((item for item in said if not item.ignored), None):
        return InputError(f"Found no text to read in {printable(location)}. {first.place}: {first.reason}.")
    only = f" It holds: {counts_in_words(ignored_counts(said))}." if said else ""
    return InputError(
        f"This run's samples are text, and there is no .txt, .jsonl or .parquet file in {printable(location)}.{only}"
    )


def with_sentences(locations: Iterable[str]) -> str | None:
    """The first location whose first file reads as sentences rather than as names of files. It serves a message."""
    for location in locations:
        with suppress(InputError, OSError):
            files = [item.file for item in islice(Lister(()).expand(location), 20) if isinstance(item, Found)]
            texts = [file for file in files if _is_text(file, is_named=len(files) == 1)]
            if texts and not any(suffix(file.name) in IMAGES for file in files) and _holds_sentences(texts[0]):
                return location
    return None


def _holds_sentences(file: File) -> bool:
    units = row_units(file, ()) if suffix(file.name) in TABLES.extensions else line_units(file, ())
    items = (item for unit in units if not isinstance(unit, Skipped) for item in unit.read())
    head = [item.image.decode().split() for item in islice(items, 20) if isinstance(item, Sample)]
    return 2 * sum(len(words) > 2 and not any(map(names_file, words)) for words in head) > len(head)
