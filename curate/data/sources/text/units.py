"""From the locations that users give to work units of text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from ....errors import InputError
from ...files import File, ProblemUnit, UnreadUnit, printable
from ...formats import IMAGES, suffix
from ...locations import is_inside, look_up, real_location, root_of
from ...samples import Sample, Skipped, Unit, Unread
from ...unread import counted_as, counts_in_words, ignored_counts, tally, unread
from ..base import Scan
from ..listing import Found, Lister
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
    ignored = {real_location(location) for location in ignore}
    pools = {real_location(root_of(location)) for location in sets.get("pool", ())}
    units: dict[str, list[Unit]] = {}
    taken: set[str] = set()
    for role in sorted(sets, key=lambda role: role == "pool"):  # the pool yields to every other role
        seen = set(taken if role == "pool" else ())
        names: Counter[str] = Counter()
        found: list[Unit | Skipped] = []
        for location in sets[role]:
            inner_pools = {pool for pool in pools if role != "pool" and is_inside(pool, real_location(location))}
            try:
                found += _units_at(location, Lister(ignored | inner_pools), columns, seen, names)
            except PermissionError as error:
                raise InputError(f"Cannot read {printable(error.filename or location)}: {error.strerror}") from error
        taken |= seen
        problems = tuple(item for item in found if isinstance(item, Skipped) and not isinstance(item, Unread))
        reports = ProblemUnit(problems, False), UnreadUnit(tuple(i for i in found if isinstance(i, Unread)), False)
        units[role] = [item for item in found if not isinstance(item, Skipped)]
        units[role] += [report for report in reports if report.problems]
    return {role: units[role] for role in sets}


def _units_at(
    location: str, lister: Lister, columns: Sequence[str], seen: set[str], names: Counter[str]
) -> list[Unit | Skipped]:
    """Files that were `seen` are left out, and the others are added to it and counted in `names`."""
    entry = look_up(location)
    is_named = entry is not None and not entry.is_folder
    listed = list(lister.expand(location))
    said = [item for item in listed if isinstance(item, Skipped)]
    files: list[File] = []
    others = []
    has_text = False
    for item in sorted((item for item in listed if isinstance(item, Found)), key=lambda item: item.file.name):
        file = item.file._replace(sidecars=(), namesakes=names[item.file.name])
        if advice := _UNREAD.get(suffix(file.name)):
            said.append(unread(file.location, "", f"such a file is not read as text: {advice}"))
        elif not _is_text(file, is_named=is_named):
            others.append(counted_as(file.name))
        else:
            has_text = True
            if item.real not in seen:
                seen.add(item.real)
                names[file.name] += 1
                files.append(file)
    said += tally(location, others)
    if not has_text:
        raise _nothing_found(location, said)
    scan = Scan(location, files, None, text_columns=columns)
    tables = [file for file in files if suffix(file.name) in TABLES.extensions]
    lines = [file for file in files if suffix(file.name) not in TABLES.extensions]
    return [*LINES.units(lines, scan), *TABLES.units(tables, scan), *said]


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
