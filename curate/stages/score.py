"""The score stage: filter, fit on a bounded sample, then score every pool image."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.user_tables import shortened
from ..hashing import id_numbers, id_strings, key_of
from ..runfolder import paths
from ..runfolder.answers import NOT_MINE, refuse_unread_labels, rows_of
from ..runfolder.embeddings import (
    FEATURE_COLUMNS,
    SCREEN,
    EmbeddingsFile,
    embeddings_files,
    features_of,
    ids_of,
    map_bundles,
    read_all,
    seed_or_examples,
    vectors_of,
)
from ..runfolder.labelling.history import answers_in, earlier_rounds, lessons_in
from ..runfolder.manifest import remove_stale
from ..runfolder.object_files import has_objects, listed_as_empty, object_files
from ..runfolder.object_rows import counts_by_image
from ..runfolder.record import Run, StageState
from ..runfolder.results import Scored
from ..runfolder.seed_labels import lacking_classes, seed_label_names
from ..scoring import landmarks
from ..scoring.fit import fit
from ..scoring.fitted import Fitted, score
from ..scoring.landmarks import Answers, landmark_graph
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import quantise
from ..scoring.sample import Survey, merge, survey
from ..scoring.space import SLICE_ROWS
from ..selection.objects import image_scores
from ..selection.pool import Columns
from ..settings.keys import hashed
from ..storage.arrays import shared_arrays, write_arrays
from ..workers import Workers
from .base import Command, Stage
from .common.features import block_widths
from .common.job_cache import JobCache, ivf_in
from .common.lacking_classes import examples_of_lacking
from .common.new_kinds import with_new_kinds
from .common.words import Words, texts
from .embed.stage import require_seed_set
from .filter.output import dropped_ids
from .filter.screened_out import count_screened_out, write_screened_out
from .filter.step import filter_pool

SCORED_ROWS = 65_536


class Score(Stage):
    name = "score"
    needs = ("embed",)

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        self.last_state = run.stages.get(self.name)
        self.seed_labels = seed_label_names(run, for_selection=True)
        self.rounds = earlier_rounds(run)

    @staticmethod
    def check_given(run: Run) -> None:
        inputs = run.inputs
        for table in {*inputs.listed("seed_labels"), *inputs.listed("later_seed_labels")} - set(inputs.seed_set):
            storage.file_hash(table)  # raises if the file is missing

    @staticmethod
    def check(run: Run) -> None:
        if not texts(run.settings.select.want):
            require_seed_set(run)
        refuse_unread_labels(run)

    @cached_property
    def answered(self) -> dict[str, str]:
        """What earlier rounds teach, by image id in rising order: a class or `NOT_MINE`."""
        lessons = lessons_in(self.rounds)
        found = rows_of(self.run, lessons, [])
        return {image: lessons[image] for image in found["id"].to_pylist()} if found else {}

    @cached_property
    def classes(self) -> list[str]:
        labels = {*filter(None, self.seed_labels or ()), *self.answered.values(), *lacking_classes(self.run)}
        return sorted(labels - {NOT_MINE})

    def numbered(self, labels: Iterable[str | None]) -> np.ndarray:
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.classes)}
        numbers |= {None: landmarks.UNKNOWN, NOT_MINE: landmarks.NOT_MINE}
        return np.array([numbers[label] for label in labels], int)

    def key(self) -> str:
        settings = self.run.settings
        labels = self.seed_labels is not None and self.numbered(self.seed_labels).tolist()
        key = key_of(self.run.result("embed"), hashed(settings.filter), settings.run.random_seed, labels)
        if not self.run.inputs.seed_set:  # words find the examples that stand in for one
            select = settings.select
            key = key_of(key, texts(select.want), select.words_model, select.words_survey)
        # Vetoes alone add nothing here: the embed stage's result holds them already.
        return key_of(key, self.answered) if answers_in(self.rounds) else key

    def is_intact(self) -> bool:
        if not self.exists(paths.FILTERED) or self._has_renamed_classes():
            return False
        return self._file_names() <= set(storage.list_names(self.run.path(paths.SCORES)))

    def work(self, state: StageState) -> None:
        run = self.run
        pool = object_files(run)
        remove_stale(run.path(paths.SCORES), self._file_names())
        storage.keep_only(run.path(paths.FITS), {state.key})
        filtered = _filter_once(run, self.workers)
        eligible = run.embedded.pool - sum(filtered.values())
        screened_out = count_screened_out(run, self.workers)
        jobs = JobCache(self.workers, run.path(paths.FITS, state.key, "fitting"))
        if not storage.exists(fitted_file(run)):
            if not run.inputs.seed_set:
                self._write_examples(state)
            labels = None if self.seed_labels is None else self.numbered(self.seed_labels).clip(landmarks.UNKNOWN)
            answers = self._labelled_in_pool()
            write_arrays(fitted_file(run), _fit(run, jobs, eligible - screened_out, labels, answers).arrays())
        jobs.discard()
        on_target = sum(map_bundles("Scoring the pool", self.workers, partial(_score_files, run), pool))
        if lacking := lacking_classes(run):
            state.note(
                f"The seed set has no box of these classes, so they count as rarest: {shortened(', '.join(lacking))}."
            )
        strays, repeats = _list_strays(run, state)
        state.count(Scored(filtered=filtered, eligible=eligible, on_target=on_target, strays=strays, repeats=repeats))
        if run.embedded.screened_out:
            state.counts["screened_out"] = screened_out
            write_screened_out(run, self.workers, partial(scores_file, run))
        if fitted_of(run).classes[0]:
            state.counts["classes"] = self.classes
            state.counts["seed_sizes"] = dict(Counter(filter(None, self.seed_labels or ())))
        if self.last_state and self.last_state.key == state.key:
            state.result = key_of(state.key, self.classes) if self._has_renamed_classes() else self.last_state.result

    def _write_examples(self, state: StageState) -> None:
        run = self.run
        turned_down = [image for image, label in self.answered.items() if label == NOT_MINE]
        examples = Words.of(run, self.workers).examples(texts(run.settings.select.want), turned_down)
        storage.write_table(run.path(paths.FITS, state.key, paths.EXAMPLES_NAME), examples)

    def _labelled_in_pool(self) -> pa.Table | None:
        """Rows with `id`, `FEATURE_COLUMNS` and a `label` by number: answers, and examples of lacking classes."""
        answered = rows_of(self.run, self.answered, FEATURE_COLUMNS)
        answered = answered and answered.append_column("label", pa.array(self.answered.values()))
        tables = [table for table in (answered, examples_of_lacking(self.run, self.workers, dropped_ids)) if table]
        if not tables:
            return None
        table = pa.concat_tables(tables)
        return table.drop_columns("label").append_column("label", pa.array(self.numbered(table["label"].to_pylist())))

    def _has_renamed_classes(self) -> bool:
        """The key holds only the classes' numbers. Their names reach the picks, as `suggested_label`."""
        return self.last_state is not None and self.last_state.counts.get("classes", self.classes) != self.classes

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.scored
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.filtered.items() if count)
        unseen = f" {counts.screened_out:,} screened out," if counts.screened_out else ""
        repeats = f"; {counts.repeats:,} seed images repeat another" if counts.repeats else ""
        found = f"{counts.eligible:,} eligible,{unseen} {counts.on_target:,} on target"
        return f"{found}; filtered: {reasons or 'none'}{repeats}"

    def _file_names(self) -> set[str]:
        """The names of the scores files that a finished stage has: one for each embeddings file of the pool."""
        files = [file for role in ("pool", SCREEN) for file in embeddings_files(self.run, role)]
        return {scores_file(self.run, file).rpartition("/")[2] for file in files}


