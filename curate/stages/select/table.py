"""The columns of `selection.parquet`."""

import json
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import storage
from ...runfolder.boxes import box_column
from ...runfolder.embeddings import REF_COLUMNS, EmbeddingsFile, map_bundles, seed_or_examples
from ...runfolder.record import Run
from ...selection.pool import Columns
from ..score import scores_file
from .pool import StoredPool

PICK_SCORES = ("ecle", "diversity", "gain")
"""Columns that only picks have, and only under some strategies."""
WORD_COLUMNS = ("words", "match")
"""The text that earned a pick, and the chance that it fits. Only a run that searched by words has them."""


def selection_table(pool: StoredPool, picks: Columns) -> pa.Table:
    count = len(picks["id"])
    where = REF_COLUMNS[:3]
    rows = pool.rows(picks, where)
    seed = seed_or_examples(pool.run, where).take(picks["nearest_seed"])
    columns = {name: rows[name] for name in where} | {"rank": np.arange(count)} | _scores(pool, picks)
    if "object" in picks:
        boxes = pa.array(box_column(pool.rows(picks, ["metadata"])), pa.string())
        by_words = pa.array(picks.get("object_box", [None] * count), pa.string(), from_pandas=True)
        columns["object_box"] = pc.coalesce(by_words, boxes)
    for name in PICK_SCORES:
        columns[name] = pa.array(picks.get(name, np.full(count, np.nan)).astype(np.float32), from_pandas=True)
    if "words" in picks:
        for name, kind in zip(WORD_COLUMNS, (pa.string(), pa.float32()), strict=True):
            columns[name] = pa.array(picks[name], kind, from_pandas=True)
    return pa.table(columns | {f"nearest_seed_{name}": seed[name] for name in where})


def boxes_by_words(selection: pa.Table) -> dict[str, str | None]:
    """By image id, the `object_box` of each pick that words earned."""
    if not {"words", "object_box"} <= set(selection.column_names):
        return {}
    earned = selection.filter(selection["words"].is_valid())
    return dict(zip(earned["id"].to_pylist(), earned["object_box"].to_pylist(), strict=True))


def held_back_in(selection: pa.Table) -> dict[str, str]:
    """By image id, the text of `--avoid-text` that kept it from being picked."""
    return json.loads((selection.schema.metadata or {}).get(b"held_back", "{}"))


def rescored(pool: StoredPool, selection: pa.Table) -> pa.Table:
    """The same picks with today's scores. A fit that was made again by a newer curate numbers its concepts anew."""
    ids = selection["id"].combine_chunks()
    found = pa.concat_tables(
        map_bundles("Finding the picks", pool.workers, partial(_scores_of, pool.run, ids), pool.files)
    )
    found = found.take(pc.index_in(ids, found["id"]))
    scores = _scores(pool, {name: found[name].to_numpy() for name in pool.score_names()})
    columns = dict(zip(selection.column_names, selection.columns, strict=True))
    return pa.table(columns | scores, metadata=selection.schema.metadata)


def _scores(pool: StoredPool, picks: Columns) -> dict[str, np.ndarray | pa.Array]:
    columns = {name: picks[name] for name in pool.score_names() if name not in ("nearest_seed", "object")}
    if "suggested_class" in columns:
        names = np.array([*pool.run.scored.classes, None], object)  # so that -1 is no label
        columns["suggested_label"] = pa.array(names[columns.pop("suggested_class")], pa.string())
        columns["confidence"] = columns.pop("confidence")
    return columns


def _scores_of(run: Run, ids: pa.Array, bundle: list[EmbeddingsFile]) -> pa.Table:
    tables = (storage.read_table(scores_file(run, file)) for file in bundle)
    return pa.concat_tables(table.filter(pc.is_in(table["id"], ids)) for table in tables)
