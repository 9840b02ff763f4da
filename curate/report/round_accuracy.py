"""How good a classifier is on the labels that had been given by the end of each round.

The classifier is the linear probe on the run's stored embeddings, so no image goes through an encoder.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.annotations.labels import read_labelled
from ..errors import CurateError
from ..hashing import id_numbers, key_of, uniform_by_id
from ..runfolder import paths
from ..runfolder.answers import rows_of
from ..runfolder.embeddings import embeddings_files, read_all, seed_or_examples, vectors_of
from ..runfolder.frames import sampling_of
from ..runfolder.labelling.spelling import spelt_as_known
from ..runfolder.record import Run
from ..scoring.sample import place_in_group
from ..stages.common.held_out import COLUMNS, held_out_among, held_out_seed_rows
from ..stages.score import fitted_of
from ..training.accuracy import paired_difference
from ..training.probes import Features, linear_probe

FOLDS = 5
MOST_IMAGES = 5000
"""With more labels than this, the largest classes are sampled, so that the table stays a matter of seconds."""

Labels = Mapping[str, tuple[str, int]]
"""By image id: its class, and the round in which it was first labelled. That is 0 for a seed image."""


@dataclass(frozen=True)
class Labelled:
    x: np.ndarray  # (N, D)
    labels: np.ndarray  # (N,) class numbers
    turn: np.ndarray  # (N,) the round
    fold: np.ndarray  # (N,)


def accuracy_by_round(run: Run, labels: Labels, *, keep: bool) -> dict[str, Any]:
    """`test_images`, which is 0 under cross-validation, and `after`: figures for each round that added labels.

    They are worked out once for the same labels, in whichever round. `keep` stores them, and needs the lock.
    """
    inputs = run.inputs
    test_set = inputs.eval_test and [file.content for file in embeddings_files(run, "exclude")]
    test_labels = inputs.eval_labels and storage.exists(inputs.eval_labels) and storage.file_hash(inputs.eval_labels)
    key = key_of(sorted(labels.items()), run.embedded.encoder, inputs.boxes, inputs.eval_test, test_set, test_labels)
    stored = (_stored(root, key) for root in (run.root, *inputs.after))
    figures = next(filter(None, stored), None) or _measured(run, labels) | {"key": key}
    if keep and not _stored(run.root, key):
        storage.write_json(run.path(paths.ACCURACY_BY_ROUND), figures)
    return figures


def _stored(root: str, key: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        figures = storage.read_json(storage.join(root, paths.ACCURACY_BY_ROUND))
        return figures if figures["key"] == key else None
    return None


def _measured(run: Run, labels: Labels) -> dict[str, Any]:
    classes = sorted({name for name, _ in labels.values()})
    if len(classes) < 2:
        return {"test_images": 0, "after": {}}
    test = None
    leaked = set[str]()
    with suppress(CurateError, OSError):  # without its labels or its images, there is still cross-validation
        test, leaked = _test_set(run, classes), _copies_of_test_images(run, labels)
    train = _training_set(run, {image: each for image, each in labels.items() if image not in leaked}, classes)
    # A class with one image cannot be cross-validated: nothing is left to learn it from.
    testable = np.bincount(train.labels, minlength=len(classes))[train.labels] > 1
    truth = test.labels if test else train.labels[testable]
    after = {}
    before: np.ndarray | None = None
    for turn in np.unique(train.turn).tolist() if len(truth) else ():
        known = train.turn <= turn
        if test:
            hits = linear_probe(Features(train.x[known], train.labels[known]), test.x) == truth
        else:
            hits = _cross_validated(train, known)[testable]
        change = {} if before is None else vars(paired_difference(hits[None] * 1.0, before[None] * 1.0, truth))
        after[str(turn)] = {
            "classes": {classes[c]: round(100 * float(hits[truth == c].mean()), 2) for c in np.unique(truth)},
            "gain": {name: round(value, 2) for name, value in change.items()} or None,
        }
        before = hits
    return {"test_images": len(truth) if test else 0, "after": after}


def _cross_validated(train: Labelled, known: np.ndarray) -> np.ndarray:
    """Hits (N,) on all labelled images, each by a probe that learnt from the `known` ones outside its fold.

    Every round is tested on the same images, so that the rounds can be compared.
    """
    hits = np.zeros(len(known), bool)
    for fold in range(FOLDS):
        tested = train.fold == fold
        taught = known & ~tested
        if tested.any() and taught.any():
            guesses = linear_probe(Features(train.x[taught], train.labels[taught]), train.x[tested])
            hits[tested] = guesses == train.labels[tested]
    return hits


def _training_set(run: Run, labels: Labels, classes: Sequence[str]) -> Labelled:
    seed = seed_or_examples(run, ["id", "embedding"])
    answered = rows_of(run, labels.keys() - set(seed["id"].to_pylist()), ["embedding"])
    table = pa.concat_tables([seed, answered]) if answered else seed
    ids = table["id"].to_pylist()
    burst = np.concatenate([fitted_of(run).seed_leader, np.arange(len(seed), len(table))])
    numbers = {name: number for number, name in enumerate(classes)}
    rows = np.array([row for row, image in enumerate(ids) if image in labels], int)
    rows = rows[np.argsort(uniform_by_id(id_numbers(ids)[rows], 0, "rounds"), kind="stable")]
    of_row = np.array([numbers[labels[ids[row]][0]] for row in rows], int)
    place = place_in_group(of_row)
    chosen = np.sort(np.argsort(place, kind="stable")[:MOST_IMAGES])
    # Each class is dealt out over the folds. The near copies of a burst share one, or they would give each other away.
    _, first, member = np.unique(burst[rows[chosen]], return_index=True, return_inverse=True)
    fold = (place + of_row)[chosen][first][member] % FOLDS
    turn = np.array([labels[ids[row]][1] for row in rows[chosen]], int)
    return Labelled(vectors_of(table.take(rows[chosen])), of_row[chosen], turn, fold)


def _test_set(run: Run, classes: Sequence[str]) -> Features | None:
    """The test images of these classes. A run embeds its test set, as images to exclude."""
    inputs = run.inputs
    if not inputs.eval_test or inputs.eval_test not in inputs.exclude or run.settings.encoder.samples != "images":
        return None
    labelled = read_labelled(inputs.eval_test, inputs.eval_labels, ignore=[run.root], sampling=sampling_of(run))
    given = {ref.id: name for ref, name in labelled if name}
    spelt = spelt_as_known(given.values(), classes)
    numbers = {name: number for number, name in enumerate(classes)}
    table = read_all(run, "exclude", ["id", "embedding"])
    truth = np.array(
        [numbers.get(spelt[given[image]], -1) if image in given else -1 for image in table["id"].to_pylist()]
    )
    return Features(vectors_of(table.filter(truth >= 0)), truth[truth >= 0]) if (truth >= 0).any() else None


def _copies_of_test_images(run: Run, labels: Labels) -> set[str]:
    """The labelled images that nothing may learn from."""
    if not run.inputs.eval_test:
        return set()
    answered = rows_of(run, [image for image, (_, turn) in labels.items() if turn], COLUMNS)
    ids = answered["id"].to_pylist() if answered else []
    return held_out_seed_rows(run) | held_out_among(run, [run.inputs.eval_test], ids, lambda: answered)
