"""The main encoder on chosen images of a screened pool, and on none twice.

New embeddings go to files of the role `EXTRA`. `Embeddings.as_pool` gathers those that pass into the pool's files.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....data.samples import Sample
from ....data.sources import fetch
from ....hashing import id_numbers, key_of
from ....progress import progress
from ....runfolder import paths
from ....runfolder.answers import rows_of
from ....runfolder.embeddings import (
    EXTRA,
    FEATURE_COLUMNS,
    REF_COLUMNS,
    SCREEN,
    EmbeddingsFile,
    embeddings_files,
    files_of,
    ids_of,
    read_rows,
    refs_of,
    schema,
)
from ....runfolder.manifest import remove_stale
from ....runfolder.record import Run
from ....workers import Workers
from ...common.encoder import Encoding, all_loaded_on, embedded_with
from ..plan import OlderFiles
from ..stream import embed_units
from ..unit_file import UnitJob, read_summary, write_rows

Chosen = Sequence[tuple[EmbeddingsFile, np.ndarray]]
"""Files of the role `SCREEN`, each with some of its rows in rising order."""


class Part(NamedTuple):
    """The chosen rows of one of the screen's files, and the files that may hold their main embeddings."""

    file: EmbeddingsFile
    rows: np.ndarray
    span: tuple[str, str]
    sources: list[str]


@dataclass(frozen=True)
class ChosenUnit:
    """A work unit that reads the images of a part again."""

    part: Part
    key: str
    size: int = 0
    stored: bool = False

    @property
    def span(self) -> tuple[str, str]:
        return self.part.span

    def read(self) -> Iterator[Sample]:
        return fetch(refs_of(self.part.file.read(REF_COLUMNS).take(self.part.rows)), fields=False)


@dataclass(frozen=True)
class Embeddings:
    """The main embeddings of a screened pool, wherever in `runs` they lie. New ones are written to the first."""

    runs: Sequence[Run]
    workers: Workers
    encoding: Encoding

    def rows(self, chosen: Chosen, what: str) -> pa.Table:
        """Whole rows of embeddings files, sorted by id. `what` is shown while the missing ones are made."""
        tables = [table for table in self.workers.map(_chosen_rows, self.complete(chosen, what)) if len(table)]
        return pa.concat_tables(tables or [schema(1).empty_table()]).sort_by("id")

    def as_pool(self, chosen: Chosen, what: str) -> list[tuple[str, int, str]]:
        """Write the pool's files. Returns the name, rows and content of each. `chosen` names all the screen's files.

        The embeddings of other images are kept too, since another seed set may need them.
        """
        run = self.runs[0]
        write = partial(_write_part, run, self.encoding.key)
        listed = [file for file in self.workers.map(write, self.complete(chosen, what)) if file]
        remove_stale(run.path(paths.EMBEDDINGS, EXTRA), {f"{name}.parquet" for name, _, _ in listed})
        return [(name, rows, content) for name, rows, content in listed if rows]

    def complete(self, chosen: Chosen, what: str) -> list[Part]:
        """Embed the chosen images that no file holds yet."""
        run = self.runs[0]
        files = [file for each in self.runs for role in ("pool", EXTRA) for file in files_of(each, role).values()]
        older = OlderFiles(files, self.workers, self.encoding)
        parts = []
        summaries = self.workers.map(read_summary, [file.location for file, _ in chosen])
        for (file, rows), summary in zip(chosen, summaries, strict=True):
            assert summary
            parts.append(Part(file, rows, summary.span, older.overlapping(summary.span)))

        jobs = []
        total = 0
        for part, missing in zip(parts, self.workers.map(_missing_rows, parts), strict=True):
            if len(missing):
                name = key_of(self.encoding.key, part.file.content, missing.tolist())
                location = run.path(paths.embeddings_file(EXTRA, name))
                jobs.append(UnitJob(ChosenUnit(part._replace(rows=missing, sources=[]), name), location, []))
                part.sources.append(location)
                total += len(missing)
        if jobs:
            with progress(what, total) as advance:
                for summary in self.workers.stream(partial(embed_units, self.encoding, None), jobs):
                    run.encoder_passes["pool"] += summary.passes
                    advance(summary.rows)
        return parts


def embed_aside(run: Run, workers: Workers, ids: Collection[str]) -> None:
    """Embed those of these images that were screened out, so that `rows_of` finds them. The pool stays as it is."""
    if not (ids and run.embedded.screened_out):
        return
    found = rows_of(run, ids, [])
    missing = set(ids) - set(found["id"].to_pylist() if found else ())
    if chosen := rows_with(run, workers, missing):
        encoding = all_loaded_on(run, workers, embedded_with(run, workers), ())
        Embeddings([run], workers, encoding).complete(chosen, "Embedding images that were screened out")


def rows_with(run: Run, workers: Workers, ids: Collection[str]) -> Chosen:
    """Where these images lie in the screen's files."""
    files = embeddings_files(run, SCREEN) if ids else []
    found = workers.map(partial(_rows_among, id_numbers(ids)), files)
    return [(file, rows) for file, rows in zip(files, found, strict=True) if len(rows)]


def _rows_among(ids: np.ndarray, file: EmbeddingsFile) -> np.ndarray:
    return np.flatnonzero(np.isin(ids_of(file.read(["id"])), ids))


def _known(part: Part, own: pa.Table, columns: Sequence[str]) -> tuple[pa.Table, pa.Array]:
    """The rows of a part's sources, and where each of its `own` rows is among them: null if it is in none."""
    tables = [table for source in part.sources if len(table := read_rows(source, ["id", *columns]))]
    known = pa.concat_tables(tables or [schema(1).empty_table()])
    return known, pc.index_in(own["id"].combine_chunks(), known["id"].combine_chunks())


def _missing_rows(part: Part) -> np.ndarray:
    _, places = _known(part, part.file.read(["id"]).take(part.rows), [])
    return part.rows[places.is_null().to_numpy(zero_copy_only=False)]


def _with_main_embeddings(part: Part) -> tuple[pa.Table, np.ndarray]:
    """The rows of a part's file that have a main embedding, in place of the small one. Also which are chosen."""
    own = part.file.read([name for name in schema(1).names if name not in FEATURE_COLUMNS])
    known, places = _known(part, own, FEATURE_COLUMNS)
    rows = np.flatnonzero(places.is_valid().to_numpy(zero_copy_only=False))
    table = own.take(rows)
    for name in FEATURE_COLUMNS:
        table = table.append_column(name, known[name].take(places.drop_null()))
    return table.select(schema(1).names), np.isin(rows, part.rows)


def _chosen_rows(part: Part) -> pa.Table:
    table, is_chosen = _with_main_embeddings(part)
    return table.filter(is_chosen).replace_schema_metadata()


def _write_part(run: Run, encoder: str, part: Part) -> tuple[str, int, str] | None:
    """Write a pool file of the chosen rows, and one of the role `EXTRA` of any others. Both get the same name."""
    table, is_chosen = _with_main_embeddings(part)
    if not len(table):
        return None
    passed = table.filter(is_chosen)
    name = f"{part.file.name}-{key_of(encoder, passed['id'].to_pylist())}"
    if not is_chosen.all():
        write_rows(run.path(paths.embeddings_file(EXTRA, name)), encoder, part.span, table.filter(~is_chosen))
    if not len(passed):
        return name, 0, ""
    location = run.path(paths.embeddings_file("pool", name))
    summary = read_summary(location) or write_rows(location, encoder, part.span, passed)
    return name, summary.rows, summary.content
