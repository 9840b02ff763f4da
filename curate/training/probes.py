"""Probes of frozen features: functions of arrays. Labels are class numbers from 0."""

import warnings
from dataclasses import dataclass

import numpy as np

from ..scoring.neighbours.search import unit

FEW_SHOT_DRAWS = 20
REGULARISATION = 10.0
"""scikit-learn's C, for features whose mean squared distance from their centre is 1."""
VOTE_TEMPERATURE = 0.07


@dataclass(frozen=True)
class Features:
    x: np.ndarray  # (N, F)
    labels: np.ndarray  # (N,)


def linear_probe(train: Features, queries: np.ndarray) -> np.ndarray:
    """The classes (Q,) that a logistic regression predicts. Every class weighs the same, however few images it has."""
    from sklearn.linear_model import LogisticRegression

    if len(classes := np.unique(train.labels)) == 1:
        return np.full(len(queries), classes[0])
    x = unit(train.x)
    queries = unit(queries)
    # Encoders differ in how narrow a cone their features fill, which would otherwise set the regularisation.
    centre = x.mean(axis=0)
    scale = np.sqrt(x.var(axis=0).sum()) + 1e-12
    model = LogisticRegression(C=REGULARISATION, class_weight="balanced", max_iter=1000)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # one image a class is a fair probe
        return model.fit((x - centre) / scale, train.labels).predict((queries - centre) / scale)


def few_shot_hits(train: Features, test: Features, shots: int, rng: np.random.Generator) -> np.ndarray:
    """How often (T,) each test image is right, over probes that see `shots` random images of each class."""
    members = [np.flatnonzero(train.labels == label) for label in np.unique(train.labels)]
    hits = np.zeros(len(test.x))
    for _ in range(FEW_SHOT_DRAWS):
        rows = np.concatenate([rng.permutation(each)[:shots] for each in members])
        hits += linear_probe(Features(train.x[rows], train.labels[rows]), test.x) == test.labels
    return hits / FEW_SHOT_DRAWS


def nearest_neighbour_vote(train: Features, queries: np.ndarray, k: int, chunk_rows: int = 256) -> np.ndarray:
    """The classes (Q,) that each query's k nearest by cosine vote for, nearer ones with more weight."""
    x = unit(train.x)
    queries = unit(queries)
    k = min(k, len(train.x))
    votes = np.zeros((len(queries), train.labels.max() + 1))
    for start in range(0, len(queries), chunk_rows):
        similarity = queries[start : start + chunk_rows] @ x.T  # (chunk, N)
        nearest = np.argpartition(-similarity, k - 1, axis=1)[:, :k]
        weights = np.exp(np.take_along_axis(similarity, nearest, axis=1) / VOTE_TEMPERATURE)
        np.add.at(votes, (start + np.arange(len(nearest))[:, None], train.labels[nearest]), weights)
    return votes.argmax(axis=1)


def probe_hits(train: Features, test: Features, *, shots: int, neighbours: int) -> dict[str, np.ndarray]:
    """Each probe's hits (T,) in 0..1. The few-shot draws are the same for every encoder, so that results pair up."""
    sizes = np.unique(train.labels, return_counts=True)[1]
    k = min(neighbours, int(np.median(sizes)))
    return {
        "linear": (linear_probe(train, test.x) == test.labels).astype(float),
        "few_shot": few_shot_hits(train, test, shots, np.random.default_rng(0)),
        "knn": (nearest_neighbour_vote(train, test.x, k) == test.labels).astype(float),
    }
