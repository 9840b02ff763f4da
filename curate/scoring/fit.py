"""Fit on the seed set and a sample of the pool, and score any pool image against the result.

The seed images and the sample are *landmarks*. Each seed image lays claim to the landmarks around it by random walks
on their neighbour graph, more strongly the rarer its concept looks. A pool image takes its values from the nearest
landmarks. docs/method.md gives the reasons and the measurements.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .concepts import completed_labels, concepts_of, slots_of
from .neighbours.graph import neighbours, spread, tight_walk, wide_walk
from .neighbours.kmeans import build_ivf
from .neighbours.search import IvfIndex, Search, nearest, quantise, unit
from .space import Space, learn_space
from .threshold import HALF_PROXIMITY, least_claim, related_count

NEIGHBOURS = 20
SHARES = 8
"""A landmark belongs in part to this many seed images."""
SHARE_TEMPERATURE = 0.1


@dataclass(frozen=True)
class Fitted:
    """S seed images, L landmarks (the seed images first), K slots, A images to avoid, W the width of the space."""

    seed: np.ndarray  # (S, D)
    seed_concept: np.ndarray  # (S,) a partition for display
    seed_slot: np.ndarray  # (S,) the slot that picks near it fill
    seed_weight: np.ndarray  # (S,) the strength of its claim
    landmarks: np.ndarray  # (L, W)
    radius: np.ndarray  # (L,) the distance to its last neighbour
    claim: np.ndarray  # (L,)
    worth: np.ndarray  # (L,) claim times rarity
    owners: np.ndarray  # (L, SHARES) seed rows, the main one first
    shares: np.ndarray  # (L, SHARES) which sum to one
    least_claim: np.ndarray  # (1,) what an image needs to be on target
    avoid: np.ndarray  # (A, W)
    guard: np.ndarray  # (L,) the distance within which an image to avoid holds a pool image back
    # A `Space` and two `IvfIndex`, laid flat so that the whole can be saved as named arrays.
    directions: np.ndarray
    scales: np.ndarray
    origin: np.ndarray
    seed_centres: np.ndarray
    seed_starts: np.ndarray
    seed_rows: np.ndarray
    landmark_centres: np.ndarray
    landmark_starts: np.ndarray
    landmark_rows: np.ndarray

    @property
    def space(self) -> Space:
        return Space(self.directions, self.scales, self.origin)

    @property
    def seed_ivf(self) -> IvfIndex:
        return IvfIndex(self.seed_centres, self.seed_starts, self.seed_rows)

    @property
    def landmark_ivf(self) -> IvfIndex:
        return IvfIndex(self.landmark_centres, self.landmark_starts, self.landmark_rows)


class Placed(NamedTuple):
    """Where N images stand among the landmarks."""

    z: np.ndarray  # (N, W) quantised, and so exact in float16
    landmark: np.ndarray  # (N,) the nearest
    claim: np.ndarray  # (N,) about 1 in a seed concept of any size, near 0 outside all of them
    rarity: np.ndarray  # (N,) about 1 in a middling concept, and far more in a rare one
    on_target: np.ndarray  # (N,)

    def of(self, rows: np.ndarray) -> "Placed":
        return Placed(*(values[rows] for values in self))


def fit(
    seed: np.ndarray,
    sample: np.ndarray,
    sample_ids: np.ndarray,
    *,
    pool_size: int,
    rng_seed: int,
    seed_labels: np.ndarray | None = None,
    avoid: np.ndarray | None = None,
    search: Search = nearest,
) -> Fitted:
    """Fit on the seed set (S, D) and the surveyed sample (M, D) of a pool, whose ids are (M,).

    With `seed_labels` (S,), -1 where unknown, the classes are the concepts. Images near `avoid` (A, D) are held back.
    The searches among all landmarks, which are most of the work, go through `search`.
    """
    if (sample_ids[1:] < sample_ids[:-1]).any():
        sample = sample[np.argsort(sample_ids)]
    count = len(seed)
    space = learn_space(seed, sample)
    z = np.concatenate([space.project(seed), space.project(sample)])
    similarity, near = neighbours(z, NEIGHBOURS, search=search)
    tight = tight_walk(near)
    wide = wide_walk(near)
    radius = (1 - similarity[:, -1]).clip(1e-3)
    to_seeds = _seed_distances(z, count, search)
    smooth = spread(tight, z, 2)
    coherence = np.linalg.norm(smooth[:count], axis=1).clip(1e-2)
    smooth = quantise(unit(smooth))
    labels = completed_labels(smooth[:count], seed_labels)
    concept = concepts_of(smooth[:count], labels, np.random.default_rng(rng_seed))

    # The seed images' share of each neighbourhood. A walk may end where it began, so a seed image's is above zero.
    density = spread(tight, np.ones(count), 2)
    wide_density = spread(wide, np.ones(count), 6)
    # Frames of one burst are close to each other without being a well-covered concept: hence the floor.
    isolation = np.maximum(to_seeds[:count, 2], 0.8 * radius[:count])
    # An odd member of a common concept is isolated too, but only a rare concept's has neighbours that agree.
    rarity = (isolation * coherence**2) ** 2 / (density[:count] ** 0.5 * wide_density[:count] ** 0.75)
    # A partial sample holds as many neighbours of one seed image as of another, which hides the densities.
    rarity /= (np.bincount(concept)[concept] + 2) ** (0.5 * (1 - len(sample) / max(pool_size, len(sample), 1)))
    sources = np.column_stack([np.ones(count), _with_class_sizes(rarity, labels)]) / density[:count, None]
    far = spread(wide, sources, 5)
    claim, worth = np.sqrt(spread(tight, sources, 4) + 0.02 * far).T * np.sqrt(far).T
    # In a rare concept the nearest seed image stands out from the tenth; in a common one, or between two, it does not.
    gap = spread(tight, np.log(to_seeds[:, -1] - to_seeds[:, 0] + 0.05), 2)
    worth *= np.exp(gap - gap[:count].mean())

    line = least_claim(claim[count:], related_count(tight, density, to_seeds, radius, count), count)
    avoided = space.project(seed[:0] if avoid is None else avoid)
    guard = np.maximum(to_seeds[:, 0], radius)
    allowed = spread(tight, _near_avoided(z, avoided, guard), 1) < 0.5
    closeness, owners = search(smooth, smooth[:count], SHARES, build_ivf(smooth[:count], len(z), search))
    shares = np.exp((closeness - 1) / SHARE_TEMPERATURE)
    seed = quantise(seed)
    return Fitted(
        seed,
        concept,
        slots_of(labels),
        sources[:, 1].astype(np.float32),
        z,
        radius,
        claim * allowed,
        worth * allowed,
        owners.astype(np.int32),
        shares / shares.sum(1, keepdims=True),
        np.array([line], np.float32),
        avoided,
        guard,
        *space,
        *build_ivf(seed, pool_size, search),
        *build_ivf(z, pool_size, search),
    )


def _seed_distances(z: np.ndarray, seed_count: int, search: Search) -> np.ndarray:
    """Cosine distances (L, 10) to the nearest other seed images. Missing ones count as strangers, at 1."""
    found = neighbours(z, 10, seed_count, search)[0].clip(0, 1)
    if seed_count == 1:
        found[0] = 0
    return 1 - np.pad(found, ((0, 0), (0, 10 - found.shape[1])))


def _with_class_sizes(rarity: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`rarity` (S,) scaled to a geometric mean of one. Where there are labels, class sizes mostly take its place."""
    logs = np.log(rarity)
    known = labels >= 0
    if known.any():
        informed = 0.5 * logs[known] - np.log(np.bincount(labels[known])[labels[known]])
        logs[known] = informed - informed.mean() + logs[known].mean()
    return np.exp(logs - logs.mean())


