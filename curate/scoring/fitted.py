"""The result of the fit, its stored form, and the scores that it gives any pool image."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .neighbours.search import IvfIndex, nearest, quantise, unit
from .space import Space, main_block

INTERPOLATED = 6
"""An image takes its values from this many landmarks."""
FALLOFF = 4
"""A landmark's weight in that mean falls with this power of its distance."""
STEADYING = 3
"""A student's target leans on this many landmarks."""


class Cover(NamedTuple):
    """K things that images cover, such as landmarks or classes. Each is worth less the more cover it has.

    An image at landmark l is worth the sum over k of `shares[l, k] * weight[k] / amount[k] ** power`, and picking it
    adds its shares to `amount`.
    """

    shares: sp.csr_array  # (L, K)
    weight: np.ndarray  # (K,)
    amount: np.ndarray  # (K,) above zero
    power: float

    def prices(self) -> np.ndarray:
        """What one share (K,) of each thing is worth."""
        return self.weight / self.amount**self.power

    def values(self) -> np.ndarray:
        """What an image at each landmark (L,) is worth."""
        return self.shares @ self.prices()


@dataclass(frozen=True)
class Fitted:
    """S seed images, L landmarks (the seed images first), A images to avoid, W the width of the space."""

    seed: np.ndarray  # (S, D) the main encoder's embeddings
    seed_concept: np.ndarray  # (S,) a partition for display
    seed_weight: np.ndarray  # (S,) its rarity, with a geometric mean of about one
    seed_leader: np.ndarray  # (S,) the first row of its burst, which stands for it
    seed_stray: np.ndarray  # (S,) whether it was left out as a stray
    landmarks: np.ndarray  # (L, W)
    radius: np.ndarray  # (L,) the size of its neighbourhood
    claim: np.ndarray  # (L,) about 1 in a seed concept of any size, near 0 outside all of them
    proximity: np.ndarray  # (L,) the chance that it is on target
    worth: np.ndarray  # (L,) proximity times rarity
    owner: np.ndarray  # (L,) the seed row that it is most like
    least_claim: np.ndarray  # (1,) what an image needs to be on target
    avoid: np.ndarray  # (A, W)
    guard: np.ndarray  # (L,) the distance within which an image to avoid counts as a lookalike
    classes: np.ndarray  # (1,) the number of labelled classes. Concepts without a label are numbered after them
    covers: tuple[Cover, ...]
    """Of the landmarks, and then of the classes or, without labels, of the seed images."""
    space: Space
    seed_ivf: IvfIndex
    landmark_ivf: IvfIndex

    def arrays(self) -> dict[str, np.ndarray]:
        """The stored form."""
        arrays = {name: getattr(self, name) for name in _PLAIN_FIELDS} | self.space._asdict()
        arrays |= {f"seed_{name}": values for name, values in self.seed_ivf._asdict().items()}
        arrays |= {f"landmark_{name}": values for name, values in self.landmark_ivf._asdict().items()}
        for number, (shares, weight, amount, power) in enumerate(self.covers):
            pieces = shares.data, shares.indices, shares.indptr, weight, amount, np.array([power])
            arrays |= {f"cover{number}_{name}": piece for name, piece in zip(_COVER_ARRAYS, pieces, strict=True)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Fitted":
        if "seed_slot" in arrays:
            arrays = _from_format_1(arrays)
        covers: list[Cover] = []
        while f"cover{len(covers)}_data" in arrays:
            data, indices, starts, weight, amount, power = (arrays[f"cover{len(covers)}_{n}"] for n in _COVER_ARRAYS)
            shares = sp.csr_array((data, indices, starts), (len(starts) - 1, len(weight)))
            covers.append(Cover(shares, weight, amount, float(power[0])))
        return cls(
            **{name: arrays[name] for name in _PLAIN_FIELDS},
            covers=tuple(covers),
            space=Space(*(arrays[name] for name in Space._fields)),
            seed_ivf=IvfIndex(*(arrays[f"seed_{name}"] for name in IvfIndex._fields)),
            landmark_ivf=IvfIndex(*(arrays[f"landmark_{name}"] for name in IvfIndex._fields)),
        )


_PLAIN_FIELDS = [field.name for field in fields(Fitted) if field.type is np.ndarray]
_COVER_ARRAYS = ("data", "indices", "starts", "weight", "amount", "power")


def _from_format_1(old: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A fit of format 1 divides each landmark among a few seed images or classes. Those become its cover."""
    slots = old["seed_slot"][old["owners"]]
    room = np.bincount(old["seed_slot"]).astype(np.float32)
    shares = sp.csr_array((old["shares"].flatten(), slots.ravel(), np.arange(len(slots) + 1) * slots.shape[1]))
    shares.sum_duplicates()
    power = 1.5
    cover = shares.data, shares.indices, shares.indptr, room**power, room, np.array([power])
    proximity = old["claim"] / (old["claim"] + np.float32(0.25))
    return {
        **old,
        **{f"cover0_{name}": piece for name, piece in zip(_COVER_ARRAYS, cover, strict=True)},
        "seed_leader": np.arange(len(old["seed"])),
        "seed_stray": np.zeros(len(old["seed"]), bool),
        "proximity": proximity,
        "worth": proximity * old["worth"] / old["claim"].clip(1e-20),
        "classes": np.zeros(1, int),
        "owner": old["owners"][:, 0],
    }


class Placed(NamedTuple):
    """Where N images stand among the landmarks."""

    z: np.ndarray  # (N, W) quantised, and so exact in float16
    landmark: np.ndarray  # (N,) the nearest
    proximity: np.ndarray  # (N,) the chance that it is on target
    rarity: np.ndarray  # (N,) about 1 in a middling concept, and far more in a rare one
    on_target: np.ndarray  # (N,)

    def of(self, rows: np.ndarray) -> "Placed":
        return Placed(*(values[rows] for values in self))


def near_avoided(z: np.ndarray, avoid: np.ndarray, guard: np.ndarray) -> np.ndarray:
    """Whether each row of `z` has an image to avoid within its `guard` distance."""
    return (1 - nearest(z, avoid, 1)[0] <= guard[:, None]).any(1)


def place(fitted: Fitted, block: np.ndarray) -> Placed:
    """Interpolate the landmarks' values for rows of features (N, D). An image that is a landmark gets its own."""
    z = fitted.space.project(block)
    similarity, near = nearest(z, fitted.landmarks, INTERPOLATED, fitted.landmark_ivf)
    distance = (1 - similarity).clip(1e-3)
    pull = (distance[:, :1] / distance) ** FALLOFF
    # A landmark speaks only for its own neighbourhood. Beyond it lies a kind that the sample or the search missed, and
    # in a huge pool such images would crowd out the true ones, being the farthest from the seed set.
    say = pull * (fitted.radius[near] / distance).clip(max=1) ** FALLOFF
    say /= pull.sum(1, keepdims=True)
    claim, proximity, worth = ((values[near] * say).sum(1) for values in (fitted.claim, fitted.proximity, fitted.worth))
    rarity = worth / proximity.clip(1e-30)
    allowed = ~near_avoided(z, fitted.avoid, fitted.guard[near[:, 0]])
    on_target = allowed & (claim >= fitted.least_claim[0])
    return Placed(z.astype(np.float16), near[:, 0], (proximity * allowed).clip(max=1), rarity, on_target)


def steadied(fitted: Fitted, z: np.ndarray) -> np.ndarray:
    """Places (N, W), each moved half way to the mean of the landmarks around it, which share its kind but not its pose.

    The very nearest is passed over, since it is mostly the image itself.
    """
    near = nearest(z, fitted.landmarks, 1 + STEADYING, fitted.landmark_ivf)[1]
    return unit(z + unit(fitted.landmarks[near[:, 1:]].sum(axis=1)))


def score(fitted: Fitted, block: np.ndarray) -> dict[str, np.ndarray]:
    """Columns (N,) for one block (N, D) of the pool's features. A row's scores depend on no other row.

    `proximity` and `rarity` lie in 0..1. `worth` combines them, and `claimed_by` is the seed row with the main claim.
    With labels there are also `suggested_class`, which is -1 where no class is likely, and its `confidence`.
    """
    placed = place(fitted, block)
    owner = fitted.owner[placed.landmark]
    embeddings = quantise(main_block(block, fitted.seed.shape[1]))
    similarity, rows = nearest(embeddings, fitted.seed, 1, fitted.seed_ivf)
    return {
        "proximity": placed.proximity,
        "rarity": placed.rarity / (placed.rarity + 1),
        "worth": placed.proximity * placed.rarity,
        "on_target": placed.on_target,
        "concept": fitted.seed_concept[owner],
        "claimed_by": owner,
        "nearest_seed": rows[:, 0].astype(np.int32),
        "seed_similarity": similarity[:, 0].clip(-1, 1),
    } | _suggestions(fitted, placed)


def _suggestions(fitted: Fitted, placed: Placed) -> dict[str, np.ndarray]:
    """Each image's likeliest labelled class, and the chance that it is on target and of that class."""
    if not fitted.classes[0]:
        return {}
    chances = fitted.covers[1].shares[placed.landmark][:, : fitted.classes[0]]
    chances.sum_duplicates()
    # SciPy's own argmax loops over the rows in Python.
    rows = np.repeat(np.arange(chances.shape[0]), np.diff(chances.indptr))
    best = np.zeros(chances.shape[0], chances.dtype)
    np.maximum.at(best, rows, chances.data)
    is_best = chances.data == best[rows]
    first = np.full(len(best), fitted.classes[0], chances.indices.dtype)
    np.minimum.at(first, rows[is_best], chances.indices[is_best])
    suggested = np.where(best > 0, first, -1)
    return {"suggested_class": suggested.astype(np.int32), "confidence": (best * placed.proximity).astype(np.float32)}