def fitted_file(run: Run) -> str:
    return run.path(paths.FITS, run.stages["score"].key, "fitted.safetensors")


def fitted_of(run: Run) -> Fitted:
    return Fitted.from_arrays(shared_arrays(fitted_file(run)))


def scores_file(run: Run, file: EmbeddingsFile) -> str:
    """The scores of an embeddings file's images, in its order."""
    return run.path(paths.scores_file(run.stages["score"].key, file.name))


def _list_strays(run: Run, state: StageState) -> tuple[int, int]:
    """Tell the user which seed images the fit left out. Returns the number of strays, and of repeats in bursts."""
    fitted = fitted_of(run)
    is_own = bool(run.inputs.seed_set)  # the examples that words found are nothing for the user to mend
    strays = seed_or_examples(run, ["id", "source", "member"]).filter(fitted.seed_stray & is_own)
    storage.write_table(run.path(paths.STRAYS), strays)
    if len(strays):
        source, name = (strays[column][0].as_py() for column in ("source", "member"))
        if name.isdecimal():  # a line or a row
            name = f"{source.rpartition('/')[2]}/{name}"
        state.note(
            f"Seed images that are unlike all the others drew no picks: {len(strays):,}, such as "
            f"{name} (see {paths.STRAYS}). If one belongs, label it or add a second of its kind."
        )
    return len(strays), is_own * int((fitted.seed_leader != np.arange(len(fitted.seed))).sum())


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


