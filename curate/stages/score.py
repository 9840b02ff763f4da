"""The score stage: filter, fit on a bounded sample, then score every pool image."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial, reduce
from typing import TypeVar

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import key_of
from ..progress import progress
from ..scoring.fit import Fitted, fit, score
from ..scoring.survey import Survey, merge, survey
from .embeddings import Part, ids_of, parts, read_all, vectors_of
from .filter import dropped_ids, filter_pool
from .folder import Run
from .seed_labels import seed_classes
from .work import shared_arrays, write_arrays
from .workers import Workers

R = TypeVar("R")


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
        if not storage.exists(storage.join(folder, "fitted.safetensors")):
            _fit(run, workers, folder, eligible, labels)
        on_target = sum(over_pool("score", workers, partial(_score_part, run), pool))
        state.counts = {"filtered": filtered, "eligible": eligible, "on_target": on_target}


def over_pool(what: str, workers: Workers, function: Callable[[Part], R], pool: Sequence[Part]) -> Iterator[R]:
    """`workers.map` over embeddings files, with progress."""
    with progress(what, sum(part.rows for part in pool)) as advance:
        for part, result in zip(pool, workers.map(function, pool), strict=True):
            advance(part.rows)
            yield result


def fitted_of(run: Run) -> Fitted:
    return Fitted(**shared_arrays(run.path("work", "score", run.stages["score"].key, "fitted.safetensors")))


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


def _fit(run: Run, workers: Workers, folder: str, eligible: int, labels: np.ndarray | None) -> None:
    pool, seed_table = parts(run, "pool"), read_all(run, "seed", ["id", "embedding"])
    seed = vectors_of(seed_table)
    write_arrays(seed_file := storage.join(folder, "seed.safetensors"), {"embedding": seed, "id": ids_of(seed_table)})
    ids = reduce(merge, over_pool("survey", workers, partial(_survey_part, run, seed_file), pool)).ids
    write_arrays(ids_file := storage.join(folder, "sample.safetensors"), {"id": ids})
    sample = np.empty((len(ids), seed.shape[1]), np.float32)
    for rows, embeddings in over_pool("sample", workers, partial(_sample_part, ids_file), pool):
        sample[rows] = embeddings
    avoid = vectors_of(read_all(run, "avoid", ["embedding"])) if parts(run, "avoid") else None
    rng_seed = run.settings.run.random_seed
    fitted = fit(seed, sample, ids, pool_size=eligible, rng_seed=rng_seed, seed_labels=labels, avoid=avoid)
    write_arrays(storage.join(folder, "fitted.safetensors"), asdict(fitted))


def _survey_part(run: Run, seed_file: str, part: Part) -> Survey:
    embeddings, ids = part.arrays()
    kept = ~np.isin(ids, dropped_ids(run, part))
    return survey(shared_arrays(seed_file)["embedding"], embeddings[kept], ids[kept], run.settings.run.random_seed)


def _sample_part(ids_file: str, part: Part) -> tuple[np.ndarray, np.ndarray]:
    """Where this part's sampled images stand in the sample, and their embeddings."""
    wanted, ids = shared_arrays(ids_file)["id"], ids_of(part.read(["id"]))
    rows = np.flatnonzero(np.isin(ids, wanted))
    return np.searchsorted(wanted, ids[rows]), vectors_of(part.read(["embedding"]).take(rows))


def _score_part(run: Run, part: Part) -> int:
    """Returns how many of its images are eligible and on target."""
    location = scores_file(run, part)
    if not storage.exists(location):
        table = part.read(["id", "embedding"])
        ids = ids_of(table)
        columns = score(fitted_of(run), vectors_of(table), ids) | {"filtered": np.isin(ids, dropped_ids(run, part))}
        storage.write_table(location, pa.table({"id": table["id"]} | columns))
    flags = storage.read_table(location, ["on_target", "filtered"])
    return int((flags["on_target"].to_numpy() & ~flags["filtered"].to_numpy()).sum())