def _near_avoided(z: np.ndarray, avoid: np.ndarray, guard: np.ndarray) -> np.ndarray:
    """Whether each row of z (N, W) has an image to avoid within its cosine distance `guard` (N,)."""
    return (1 - nearest(z, avoid, 1)[0] <= guard[:, None]).any(1)


def place(fitted: Fitted, block: np.ndarray) -> Placed:
    """Interpolate the landmarks' values for embeddings (N, D). An image that is a landmark gets its own."""
    z = fitted.space.project(block)
    similarity, near = nearest(z, fitted.landmarks, 6, fitted.landmark_ivf)
    distance = (1 - similarity).clip(1e-3)
    weight = (distance[:, :1] / distance) ** 4
    # A landmark's values fade beyond its own neighbourhood. What lies there is a kind that the sample or the search
    # missed, and in a huge pool such images would crowd out the true ones, being the farthest from the seed set.
    faded = weight * (fitted.radius[near] / distance).clip(max=1) ** 4
    claim, worth = ((values[near] * faded).sum(1) / weight.sum(1) for values in (fitted.claim, fitted.worth))
    rarity = worth / claim.clip(1e-20)
    claim[_near_avoided(z, fitted.avoid, fitted.guard[near[:, 0]])] = 0
    return Placed(z.astype(np.float16), near[:, 0], claim, rarity, claim >= fitted.least_claim[0])


def score(fitted: Fitted, block: np.ndarray) -> dict[str, np.ndarray]:
    """Columns (N,) for one block (N, D) of the pool. A row's scores depend on nothing but its embedding.

    `proximity` and `rarity` lie in 0..1. `worth` combines them, and `claimed_by` is the seed row with the main claim.
    """
    placed = place(fitted, block)
    owner = fitted.owners[placed.landmark, 0]
    similarity, rows = nearest(quantise(block), fitted.seed, 1, fitted.seed_ivf)
    return {
        "proximity": placed.claim / (placed.claim + np.float32(HALF_PROXIMITY)),
        "rarity": placed.rarity / (placed.rarity + 1),
        "worth": placed.claim * placed.rarity,
        "on_target": placed.on_target,
        "concept": fitted.seed_concept[owner],
        "claimed_by": owner,
        "nearest_seed": rows[:, 0].astype(np.int32),
        "seed_similarity": similarity[:, 0].clip(-1, 1),
    }
