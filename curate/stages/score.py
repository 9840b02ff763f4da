"""The score stage: filter, fit on a bounded sample, then score every pool image."""

from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import id_strings, key_of
from ..runfolder import paths
from ..runfolder.embeddings import EmbeddingsFile, embeddings_files, ids_of, map_bundles, read_all, vectors_of
from ..runfolder.manifest import remove_stale
from ..runfolder.record import Run, StageState
from ..runfolder.results import Scored
from ..runfolder.seed_labels import seed_classes
from ..scoring.fit import Fitted, fit, score
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import quantise
from ..scoring.sample import Survey, merge, survey
from ..settings.keys import hashed
from ..storage.arrays import shared_arrays, write_arrays
from ..workers import Workers
from .base import Stage
from .common.job_cache import JobCache, ivf_in
from .embed.stage import require_seed_set
from .filter.output import dropped_ids
from .filter.step import filter_pool


class Score(Stage):
    name = "score"
    needs = ("embed",)

    @staticmethod
    def check_given(run: Run) -> None:
        for table in {run.inputs.seed_labels, run.inputs.later_seed_labels} - set(run.inputs.seed_set):
            if table:
                storage.file_hash(table)  # raises if the file is missing

    @staticmethod
    def check(run: Run) -> None:
        require_seed_set(run)

    @cached_property
    def labels(self) -> np.ndarray | None:
        return seed_classes(self.run, for_selection=True)

    def key(self) -> str:
        settings = self.run.settings
        labels = self.labels is not None and self.labels.tolist()
        return key_of(self.run.result("embed"), hashed(settings.filter), settings.run.random_seed, labels)

    def is_intact(self) -> bool:
        if not self.exists(paths.FILTERED):
            return False
        return self._file_names() <= set(storage.list_names(self.run.path(paths.SCORES)))

    def work(self, state: StageState) -> None:
        run = self.run
        pool = embeddings_files(run, "pool")
        remove_stale(run.path(paths.SCORES), self._file_names())
        storage.keep_only(run.path(paths.FITS), {state.key})
        filtered = _filter_once(run, self.workers)
        eligible = sum(file.rows for file in pool) - sum(filtered.values())
        jobs = JobCache(self.workers, run.path(paths.FITS, state.key, "fitting"))
        if not storage.exists(fitted_file(run)):
            write_arrays(fitted_file(run), vars(_fit(run, jobs, eligible, self.labels)))
        jobs.discard()
        on_target = sum(map_bundles("score", self.workers, partial(_score_files, run), pool))
        state.count(Scored(filtered=filtered, eligible=eligible, on_target=on_target))

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.scored
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.filtered.items() if count)
        return f"{counts.eligible:,} eligible, {counts.on_target:,} on target; filtered: {reasons or 'none'}"

    def _file_names(self) -> set[str]:
        """The names of the scores files that a finished stage has: one for each embeddings file of the pool."""
        return {scores_file(self.run, file).rpartition("/")[2] for file in embeddings_files(self.run, "pool")}


def fitted_file(run: Run) -> str:
    return run.path(paths.FITS, run.stages["score"].key, "fitted.safetensors")


def fitted_of(run: Run) -> Fitted:
    return Fitted(**shared_arrays(fitted_file(run)))


def scores_file(run: Run, file: EmbeddingsFile) -> str:
    """The scores of an embeddings file's images, in its order."""
    return run.path(paths.SCORES, f"{run.stages['score'].key}-{file.name}.parquet")


def _filter_once(run: Run, workers: Workers) -> dict[str, int]:
    """Filter the pool, unless that is done already. Returns the count of each reason for dropping an image.

    The filters have a key of their own, so that a new random seed or a stop later in the stage does not repeat them.
    """
    key = key_of(run.result("embed"), hashed(run.settings.filter))
    marker = run.path(paths.FILTER_DONE)
    if storage.exists(marker) and storage.exists(run.path(paths.FILTERED)):
        done = storage.read_json(marker)
        if done["key"] == key:
            return done["counts"]
    storage.remove(marker)
    counts = filter_pool(run, workers)
    storage.write_json(marker, {"key": key, "counts": counts})
    return counts


