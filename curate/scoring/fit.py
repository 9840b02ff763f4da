"""Value each node of the landmark graph: how likely it is on target, and how much the seed set lacks its like.

The steps are those of docs/method.md. `landmarks.py` makes the graph, and `fitted.py` scores any pool image by the
landmarks around it.
"""

import numpy as np
import scipy.sparse as sp

from .classes import class_cover, corrected, surprise
from .concepts import completed_labels, concepts_of
from .constants import CONSTANTS, Constants
from .fitted import Cover, Fitted, near_avoided
from .landmarks import Graph
from .neighbours.graph import spread
from .neighbours.kmeans import build_ivf
from .neighbours.search import Search, nearest
from .threshold import least_claim, related_count

NEAR_STEPS = 2
TIGHT_STEPS = 4
WIDE_STEPS = 5
"""The lengths of the walks that smooth a value, and of the two that carry a claim."""
DOUBTED = 0.25
"""At least this share of the graph's pool images count as more likely off target than on."""
GENEROUS = 1.8
"""In a pool that is rich in related images, up to this many times their number count as more likely on target."""
TINY = 1e-3
"""Added to a share that may be zero, before it is raised to a power."""


def fit(
    graph: Graph, *, avoid: np.ndarray | None = None, constants: Constants = CONSTANTS, search: Search = nearest
) -> Fitted:
    """Lookalikes of the rows `avoid` (A, D) are held back."""
    seed = graph.seed_embeddings
    count = graph.seeds
    # The seed images' share of each neighbourhood. A walk may end where it began, so a seed image's is above zero.
    density = spread(graph.tight, np.ones(count), NEAR_STEPS)
    claim = _claim(graph)
    related = related_count(graph.tight, density, graph.to_seeds, graph.radius, count)
    line = least_claim(claim[count:], related, count)
    guessed = _proximity(claim, related, graph, constants)
    proximity = corrected(guessed, graph, constants)
    claim *= np.sqrt(proximity / guessed.clip(1e-30)).clip(max=1)  # so that what answers rule out falls below the line

    seeds = graph.smooth[:count]
    labels = completed_labels(graph.smooth, graph.labels, count)
    concept = concepts_of(seeds, labels, graph.classes, np.random.default_rng(graph.rng_seed))
    owner = search(graph.smooth, seeds, 1, build_ivf(seeds, len(graph.z), search))[1][:, 0]
    rarity = _rarity(graph, owner, np.bincount(concept)[concept], constants)
    covers = [_landmark_cover(graph, proximity, constants)]
    if graph.classes:
        kept = constants.unlabelled_signs
        covers = [covers[0]._replace(power=kept * covers[0].power), class_cover(graph, concept, constants, search)]
        rarity = rarity**kept * surprise(graph, covers[1].shares) ** constants.surprise
    else:
        covers.append(_owner_cover(owner, graph, constants))
    for cover in covers:
        rarity *= cover.values().clip(1e-12)
    rarity /= _geometric_mean(rarity[:count])

    avoided = graph.z[:0] if avoid is None else graph.space.project(avoid)
    guard = np.maximum(graph.to_seeds[:, 0], graph.radius)
    allowed = spread(graph.tight, near_avoided(graph.z, avoided, guard), 1) < 0.5

    # The landmarks are the whole seed set, the graph's other nodes, and unrelated images. Those and the strays have no
    # values, and only keep their like from taking the values of farther landmarks.
    z = np.concatenate([graph.seed_z, graph.z[count:], graph.unrelated])
    seed_node = np.searchsorted(graph.seed_rows, graph.seed_leader)
    node = np.concatenate([seed_node, np.arange(count, len(graph.z)), np.zeros(len(graph.unrelated), int)])
    outside = np.concatenate(
        [graph.seed_stray, np.zeros(len(graph.z) - count, bool), np.ones(len(graph.unrelated), bool)]
    )
    node[outside] = search(z[outside], graph.z[:count], 1, build_ivf(graph.z[:count], outside.sum(), search))[1][:, 0]
    counts = allowed[node] & ~outside
    seed_concept = concept[node[: len(seed)]]
    seed_concept[graph.seed_stray] = max(concept.max() + 1, graph.classes)
    return Fitted(
        seed=seed,
        seed_concept=seed_concept,
        seed_weight=rarity[node[: len(seed)]].astype(np.float32),
        seed_leader=graph.seed_leader,
        seed_stray=graph.seed_stray,
        landmarks=z,
        radius=graph.radius[node],
        claim=claim[node] * counts,
        proximity=proximity[node] * counts,
        worth=(proximity * rarity)[node].astype(np.float32) * counts,
        owner=graph.seed_rows[owner[node]].astype(np.int32),
        least_claim=np.array([line], np.float32),
        avoid=avoided,
        guard=guard[node],
        classes=np.array([graph.classes]),
        covers=tuple(cover._replace(shares=cover.shares[node]) for cover in covers),
        space=graph.space,
        seed_ivf=build_ivf(seed, graph.pool_size, search),
        landmark_ivf=build_ivf(z, graph.pool_size, search),
    )


