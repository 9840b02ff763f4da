"""MAK: Jiang et al. 2021, "Improving Contrastive Learning on Imbalanced Data via Open-World Sampling"."""

from functools import partial

import numpy as np

from ...scoring.neighbours.kmeans import kmeans
from ...scoring.z_score import z_score
from ..kcenter import k_center
from ..pool import Choice, Columns, Pool, everything, highest, take
from ..strategy import Request, Strategy, needs_ecle

CENTRES = 10
"""The seed set's k-means centres, to the nearest of which an image's distance is measured."""
SHORTLIST = 1.5
"""K-center picks among this many times the budget."""


def _distance(centres: np.ndarray, embeddings: np.ndarray) -> Columns:
    return {"centre_distance": 1 - (embeddings @ centres.T).max(axis=1)}


def mak(pool: Pool, seed: np.ndarray, owned: np.ndarray, budget: int, rng: np.random.Generator) -> Choice:
    """Shortlist by high ECLE and a short distance to the seed set's centres, then spread out with K-center."""
    images = pool.scan(everything, partial(_distance, kmeans(seed, CENTRES, rng)))
    if not len(images["id"]):
        return Choice(images)
    ecle = pool.ecle(images)
    if ecle is None:
        raise needs_ecle("mak")
    images |= {"ecle": ecle, "gain": 0.5 * z_score(ecle) - 0.5 * z_score(images["centre_distance"])}
    listed = take(images, np.sort(highest(images["gain"], images["id"], int(SHORTLIST * budget))))
    rows, distances = k_center(pool.embeddings(listed), np.concatenate([seed, owned]), min(budget, len(listed["id"])))
    return Choice(take(listed, rows) | {"diversity": distances})


def by_mak(request: Request) -> Choice:
    return mak(
        request.pool, request.seed, request.owned_embeddings, request.budget, np.random.default_rng(request.rng_seed)
    )


STRATEGY = Strategy(
    by_mak,
    "Hard for the model and near the seed set.",
    "Others were harder, nearer the seed set or more varied.",
    ecle="pool",
    views=10,
    uses_fit=False,
)
