"""What a classifier learns from: every label so far, and pool images with pseudo-labels. Held-out images never."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from PIL import Image

from ... import storage
from ...errors import InputError
from ...hashing import id_strings, key_of, uniform_by_id
from ...runfolder import paths
from ...runfolder.answers import NOT_MINE, all_answers, rows_of
from ...runfolder.embeddings import (
    FEATURE_COLUMNS,
    NAMED_COLUMNS,
    embeddings_files,
    features_of,
    ids_of,
    read_all,
    vectors_of,
)
from ...runfolder.record import Run, StageState
from ...runfolder.seed_labels import seed_label_names
from ...scoring import landmarks
from ...scoring.fit import fit
from ...scoring.fitted import near_avoided, place
from ...selection.pool import Columns
from ...training.catalogue import load_method
from ...training.pseudo_labels import first_of_each, one_hot, soft_targets, taught_rows
from ...workers import Workers
from ..common.features import block_widths
from ..common.held_out import COLUMNS, held_out_among, held_out_seed_rows, without_ids
from ..common.images import Crop, CropBytes, crops_of, training_set
from ..select.constraints import rejected_ids
from ..select.pool import StoredPool

if TYPE_CHECKING:
    from ...training.batches import TrainingSet

POOL_SAMPLE = 12_000
"""Pseudo-labels are sought among so many pool images, whatever the size of the pool."""
LEAST_STRANGERS = 8
"""With fewer images that are "not mine", blank and noise images are added as such."""
STAND_INS = 16


@dataclass(frozen=True)
class Curriculum:
    """N images, and what each is to be taught. Of the C + 1 outputs, the last is "not mine"."""

    classes: list[str]
    crops: list[Crop]
    labels: np.ndarray  # (N,) the given output, or -1
    targets: sp.csr_array  # (N, C + 1)
    embeddings: np.ndarray  # (N, D) under the run's encoder
    places: np.ndarray | None  # (N, W) in the fit's space

    @property
    def strangers(self) -> int:
        return int((self.targets.argmax(axis=1) == len(self.classes)).sum())

    @property
    def lacks_strangers(self) -> bool:
        return self.strangers < LEAST_STRANGERS

    @property
    def counts(self) -> dict[str, int]:
        """Fields of `Retrained`."""
        sizes = {"images": len(self.crops), "classes": len(self.classes)}
        return sizes | {"labelled": int((self.labels >= 0).sum()), "not_mine": self.strangers}

    @contextmanager
    def training_set(self, size: int, *, with_embeddings: bool) -> Iterator["TrainingSet"]:
        extra = list(_stand_ins(size)) if self.lacks_strangers else []
        not_mine = one_hot(np.full(len(extra), len(self.classes)), len(self.classes) + 1)
        with training_set(size, self.crops, extra, len(extra)) as data:
            yield replace(
                data,
                labels=np.concatenate([self.labels, np.full(len(extra), -1)]),
                targets=sp.vstack([self.targets, not_mine], format="csr"),
                places=self.places,
                embeddings=self.embeddings if with_embeddings else None,
            )


class Examples:
    """The images that a run offers to a classifier, once it has its picks."""

    def __init__(self, run: Run, workers: Workers) -> None:
        self.run = run
        self.workers = workers

    @cached_property
    def seed_ids(self) -> list[str]:
        return read_all(self.run, "seed", ["id"])["id"].to_pylist()

    @cached_property
    def given(self) -> dict[str, str]:
        """A class or `NOT_MINE` by id, for the seed images with a label and the answered images that the run has."""
        answers = all_answers(self.run)
        found = rows_of(self.run, answers, [])
        answered = {image: answers[image] for image in found["id"].to_pylist()} if found else {}
        seed = zip(self.seed_ids, seed_label_names(self.run) or (), strict=False)
        return answered | {image: label for image, label in seed if label}

    @cached_property
    def sampled(self) -> set[str]:
        """Pool images of every concept, on target and off. None is filtered or vetoed, or fails `--where`."""
        run = self.run
        constraints = run.path(paths.CONSTRAINTS, run.stages["select"].key)
        pool = StoredPool(run, self.workers, constraints if storage.exists(constraints) else None)
        found = pool.scan(partial(_of_every_concept, run.settings.run.random_seed))
        return set(id_strings(found["id"])) - set(rejected_ids(run))

    @cached_property
    def others(self) -> set[str]:
        """The ids of the answered and the sampled images."""
        return (self.given.keys() | self.sampled) - set(self.seed_ids)

    @cached_property
    def held_out(self) -> set[str]:
        inputs = self.run.inputs
        locations = list(dict.fromkeys(filter(None, [*inputs.exclude, inputs.eval_test])))
        others = held_out_among(self.run, locations, self.others, partial(self.rows, self.others, COLUMNS))
        return held_out_seed_rows(self.run) | others

    @cached_property
    def classes(self) -> list[str]:
        classes = sorted({label for image, label in self.given.items() if image not in self.held_out} - {NOT_MINE})
        if not classes:
            cause = "Every labelled image is an excluded or test image. " if self.held_out & self.given.keys() else ""
            raise InputError(
                f"{cause}The classifier needs labels. Give --seed-labels, or answer picks with `curate label`."
            )
        return classes

    @property
    def key(self) -> str:
        return key_of(self.classes, sorted(self.given.items()), sorted(self.sampled), sorted(self.held_out))

    def rows(self, ids: Collection[str], columns: Sequence[str]) -> pa.Table:
        """The `id` and these columns, by id, of images of the pool or of earlier rounds."""
        columns = list(dict.fromkeys(["id", *columns]))
        return rows_of(self.run, ids, columns) or embeddings_files(self.run, "pool")[0].read(columns).slice(0, 0)

    def usable(self, ids: Collection[str], columns: Sequence[str]) -> tuple[pa.Table, np.ndarray, int]:
        """The rows of the seed set and then of `ids`, less the held-out ones; their labels; and how many are seed rows.

        A label is the number of an output, or -1.
        """
        columns = list(dict.fromkeys(["id", *columns]))
        seed = without_ids(read_all(self.run, "seed", columns), self.held_out)
        table = pa.concat_tables([seed, self.rows(self.others.intersection(ids) - self.held_out, columns)])
        numbers: dict[str | None, int] = {name: number for number, name in enumerate([*self.classes, NOT_MINE])}
        labels = np.array([numbers.get(self.given.get(image), -1) for image in table["id"].to_pylist()])
        return table, labels, len(seed)

    def curriculum(self) -> Curriculum:
        run = self.run
        ids = self.others if wants_pseudo_labels(run) else self.given
        table, labels, seeds = self.usable(ids, [*NAMED_COLUMNS, *FEATURE_COLUMNS])
        if not all(table["locator"].to_pylist()):
            raise InputError("Training needs images, and the run started from stored embeddings.")
        targets = one_hot(labels, len(self.classes) + 1)
        z = None
        if wants_pseudo_labels(run) and seeds and (labels[seeds:] < 0).any():
            z, proximity = self._placed(table, labels, seeds)
            targets = soft_targets(z, labels, proximity, len(self.classes))
        rows = taught_rows(targets, labels >= 0, np.random.default_rng(run.settings.run.random_seed))
        table = table.take(rows)
        places = None if z is None else z[rows]
        return Curriculum(self.classes, crops_of(table), labels[rows], targets[rows], vectors_of(table), places)

    def _placed(self, table: pa.Table, labels: np.ndarray, seeds: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place in the space and its proximity, from a new fit, since the scores know no later answer.

        Proximity is NaN for an image about which nothing is to be guessed.
        """
        run = self.run
        x = features_of(table)
        known = np.where(labels == len(self.classes), landmarks.NOT_MINE, labels)
        is_seed = np.arange(len(x)) < seeds
        answered = ~is_seed & (labels >= 0)
        sampled = ~is_seed & (labels < 0)
        graph = landmarks.landmark_graph(
            x[is_seed],
            x[sampled],
            ids_of(table)[sampled],
            pool_size=int(sampled.sum()),
            rng_seed=run.settings.run.random_seed,
            blocks=block_widths(run),
            seed_labels=known[is_seed].clip(landmarks.UNKNOWN),
            answers=landmarks.Answers(x[answered], known[answered]),
        )
        fitted = fit(graph)
        placed = place(fitted, x)
        z = placed.z.astype(np.float32)
        proximity = np.where(is_seed, placed.proximity.clip(0.5), placed.proximity)  # a seed image is no stranger
        if embeddings_files(run, "avoid"):
            avoided = fitted.space.project(features_of(read_all(run, "avoid", FEATURE_COLUMNS)))
            proximity[sampled & near_avoided(z, avoided, fitted.guard[placed.landmark])] = np.nan
        return z, proximity


