"""Other rules for picking, each a function from unit rows of a seed set and a pool, and a budget, to pool rows."""

from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression

from curate.scoring.neighbours.search import nearest, unit


def nearest_in_turn(seed: np.ndarray, pool: np.ndarray, budget: int) -> np.ndarray:
    """Each seed image takes its nearest pool image, then each its second nearest, and so on."""
    near = nearest(seed, pool, budget)[1]
    order = near[np.random.default_rng(0).permutation(len(seed))].T.ravel()
    return order[np.sort(np.unique(order, return_index=True)[1])][:budget]


def simcore(seed: np.ndarray, pool: np.ndarray, budget: int) -> np.ndarray:
    """SimCore (Kim et al., CVPR 2023) at a fixed budget: 100 centres of the seed set take their nearest in turn."""
    return nearest_in_turn(unit(KMeans(100, random_state=0).fit(seed).cluster_centers_), pool, budget)


def related_half(seed: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The relevance gate: the half of the pool that is nearest the seed set, about the share that is on target."""
    closest = nearest(pool, seed, 1)[0][:, 0]
    return np.flatnonzero(closest >= np.median(closest))


def max_herding(seed: np.ndarray, pool: np.ndarray, budget: int) -> np.ndarray:
    from skactiveml.pool import MaxHerding

    return _behind_the_gate(MaxHerding(metric_dict={"gamma": 1.0}, random_state=0), seed, pool, budget)


def prob_cover(seed: np.ndarray, pool: np.ndarray, budget: int) -> np.ndarray:
    from skactiveml.pool import ProbCover

    return _behind_the_gate(ProbCover(n_classes=50, random_state=0), seed, pool, budget)


def _behind_the_gate(strategy, seed: np.ndarray, pool: np.ndarray, budget: int) -> np.ndarray:
    rows = related_half(seed, pool)
    labelled = np.r_[np.zeros(len(seed)), np.full(len(rows), np.nan)]
    return rows[strategy.query(np.concatenate([seed, pool[rows]]), labelled, batch_size=budget) - len(seed)]


def margin_sampling(
    seed: np.ndarray, labels: list[str], pool: np.ndarray, budget: int, rounds: int, ask: Callable[[int], str | None]
) -> np.ndarray:
    """In each round, the related images between whose two likeliest classes a classifier is least sure."""
    closest = nearest(pool, seed, 1)[0][:, 0]
    related = closest >= np.median(closest)
    picks: list[int] = []
    for _ in range(rounds):
        x = np.concatenate([seed, pool[picks]])
        y = np.array([*labels, *(ask(row) or "" for row in picks)])
        if (y == "").any():
            gate = LogisticRegression(C=30, max_iter=60, class_weight="balanced").fit(x, y != "")
            related = gate.predict(pool) & (closest >= np.quantile(closest, 0.3))
        chances = np.sort(LogisticRegression(C=100, max_iter=60).fit(x[y != ""], y[y != ""]).predict_proba(pool))
        margins = chances[:, -1] - chances[:, -2] + ~related
        margins[picks] = np.inf
        picks += np.argsort(margins)[: budget // rounds].tolist()
    return np.array(picks)
