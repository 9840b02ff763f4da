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
from ..scoring.neighbours.search import unit
from ..workers import R, Workers
from . import paths
from .object_rows import OBJECTS, seed_objects
from .record import Run

ROLES = {"seed": "seed set", "pool": "pool", "exclude": "excluded set", "avoid": "set to avoid"}
"""The sets of images that a user gives, each with its name in messages."""
SCREEN = "screen"
SCREEN_SEED = "screen-seed"
"""In a screened run: the whole pool and the seed set under the small encoder. "pool" then holds only what passed."""
EXTRA = "extra"
"""Main embeddings of images that are screened out, kept for when they are needed. No list names these files."""
REF_COLUMNS = ["id", "source", "member", "locator"]
NAMED_COLUMNS = [*REF_COLUMNS, "metadata"]
FEATURE_COLUMNS = ["embedding", "features"]
LATER_COLUMNS = {"features": pa.binary(), "annotations": pa.string(), "objects": OBJECTS}
"""The files of older releases lack these."""


@dataclass(frozen=True)
class EmbeddingsFile:
    """One embeddings file. It may have no rows."""

    name: str
    """Unique in the run, and a good stem for files derived from this one."""
    location: str
    rows: int
    content: str
    """A hash of the rows' ids and of how they were embedded; it does not change when the pool moves."""
    number: int
    """Its place among the files of its role."""
    per_row: int = 1
    """About how many rows `read` gives for each image."""

    @property
    def unit(self) -> str:
        """The `name` of the file in `whole_pool` that a pool file's images come from."""
        return self.name.partition("-")[0]

    @property
    def width(self) -> int:
        with storage.open_read(self.location, read_ahead=1 << 16) as stream:
            return pq.read_schema(stream).field("embedding").type.list_size

    def read(self, columns: Sequence[str]) -> pa.Table:
        return read_rows(self.location, columns)


def read_rows(location: str, columns: Sequence[str]) -> pa.Table:
    """Columns of a file of embeddings rows. Those that an older file lacks are null."""
    table = storage.read_table(location, columns)
    for name in LATER_COLUMNS.keys() & set(columns) - set(table.column_names):
        table = table.append_column(name, pa.nulls(len(table), LATER_COLUMNS[name]))
    return table.select(list(columns))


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
            "features": pa.binary(),  # float16: more blocks for the fit, each of unit length
            "annotations": pa.string(),  # the user's boxes as JSON, in fractions of the upright image
            "objects": OBJECTS,  # the embeddings of its boxes or tiles, if it has several
        }
    )


def embeddings_files(run: Run, role: str) -> list[EmbeddingsFile]:
    """The files of "seed", "pool", "exclude" or "avoid" that hold any rows, in a stable order."""
    listed = storage.read_json(run.path(paths.EMBEDDINGS_LIST)).get(role, [])
    with_rows = [(name, rows, content) for name, rows, content in listed if rows]
    return [
        EmbeddingsFile(name, run.path(paths.embeddings_file(role, name)), rows, content, number)
        for number, (name, rows, content) in enumerate(with_rows)
    ]


def whole_pool(run: Run) -> list[EmbeddingsFile]:
    """Files with a row for every pool image. In a screened run, their embeddings are the small encoder's."""
    return embeddings_files(run, SCREEN) or embeddings_files(run, "pool")


def files_of(run: Run, role: str) -> dict[str, str]:
    """The locations of the embeddings files that a role has in the run folder, by name, whether listed or not."""
    names = storage.list_names(run.path(paths.EMBEDDINGS, role))
    return {n.removesuffix(".parquet"): run.path(paths.EMBEDDINGS, role, n) for n in names if n.endswith(".parquet")}


def map_bundles(
    what: str, workers: Workers, function: Callable[[list[EmbeddingsFile]], R], files: Sequence[EmbeddingsFile]
) -> Iterator[R]:
    """`workers.map` over bundles of embeddings files, with progress. Each bundle sends back one result."""
    bundles = workers.bundles(files, [file.rows * file.per_row for file in files])
    with progress(what, sum(file.rows for file in files)) as advance:
        for bundle, result in zip(bundles, workers.map(function, bundles), strict=True):
            advance(sum(file.rows for file in bundle))
            yield result


def read_all(run: Run, role: str, columns: Sequence[str]) -> pa.Table:
    """As `read_images`, but with a row for each object of the seed set. "Seed row" means a row of this.

    A seed row also has the id of its `image`, and its box's class as `label`.
    """
    if role != "seed":
        return read_images(run, role, columns)
    stored = (name for name in columns if name not in ("image", "label"))
    images = read_images(run, role, list(dict.fromkeys(["id", "metadata", "annotations", "objects", *stored])))
    return seed_objects(images, keep_empty=bool(run.inputs.seed_labels)).sort_by("id").select(list(columns))


def read_images(run: Run, role: str, columns: Sequence[str]) -> pa.Table:
    """All images of a role that fits in memory, so never the pool, sorted by id."""
    tables = [file.read(list(dict.fromkeys(["id", *columns]))) for file in embeddings_files(run, role)]
    return (pa.concat_tables(tables) if tables else no_rows(run)).sort_by("id").select(list(columns))


def no_rows(run: Run) -> pa.Table:
    """An empty table that can be joined to the rows of the run's embeddings files."""
    return schema(next((file.width for file in embeddings_files(run, "pool")), 1)).empty_table()


def seed_or_examples(run: Run, columns: Sequence[str]) -> pa.Table:
    """The rows that the fit starts from: the seed set's or, without one, those of the examples that words found."""
    if run.inputs.seed_set:
        return read_all(run, "seed", columns)
    return read_rows(run.path(paths.FITS, run.stages["score"].key, paths.EXAMPLES_NAME), columns).select(list(columns))


def ids_of(table: pa.Table, column: str = "id") -> np.ndarray:
    return id_numbers(table[column].to_pylist())


def vectors_of(table: pa.Table) -> np.ndarray:
    """The `embedding` column as (N, D) float32, made unit again after its rounding to float16."""
    column = table["embedding"].combine_chunks()
    x = column.flatten().cast(pa.float32()).to_numpy().reshape(len(column), column.type.list_size)
    return unit(x)


def features_of(table: pa.Table) -> np.ndarray:
    """What the fit sees, from `FEATURE_COLUMNS`: unit rows (N, F) that join the embedding and the other features."""
    embeddings = vectors_of(table)
    if not len(table) or table["features"].null_count:
        return embeddings
    others = np.frombuffer(b"".join(table["features"].to_pylist()), "<f2").reshape(len(table), -1)
    return unit(np.hstack([embeddings, others]))


def refs_of(table: pa.Table) -> list[Ref]:
    return [Ref(*row) for row in zip(*(table[column].to_pylist() for column in REF_COLUMNS), strict=True)]


def named(table: pa.Table) -> list[tuple[Ref, dict[str, str]]]:
    """Each row's image with its metadata, from `NAMED_COLUMNS`."""
    cells = table["metadata"].to_pylist()
    return [(ref, json.loads(cell) if cell else {}) for ref, cell in zip(refs_of(table), cells, strict=True)]


def named_images(run: Run, *roles: str) -> Iterator[tuple[Ref, dict[str, str]]]:
    """Every image of these roles with its metadata, read one file at a time."""
    for role in roles:
        for file in whole_pool(run) if role == "pool" else embeddings_files(run, role):
            yield from named(file.read(NAMED_COLUMNS))