def noted_curriculum(examples: Examples, state: StageState) -> Curriculum:
    """The curriculum. `state` gets a note of each label that it lacks, and of what the classifier will not learn."""
    if count := len(examples.held_out & examples.given.keys()):
        state.note(f"{count:,} labelled images are excluded or test images, or copies of them, and were left out.")
    if count := len(all_answers(examples.run).keys() - examples.given.keys()):
        state.note(f"{count:,} answers are for images that the run no longer has, and were left out.")
    curriculum = examples.curriculum()
    if curriculum.lacks_strangers:
        state.note(f'Hardly an image is "{NOT_MINE}", so the classifier will say so of little but blanks and noise.')
    return curriculum


def wants_pseudo_labels(run: Run) -> bool:
    return load_method(run.settings.retrain)[1].pseudo_labels  # type: ignore[attr-defined]


def may_have_labels(run: Run) -> bool:
    """Whether the run could hold a label. It is asked before the labels typed into `picks.csv` are taken in."""
    answered = any(storage.exists(run.path(name)) for name in (paths.ANSWERS, paths.PICKS_TABLE))
    return bool(run.inputs.any_seed_labels or run.inputs.boxes or run.inputs.after or answered)


def answers_key(run: Run) -> str:
    """A hash by which a classifier is known to be older than some answer."""
    return key_of(sorted(all_answers(run).items()))


def _of_every_concept(rng_seed: int, columns: Columns) -> np.ndarray:
    groups = 2 * columns["concept"].astype(int) + columns["on_target"]
    return first_of_each(groups, uniform_by_id(columns["id"], rng_seed, "classifier"), POOL_SAMPLE)


def _stand_ins(size: int) -> Iterator[CropBytes]:
    """Images of nothing: black, grey and white, and noise from coarse to fine."""
    rng = np.random.default_rng(0)
    blank = [np.full((1, 1, 3), level) for level in (0, 128, 255)]
    sides = np.geomspace(8, max(size, 8), STAND_INS - len(blank)).astype(int)
    for values in (*blank, *(rng.integers(0, 256, (side, side, 3)) for side in sides)):
        file = io.BytesIO()
        Image.fromarray(values.astype(np.uint8)).resize((size, size)).save(file, "PNG")
        yield file.getvalue(), None
