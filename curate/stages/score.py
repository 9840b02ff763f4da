"""The score stage: filter, fit on a bounded sample, then score every pool image."""

from functools import partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import id_strings, key_of
from ..scoring.fit import Fitted, fit, score
from ..scoring.kmeans import cells_of
from ..scoring.search import snap
from ..scoring.survey import Survey, merge, survey
from .embeddings import Part, ids_of, over_parts, parts, read_all, vectors_of
from .filter import dropped_ids, filter_pool
from .folder import Run
from .kept_work import KeptWork, cells_in
from .seed_labels import seed_classes
from .work import shared_arrays, write_arrays
from .workers import Workers


def score_pool(run: Run, workers: Workers) -> None:
    settings, labels = run.settings, seed_classes(run, for_selection=True)
    key = key_of(
        run.result("embed"),
        settings.filter.model_dump(),
        settings.run.random_seed,
        labels is not None and labels.tolist(),
    )
    pool = parts(run, "pool")
    names = {f"{key}-{part.name}.parquet" for part in pool}
    if run.is_current("score", key, "filtered.parquet") and names == set(storage.list_names(run.path("scores"))):
        return
    with run.stage("score", key) as state:
        storage.keep_only(run.path("scores"), names)
        storage.keep_only(run.path("work", "score"), {key})
        folder = run.path("work", "score", key)
        filtered = _filter_once(run, workers)
        eligible = sum(part.rows for part in pool) - sum(filtered.values())
        work = KeptWork(workers, storage.join(folder, "fitting"))
        if not storage.exists(fitted_file(run)):
            write_arrays(fitted_file(run), vars(_fit(run, work, eligible, labels)))
        work.discard()
        on_target = sum(over_parts("score", workers, partial(_score_parts, run), pool))
        state.counts = {"filtered": filtered, "eligible": eligible, "on_target": on_target}


def fitted_file(run: Run) -> str:
    return run.path("work", "score", run.stages["score"].key, "fitted.safetensors")


def fitted_of(run: Run) -> Fitted:
    return Fitted(**shared_arrays(fitted_file(run)))


def scores_file(run: Run, part: Part) -> str:
    """The scores of an embeddings file's images, in its order."""
    return run.path("scores", f"{run.stages['score'].key}-{part.name}.parquet")


def _filter_once(run: Run, workers: Workers) -> dict[str, int]:
    """Counts by reason. A new random seed, or a kill after the filters, does not repeat them."""
    key, marker = key_of(run.result("embed"), run.settings.filter.model_dump()), run.path("work", "filter.json")
    if storage.exists(marker) and storage.exists(run.path("filtered.parquet")):
        done = storage.read_json(marker)
        if done["key"] == key:
            return done["counts"]
    storage.remove(marker)
    counts = filter_pool(run, workers)
    storage.write_json(marker, {"key": key, "counts": counts})
    return counts


def _fit(run: Run, work: KeptWork, eligible: int, labels: np.ndarray | None) -> Fitted:
    pool, seed = parts(run, "pool"), vectors_of(read_all(run, "seed", ["embedding"]))
    if not storage.exists(ids_file := storage.join(work.folder, "sample.safetensors")):
        snapped = snap(seed)
        index = work.hand_over({"seed": snapped, **cells_of(snapped, eligible, work.nearest)._asdict()})
        surveys = over_parts("survey", work.workers, partial(_survey_parts, run, index), pool)
        write_arrays(ids_file, {"id": merge(surveys).ids})
    ids = shared_arrays(ids_file)["id"]
    sample = np.empty((len(ids), seed.shape[1]), np.float32)
    for rows, table in over_parts("sample", work.workers, partial(_sample_parts, ids_file), pool):
        sample[rows] = vectors_of(table)
    avoid = vectors_of(read_all(run, "avoid", ["embedding"])) if parts(run, "avoid") else None
    rng_seed = run.settings.run.random_seed
    return fit(
        seed, sample, ids, pool_size=eligible, rng_seed=rng_seed, seed_labels=labels, avoid=avoid, search=work.nearest
    )


def _survey_parts(run: Run, index_file: str, bundle: list[Part]) -> Survey:
    index, (embeddings, ids, dropped) = shared_arrays(index_file), _read(run, bundle)
    return survey(index["seed"], cells_in(index), embeddings[~dropped], ids[~dropped], run.settings.run.random_seed)


def _sample_parts(ids_file: str, bundle: list[Part]) -> tuple[np.ndarray, pa.Table]:
    """Where these parts' sampled images stand in the sample, and their embeddings."""
    wanted, places, tables = shared_arrays(ids_file)["id"], [], []
    for part in bundle:
        ids = ids_of(part.read(["id"]))
        first = np.searchsorted(wanted, ids)
        rows = np.flatnonzero(np.searchsorted(wanted, ids, "right") > first)
        places.append(first[rows])
        tables.append(part.read(["embedding"]).take(rows))
    return np.concatenate(places), pa.concat_tables(tables)


def _score_parts(run: Run, bundle: list[Part]) -> int:
    """Returns how many of their images are eligible and on target."""
    if missing := [part for part in bundle if not storage.exists(scores_file(run, part))]:
        embeddings, ids, dropped = _read(run, missing)
        table, start = pa.table({"id": id_strings(ids)} | score(fitted_of(run), embeddings) | {"filtered": dropped}), 0
        for part in missing:
            storage.write_table(scores_file(run, part), table.slice(start, part.rows))
            start += part.rows
    flags = pa.concat_tables(storage.read_table(scores_file(run, part), ["on_target", "filtered"]) for part in bundle)
    return int((flags["on_target"].to_numpy() & ~flags["filtered"].to_numpy()).sum())


def _read(run: Run, bundle: list[Part]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Embeddings (N, D), ids (N,) and which are filtered (N,), in one block: a search reads each cell once a block."""
    table = pa.concat_tables(part.read(["id", "embedding"]) for part in bundle)
    ids = ids_of(table)
    return vectors_of(table), ids, np.isin(ids, np.concatenate([dropped_ids(run, part) for part in bundle]))