def _claim(graph: Graph) -> np.ndarray:
    """How strongly the seed set reaches each node (N,): about 1 in a concept of any size, near 0 outside all of them.

    Each seed image sends out the inverse of the seed density around it, so a few in a rare concept weigh as much as
    many in a common one. A pool image that the user has labelled counts as a seed image.
    """
    sources = graph.is_mine / spread(graph.tight, graph.is_mine, TIGHT_STEPS).clip(1e-12)
    tight = spread(graph.tight, sources, TIGHT_STEPS)
    wide = spread(graph.wide, sources, WIDE_STEPS)
    return np.sqrt((tight + TINY) * (wide + TINY))


def _proximity(claim: np.ndarray, related: float, graph: Graph, constants: Constants) -> np.ndarray:
    """The chance (N,) that each node is on target. `related` is the estimated number of such pool nodes."""
    claim = claim / _geometric_mean(claim[: graph.seeds])
    if (graph.labels[: graph.seeds] >= 0).mean() > 0.5:
        odds = (claim / constants.labelled_half_claim) ** constants.labelled_sharpness
    else:
        # The line rises in a pool with few related images, and where the features mix the concepts up so that every
        # image gets a fair claim. In both, what looks rare is mostly off target.
        believed = related * np.clip(related / graph.seeds, 1, GENEROUS)
        pool = claim[graph.seeds :]
        line = np.quantile(pool, np.clip(1 - believed / len(pool), DOUBTED, 0.99)) if len(pool) else 0
        odds = (claim / max(constants.half_claim, line)) ** constants.sharpness
    return (odds / (1 + odds)).astype(np.float32)


def _landmark_cover(graph: Graph, proximity: np.ndarray, constants: Constants) -> Cover:
    """Every image covers itself and its neighbours. A node is worth covering if it is surely on target."""
    count, k = graph.near.shape
    listed = sp.csr_array(
        (np.full(count * k, 0.5, np.float32), graph.near.flatten(), np.arange(count + 1) * k), (count, count)
    )
    shares = (listed + listed.T + sp.eye_array(count, dtype=np.float32)).tocsr()
    is_seed = np.arange(count) < graph.seeds
    amount = shares @ is_seed.astype(float)
    amount += constants.head_start * amount[is_seed].mean()
    return Cover(shares, np.where(is_seed, 1, proximity**2), amount, constants.saturation)


def _owner_cover(owner: np.ndarray, graph: Graph, constants: Constants) -> Cover:
    """A pick counts against the seed image that it is most like, so that no one image draws much of the budget."""
    count = len(owner)
    shares = sp.csr_array((np.ones(count, np.float32), owner, np.arange(count + 1)), (count, graph.seeds))
    return Cover(shares, np.ones(graph.seeds), np.full(graph.seeds, constants.picks_per_seed), constants.saturation)


def _rarity(graph: Graph, owner: np.ndarray, concept_size: np.ndarray, constants: Constants) -> np.ndarray:
    """The signs (N,) of a rare concept that picks do not change. `concept_size` (seeds,) counts seed images.

    Being far from seed images is judged at each node's `owner`. At the node itself it would favour what is off target.
    """
    share = spread(graph.wide, np.ones(graph.seeds), WIDE_STEPS)[: graph.seeds] + TINY * graph.seeds / len(graph.z)
    of_seed = (graph.to_seeds[: graph.seeds, 2] + 0.02) ** constants.isolation / share**constants.sparseness
    # Images that were drawn for being near a seed image lie as thickly around one as around another, which hides the
    # densities. The sizes of the concepts then take their place.
    of_seed /= (concept_size + 2.0) ** (1 - graph.evenness)
    # In a rare concept the nearest seed image stands out from the tenth; in a common one, or between two, it does not.
    gap = np.log(graph.to_seeds[:, -1] - graph.to_seeds[:, 0] + 0.05)
    # An odd member of a common concept is far from the seed set too, but its neighbours have little in common.
    agreement = np.log(graph.coherence)
    logs = spread(graph.tight, constants.distinctness * gap + constants.coherence * agreement, NEAR_STEPS)
    return of_seed[owner] * np.exp(logs.astype(float))


def _geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.log(values.astype(float)).mean()))
