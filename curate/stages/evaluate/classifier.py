"""A classifier's own test accuracy, beside that of a logistic regression on the frozen encoder with its labels."""

from collections import Counter
from typing import Any

import numpy as np

from ...errors import InputError
from ...runfolder.answers import NOT_MINE
from ...runfolder.embeddings import vectors_of
from ...runfolder.labelling.spelling import spelt_as_known
from ...runfolder.record import StageState
from ...training.accuracy import accuracies, accuracy, class_groups, paired_difference
from ...training.probes import Features, linear_probe
from ..classifier.examples import Examples
from ..classifier.predict import Predictor
from ..common.images import read_crops
from .probe_sets import Probing


def measure_classifier(probing: Probing, examples: Examples, state: StageState) -> dict[str, Any]:
    """The parts of `evaluation.json`. Answering "not mine" for an image of one of the classes counts as wrong."""
    predictor = Predictor(probing.run)
    names = predictor.names
    stranger = len(names) - 1
    sets = probing.sets
    spelt = spelt_as_known(sets.classes, names)
    numbers = {name: number for number, name in enumerate(names)}
    truth = np.array([numbers.get(spelt[name], stranger) for name in sets.classes])[sets.test.labels]
    known = truth < stranger
    if not known.any():
        raise InputError(
            f"The labels of --eval-test (such as {sets.classes[0]!r}) and the classifier's (such as {names[0]!r}) have "
            "none in common. Label both alike, or give the test images' labels with --eval-labels."
        )
    chances = predictor.chances_of(read_crops(sets.test.crops))
    answered = chances.argmax(axis=1)
    labels = truth[known]

    table, given, _ = examples.usable(examples.given, ["embedding"])
    given = np.array([numbers.get(name, stranger) for name in (*examples.classes, NOT_MINE, NOT_MINE)])[given]
    taught = Features(vectors_of(table)[given < stranger], given[given < stranger])
    hits = {"start": linear_probe(taught, probing.start[1].x[known]) == labels, "retrained": answered[known] == labels}

    counted = Counter(examples.given[image] for image in examples.seed_ids if image in examples.given)
    source = "the seed labels" if counted else "the answers"
    counted = counted or Counter(examples.given.values())
    groups, rule = class_groups(np.array([counted[name] for name in names[:-1]]))
    figures: dict[str, dict] = {name: accuracies(each, labels, groups) for name, each in hits.items()}
    change = paired_difference(hits["retrained"][None].astype(float), hits["start"][None].astype(float), labels)
    figures["retrained"]["against"] = {"start": change.record()}
    if unknown := sorted({name for name in sets.classes if spelt[name] not in numbers}):
        state.note(
            f"The classifier lacks {len(unknown):,} test classes, such as {unknown[0]!r}: they are {NOT_MINE!r}."
        )
    details = {
        "by_class": {names[label]: _percent(hits["retrained"][labels == label]) for label in np.unique(labels)},
        "turned_down": round(accuracy(answered[known] == stranger, labels), 2),
        "among_classes": round(accuracy(chances[known, :-1].argmax(axis=1) == labels, labels), 2),
        "strangers_turned_down": None if known.all() else _percent(answered[~known] == stranger),
    }
    grouping = {"from": source, "rule": rule, "seed_images": {name: counted[name] for name in names[:-1]}}
    return {"figures": figures, "details": details, "groups": grouping}


def classifier_line(details: dict[str, Any]) -> str:
    strangers = details["strangers_turned_down"]
    return (
        "Under Classifier, start is a logistic regression on the frozen encoder with the same labels. "
        f'The classifier wrongly answers "{NOT_MINE}" for {details["turned_down"]:.1f}% of your classes\' images'
        + ("." if strangers is None else f", and rightly for {strangers:.1f}% of the others.")
    )


def _percent(hits: np.ndarray) -> float:
    return round(100 * float(hits.mean()), 2)