def _fit(run: Run, jobs: JobCache, eligible: int, labels: np.ndarray | None) -> Fitted:
    """Choose the sample of the pool, gather its embeddings, and fit. A stopped stage keeps the sample's ids."""
    pool = embeddings_files(run, "pool")
    seed = vectors_of(read_all(run, "seed", ["embedding"]))
    ids_file = storage.join(jobs.folder, "sample.safetensors")
    if not storage.exists(ids_file):
        quantised = quantise(seed)
        ivf = build_ivf(quantised, eligible, jobs.nearest)
        index_file = jobs.hand_over({"seed": quantised, **ivf._asdict()})
        surveys = map_bundles("survey", jobs.workers, partial(_survey_files, run, index_file), pool)
        write_arrays(ids_file, {"id": merge(surveys).ids})
    ids = shared_arrays(ids_file)["id"]
    sample = np.empty((len(ids), seed.shape[1]), np.float32)
    for rows, table in map_bundles("sample", jobs.workers, partial(_sample_files, ids_file), pool):
        sample[rows] = vectors_of(table)
    avoid = vectors_of(read_all(run, "avoid", ["embedding"])) if embeddings_files(run, "avoid") else None
    rng_seed = run.settings.run.random_seed
    return fit(
        seed, sample, ids, pool_size=eligible, rng_seed=rng_seed, seed_labels=labels, avoid=avoid, search=jobs.nearest
    )


def _survey_files(run: Run, index_file: str, bundle: list[EmbeddingsFile]) -> Survey:
    index = shared_arrays(index_file)
    embeddings, ids, dropped = _read(run, bundle)
    return survey(index["seed"], ivf_in(index), embeddings[~dropped], ids[~dropped], run.settings.run.random_seed)


def _sample_files(ids_file: str, bundle: list[EmbeddingsFile]) -> tuple[np.ndarray, pa.Table]:
    """For the sampled images in these files: their rows in the sample, and their embeddings."""
    wanted = shared_arrays(ids_file)["id"]
    places = []
    tables = []
    for file in bundle:
        ids = ids_of(file.read(["id"]))
        first = np.searchsorted(wanted, ids)
        rows = np.flatnonzero(np.searchsorted(wanted, ids, "right") > first)
        places.append(first[rows])
        tables.append(file.read(["embedding"]).take(rows))
    return np.concatenate(places), pa.concat_tables(tables)


def _score_files(run: Run, bundle: list[EmbeddingsFile]) -> int:
    """Write the scores that these files still lack. Returns how many of their images are eligible and on target."""
    missing = [file for file in bundle if not storage.exists(scores_file(run, file))]
    if missing:
        embeddings, ids, dropped = _read(run, missing)
        table = pa.table({"id": id_strings(ids)} | score(fitted_of(run), embeddings) | {"filtered": dropped})
        start = 0
        for file in missing:
            storage.write_table(scores_file(run, file), table.slice(start, file.rows))
            start += file.rows
    flags = pa.concat_tables(storage.read_table(scores_file(run, file), ["on_target", "filtered"]) for file in bundle)
    return int((flags["on_target"].to_numpy() & ~flags["filtered"].to_numpy()).sum())


def _read(run: Run, bundle: list[EmbeddingsFile]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Embeddings (N, D), ids (N,) and which are filtered (N,).

    The files are joined into one block, because a search gathers each inverted list once for each block.
    """
    table = pa.concat_tables(file.read(["id", "embedding"]) for file in bundle)
    ids = ids_of(table)
    return vectors_of(table), ids, np.isin(ids, np.concatenate([dropped_ids(run, file) for file in bundle]))
