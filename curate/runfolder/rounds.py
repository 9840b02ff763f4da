"""What a run takes over from others: embeddings to reuse, and the picks and vetoes of earlier rounds."""

import shlex

import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..errors import InputError
from ..hashing import key_of
from . import paths
from .answers import all_answers, rows_of
from .embeddings import embeddings_files, schema
from .record import Run
from .settled import mark_followed


def earlier_runs(run: Run) -> list[Run]:
    """The runs named by `--after` and `--reuse`. None of their results is changed."""
    found = []
    for root in dict.fromkeys([*run.inputs.after, *filter(None, [run.inputs.reuse])]):
        if root == run.root:
            raise InputError(f"A run cannot follow or reuse itself. Give another --out than {root}.")
        other = Run.read(root)
        needed_stage = "select" if root in run.inputs.after else "embed"
        other.result(needed_stage)  # refuses a run that has not finished it
        found.append(other)
    return found


def carry_over(run: Run, reused_runs: list[Run]) -> list[tuple[str, int, str]]:
    """Copy the picks and vetoes of earlier rounds into this run, as the embeddings of the role "earlier".

    Returns the name, rows and content hash of the one file that it wrote, or an empty list.
    """
    rounds = [other for other in reused_runs if other.root in run.inputs.after]
    tables = [_settled_in(other) for other in rounds]
    tables += [more for other, table in zip(rounds, tables, strict=True) if (more := _also_answered(other, table))]
    for other in rounds:
        mark_followed(other)
    tables = [table for table in tables if len(table)]
    if not tables:
        return []
    # Keep the first row of each id. A veto sorts before a pick, so an image that was both counts as vetoed.
    table = pa.concat_tables(tables, promote_options="default").sort_by([("id", "ascending"), ("owned", "ascending")])
    table = table.take(pc.index_in(pc.unique(table["id"]), table["id"]))
    name = key_of(table["id"].to_pylist(), table["owned"].to_pylist(), reused_runs[0].embedded.encoder)
    storage.write_table(run.path(paths.embeddings_file("earlier", name)), table)
    return [(name, len(table), name)]


def _settled_in(other: Run) -> pa.Table:
    try:
        return storage.read_table(other.path(paths.SETTLED))
    except (FileNotFoundError, pa.ArrowException):
        raise InputError(
            f"{other.path(paths.SETTLED)} is damaged or missing. To make it again with the same picks, run: "
            f"curate select {shlex.quote(other.root)}"
        ) from None


def _also_answered(other: Run, settled: pa.Table) -> pa.Table | None:
    """The rows of images that have an answer but are no picks, as after a smaller budget."""
    ids = all_answers(other).keys() - set(settled["id"].to_pylist())
    rows = rows_of(other, ids, schema(1).names)
    return rows and rows.append_column("owned", pa.repeat(True, len(rows)))


def settled_before(run: Run, width: int) -> pa.Table:
    """The embeddings rows of earlier rounds' picks and vetoes. The column `owned` is true for picks."""
    layout = schema(width).append(pa.field("owned", pa.bool_()))
    return pa.concat_tables(
        [layout.empty_table(), *(file.read(layout.names) for file in embeddings_files(run, "earlier"))]
    )
