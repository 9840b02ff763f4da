"""The embeddings files of a run: one Parquet file for each work unit, and the list of them."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..data.samples import Ref
from ..hashing import id_numbers
from ..progress import progress
from .folder import Run
from .workers import R, Workers

REF_COLUMNS = ["id", "source", "member", "locator"]
NAMED_COLUMNS = [*REF_COLUMNS, "metadata"]
PART_LIST = ("work", "parts.json")


@dataclass(frozen=True)
class Part:
    """One embeddings file. It may have no rows."""

    name: str
    """Unique in the run, and a good stem for files derived from this one."""
    location: str
    rows: int
    content: str
    """A hash of the rows' ids and of how they were embedded; it does not change when the pool moves."""
    number: int
    """Its place among the `parts` of its role."""

    @property
    def width(self) -> int:
        with storage.open_read(self.location, read_ahead=1 << 16) as file:
            return pq.read_schema(file).field("embedding").type.list_size

    def read(self, columns: Sequence[str]) -> pa.Table:
        return storage.read_table(self.location, columns)


def schema(width: int) -> pa.Schema:
    """The columns after `embedding` are null for embeddings that the user brought, except perhaps `metadata`."""
    return pa.schema(
        {
            **dict.fromkeys(REF_COLUMNS, pa.string()),
            "embedding": pa.list_(pa.float16(), width),  # unit rows
            "signature": pa.binary(),
            "digest": pa.string(),  # of the image's bytes, sixteen hexadecimal digits
            "width": pa.int32(),  # of the upright original
            "height": pa.int32(),
            "size": pa.int64(),  # in bytes
            "metadata": pa.string(),  # a JSON object of text values
        }
    )


def parts(run: Run, role: str) -> list[Part]:
    """The files of "seed", "pool", "exclude" or "avoid" that hold any rows, in a stable order."""
    listed = storage.read_json(run.path(*PART_LIST)).get(role, [])
    return [
        Part(name, run.path("embeddings", role, f"{name}.parquet"), rows, content, number)
        for number, (name, rows, content) in enumerate(entry for entry in listed if entry[1])
    ]


def over_parts(what: str, workers: Workers, function: Callable[[list[Part]], R], files: Sequence[Part]) -> Iterator[R]:
    """`workers.map` over bundles of embeddings files, with progress. Each bundle sends back one result."""
    bundles = workers.bundles(files, [part.rows for part in files])
    with progress(what, sum(part.rows for part in files)) as advance:
        for bundle, result in zip(bundles, workers.map(function, bundles), strict=True):
            advance(sum(part.rows for part in bundle))
            yield result


def read_all(run: Run, role: str, columns: Sequence[str]) -> pa.Table:
    """All rows of a role that fits in memory, so never the pool, sorted by id. "Seed row" means a row of this."""
    tables = [part.read(list(dict.fromkeys(["id", *columns]))) for part in parts(run, role)]
    return (pa.concat_tables(tables) if tables else schema(1).empty_table()).sort_by("id").select(list(columns))


def ids_of(table: pa.Table) -> np.ndarray:
    return id_numbers(table["id"].to_pylist())


def vectors_of(table: pa.Table) -> np.ndarray:
    """The `embedding` column as (N, D) float32, made unit again after its rounding to float16."""
    column = table["embedding"].combine_chunks()
    x = column.flatten().cast(pa.float32()).to_numpy().reshape(len(column), column.type.list_size)
    return x / np.sqrt(np.einsum("nd,nd->n", x, x))[:, None]


def refs_of(table: pa.Table) -> list[Ref]:
    return [Ref(*row) for row in zip(*(table[column].to_pylist() for column in REF_COLUMNS), strict=True)]


def named(table: pa.Table) -> list[tuple[Ref, dict[str, str]]]:
    """Each row's image with its metadata, from `NAMED_COLUMNS`."""
    cells = table["metadata"].to_pylist()
    return [(ref, json.loads(cell) if cell else {}) for ref, cell in zip(refs_of(table), cells, strict=True)]
