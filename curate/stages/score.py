"""The score stage: filter, fit on a bounded sample, then score every pool image."""

from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import id_strings, key_of
from ..runfolder import paths
from ..runfolder.embeddings import (
    FEATURE_COLUMNS,
    EmbeddingsFile,
    embeddings_files,
    features_of,
    ids_of,
    map_bundles,
    read_all,
    vectors_of,
)
from ..runfolder.manifest import remove_stale
from ..runfolder.record import Run, StageState
from ..runfolder.results import Scored
from ..runfolder.seed_labels import seed_classes, seed_label_names
from ..scoring.fit import fit
from ..scoring.fitted import Fitted, score
from ..scoring.landmarks import landmark_graph
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import quantise
from ..scoring.sample import Survey, merge, survey
from ..selection.pool import Columns
from ..settings.keys import hashed
from ..storage.arrays import shared_arrays, write_arrays
from ..workers import Workers
from .base import Stage
from .common.features import block_widths
from .common.job_cache import JobCache, ivf_in
from .embed.stage import require_seed_set
from .filter.output import dropped_ids
from .filter.step import filter_pool

SCORED_ROWS = 65_536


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
            write_arrays(fitted_file(run), _fit(run, jobs, eligible, self.labels).arrays())
        jobs.discard()
        on_target = sum(map_bundles("score", self.workers, partial(_score_files, run), pool))
        strays, repeats = _list_strays(run, state)
        state.count(Scored(filtered=filtered, eligible=eligible, on_target=on_target, strays=strays, repeats=repeats))
        if self.labels is not None:
            state.counts["classes"] = sorted(set(filter(None, seed_label_names(run, for_selection=True) or ())))

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.scored
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.filtered.items() if count)
        return f"{counts.eligible:,} eligible, {counts.on_target:,} on target; filtered: {reasons or 'none'}" + (
            f"; {counts.repeats:,} seed images repeat another" if counts.repeats else ""
        )

    def _file_names(self) -> set[str]:
        """The names of the scores files that a finished stage has: one for each embeddings file of the pool."""
        return {scores_file(self.run, file).rpartition("/")[2] for file in embeddings_files(self.run, "pool")}


def fitted_file(run: Run) -> str:
    return run.path(paths.FITS, run.stages["score"].key, "fitted.safetensors")


def fitted_of(run: Run) -> Fitted:
    return Fitted.from_arrays(shared_arrays(fitted_file(run)))


def scores_file(run: Run, file: EmbeddingsFile) -> str:
    """The scores of an embeddings file's images, in its order."""
    return run.path(paths.SCORES, f"{run.stages['score'].key}-{file.name}.parquet")


def _list_strays(run: Run, state: StageState) -> tuple[int, int]:
    """Tell the user which seed images the fit left out. Returns the number of strays, and of repeats in bursts."""
    fitted = fitted_of(run)
    strays = read_all(run, "seed", ["id", "source", "member"]).filter(fitted.seed_stray)
    storage.write_table(run.path(paths.STRAYS), strays)
    if len(strays):
        state.note(
            f"Seed images that are unlike all the others drew no picks: {len(strays):,}, such as "
            f"{strays['member'][0]} (see {paths.STRAYS}). If one belongs, label it or add a second of its kind."
        )
    return len(strays), int((fitted.seed_leader != np.arange(len(fitted.seed))).sum())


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
    seed_rows = read_all(run, "seed", FEATURE_COLUMNS)
    seed = features_of(seed_rows)
    ids_file = storage.join(jobs.folder, "sample.safetensors")
    if not storage.exists(ids_file):
        quantised = quantise(vectors_of(seed_rows))
        ivf = build_ivf(quantised, eligible, jobs.nearest)
        index_file = jobs.hand_over({"seed": quantised, **ivf._asdict()})
        surveys = map_bundles("survey", jobs.workers, partial(_survey_files, run, index_file), pool)
        write_arrays(ids_file, {"id": merge(surveys).ids})
    ids = shared_arrays(ids_file)["id"]
    sample = np.empty((len(ids), seed.shape[1]), np.float32)
    for rows, table in map_bundles("sample", jobs.workers, partial(_sample_files, ids_file), pool):
        if len(rows):
            sample[rows] = features_of(table)
    avoid = features_of(read_all(run, "avoid", FEATURE_COLUMNS)) if embeddings_files(run, "avoid") else None
    graph = landmark_graph(
        seed,
        sample,
        ids,
        pool_size=eligible,
        rng_seed=run.settings.run.random_seed,
        blocks=block_widths(run),
        seed_labels=labels,
        search=jobs.nearest,
    )
    return fit(graph, avoid=avoid, search=jobs.nearest)


def _survey_files(run: Run, index_file: str, bundle: list[EmbeddingsFile]) -> Survey:
    index = shared_arrays(index_file)
    table, ids, dropped = _read(run, bundle, ["embedding"])
    embeddings = vectors_of(table)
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
        tables.append(file.read(FEATURE_COLUMNS).take(rows))
    return np.concatenate(places), pa.concat_tables(tables)


def _score_files(run: Run, bundle: list[EmbeddingsFile]) -> int:
    """Write the scores that these files still lack. Returns how many of their images are eligible and on target."""
    missing = [file for file in bundle if not storage.exists(scores_file(run, file))]
    if missing:
        rows, ids, dropped = _read(run, missing, FEATURE_COLUMNS)
        table = pa.table({"id": id_strings(ids)} | _scores(run, rows) | {"filtered": dropped})
        start = 0
        for file in missing:
            storage.write_table(scores_file(run, file), table.slice(start, file.rows))
            start += file.rows
    flags = pa.concat_tables(storage.read_table(scores_file(run, file), ["on_target", "filtered"]) for file in bundle)
    return int((flags["on_target"].to_numpy() & ~flags["filtered"].to_numpy()).sum())


def _scores(run: Run, rows: pa.Table) -> Columns:
    """A slice at a time, since rows of features in float32 are large."""
    fitted = fitted_of(run)
    slices = (rows.slice(start, SCORED_ROWS) for start in range(0, len(rows), SCORED_ROWS))
    scores = [score(fitted, features_of(some)) for some in slices]
    return {name: np.concatenate([some[name] for some in scores]) for name in scores[0]}


def _read(run: Run, bundle: list[EmbeddingsFile], columns: list[str]) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """These columns, the ids (N,) and which are filtered (N,).

    The files are joined into one block, because a search gathers each inverted list once for each block.
    """
    table = pa.concat_tables(file.read(["id", *columns]) for file in bundle)
    ids = ids_of(table)
    return table, ids, np.isin(ids, np.concatenate([dropped_ids(run, file) for file in bundle]))
