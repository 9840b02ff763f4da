"""Which of a run's inputs a user means by an id, a path, a name or a file."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.annotations.matching import Index
from ..data.files import digest, printable
from ..data.formats import stem
from ..data.samples import Ref
from ..data.user_tables import Table
from ..errors import InputError
from ..runfolder import paths
from ..runfolder.embeddings import NAMED_COLUMNS, EmbeddingsFile, embeddings_files, named, whole_pool
from ..runfolder.record import Run

SEARCH_ORDER = ("pool", "seed", "exclude", "avoid", "earlier")
"""Where several roles hold an image with the same id or path, the user is taken to mean the first."""
LARGEST_FILE = 1 << 30


@dataclass(frozen=True)
class Found:
    role: str
    ref: Ref
    metadata: dict[str, str]
    file: EmbeddingsFile | None = None
    skipped_for: str | None = None


class _Typed(Table):
    """A name on the command line, as a list of one row."""

    def error(self, row: int, problem: str) -> InputError:
        return InputError(problem)


def find_image(run: Run, name: str) -> Found:
    """Names work as in a list of images. A file that is none of the inputs stands for the input with its bytes."""
    text = printable(name.strip())
    found = None
    if not text:
        raise InputError("Name an image: its path, file name, name in its tar, or id.")
    is_file = os.path.isfile(name)
    if re.fullmatch("[0-9a-f]{16}", text.lower()):
        found = next(_holding(run, text.lower(), ["id"]), None)
    if is_file:
        found = found or _by_name(run, printable(storage.absolute(name))) or _by_bytes(run, storage.absolute(name))
    of_texts = run.settings.encoder.samples == "text"
    if of_texts:
        found = found or next(_holding(run, digest(text.encode()), ["locator"]), None)
    found = found or _by_name(run, text)
    if found:
        return found
    if of_texts:
        raise InputError(f"{run.root} has no text {text!r}. Give all of it, its id, or its place as FILE/LINE.")
    raise InputError(f"{run.root} has no image {text!r}. Give its path, file name, name in its tar, or id.")


def _by_name(run: Run, name: str) -> Found | None:
    # Few of a large pool's images hold the name's longest word, and only those go through the slow, exact match.
    file_name = unicodedata.normalize("NFKC", name).replace("\\", "/").rpartition("/")[2]
    word = max(re.findall("[A-Za-z0-9]+", stem(file_name)), key=len, default="").lstrip("0")
    index = Index(_Typed(storage.join(os.getcwd(), "name"), ["path"], [[name]], [1]))
    candidates = chain(_holding(run, word, ["member", "locator", "metadata"]), _skipped(run, word))
    fitting = [each for each in candidates if index.match([(each.ref, each.metadata)]).rows]
    # Namesakes with the same bytes share an id, so each gets a number of its own for the match.
    numbered = (replace(each.ref, id=f"#{number}") for number, each in enumerate(fitting))
    best = index.match(zip(numbered, (each.metadata for each in fitting), strict=True)).rows
    return next((fitting[int(number[1:])] for number in best), None)


def _by_bytes(run: Run, location: str) -> Found | None:
    if os.path.getsize(location) > LARGEST_FILE:
        return None
    return next(_holding(run, digest(storage.read_bytes(location)), ["locator"]), None)


def _with_text(table: pa.Table, text: str, columns: list[str]) -> pa.Table:
    return table.filter(reduce(pc.or_kleene, (pc.match_substring(table[column], text) for column in columns)))


def _holding(run: Run, text: str, columns: list[str]) -> Iterator[Found]:
    """The images that have `text` anywhere in one of these columns."""
    for role in SEARCH_ORDER:
        for file in whole_pool(run) if role == "pool" else embeddings_files(run, role):
            for ref, metadata in named(_with_text(file.read(NAMED_COLUMNS), text, columns)):
                yield Found(role, ref, metadata, file)


def _skipped(run: Run, text: str) -> Iterator[Found]:
    for row in _with_text(storage.read_table(run.path(paths.SKIPPED)), text, ["source", "member"]).to_pylist():
        source, member = (row["source"], row["member"]) if row["member"] else row["source"].rsplit("/", 1)
        yield Found(row["set"], Ref("", source, member, ""), {}, skipped_for=row["reason"])