def _fit(run: Run, jobs: JobCache, eligible: int, labels: np.ndarray | None, answers: pa.Table | None) -> Fitted:
    """Choose the sample of the pool, gather its embeddings, and fit. A stopped stage keeps the sample's ids.

    `labels` are those of the seed rows, and `answers` are other rows with theirs.
    """
    pool = object_files(run)
    eligible *= pool[0].per_row
    seed_rows = seed_or_examples(run, FEATURE_COLUMNS)
    seed = features_of(seed_rows)
    ids_file = storage.join(jobs.folder, "sample.safetensors")
    if not storage.exists(ids_file):
        quantised = quantise(vectors_of(seed_rows))
        ivf = build_ivf(quantised, eligible, jobs.nearest)
        index_file = jobs.hand_over({"seed": quantised, **ivf._asdict()})
        surveys = map_bundles("Sampling the pool", jobs.workers, partial(_survey_files, run, index_file), pool)
        write_arrays(ids_file, {"id": _without(merge(surveys).ids, answers["id"].to_pylist() if answers else ())})
    ids = shared_arrays(ids_file)["id"]
    sample = np.empty((len(ids), seed.shape[1]), np.float32)
    for rows, table in map_bundles("Reading the sample", jobs.workers, partial(_sample_files, ids_file), pool):
        for start in range(0, len(rows), SLICE_ROWS):
            sample[rows[start : start + SLICE_ROWS]] = features_of(table.slice(start, SLICE_ROWS))
    avoid = features_of(read_all(run, "avoid", FEATURE_COLUMNS)) if embeddings_files(run, "avoid") else None

    def fit_on(sample: np.ndarray, ids: np.ndarray, answers: Answers | None) -> Fitted:
        graph = landmark_graph(
            seed,
            sample,
            ids,
            pool_size=eligible,
            rng_seed=run.settings.run.random_seed,
            blocks=block_widths(run),
            seed_labels=labels,
            answers=answers,
            search=jobs.nearest,
        )
        return fit(graph, avoid=avoid, search=jobs.nearest)

    answered = Answers(features_of(answers), answers["label"].to_numpy()) if answers else None
    return with_new_kinds(run, jobs.workers, fit_on, sample, ids, answered, avoid)


def _without(ids: np.ndarray, unwanted: Iterable[str]) -> np.ndarray:
    return ids[~np.isin(ids, id_numbers(unwanted))]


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
        scores = {"id": ids} | _scores(run, rows) | {"filtered": dropped}
        if has_objects(run):
            scores = image_scores(scores | {"id": ids_of(rows, "image")}, counts_by_image(rows))
        is_empty = np.concatenate([listed_as_empty(run, file) for file in missing])
        scores |= {name: scores[name] * ~is_empty for name in ("on_target", "proximity", "worth")}
        table = pa.table(scores | {"id": id_strings(scores["id"])})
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
    images = ids_of(table, "image") if has_objects(run) else ids
    return table, ids, np.isin(images, np.concatenate([dropped_ids(run, file) for file in bundle]))
