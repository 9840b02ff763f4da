"""One pass over the pool's scores: counts, histograms, and a few images of every fate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from .. import storage
from ..hashing import id_numbers, key_of
from ..selection.pool import Columns, concatenate, take
from ..stages.embeddings import Part, parts
from ..stages.folder import Run
from ..stages.reasons import Fate, among, decisions, fates
from ..stages.work import shared_arrays, write_arrays
from ..stages.workers import Workers

SCORES = ("proximity", "rarity", "seed_similarity")
EDGES = np.linspace(-1, 1, 401)
EXAMPLES = 12
MAP_POOL = 400
MAP_PARTS = 64
"""The map's pool images come from about this many files, since each one's embeddings have to be read."""
FOR_MAP, ASKED_FOR = len(Fate), len(Fate) + 1
"""Groups of `Census.images` besides the fates."""


@dataclass(frozen=True)
class Census:
    fates: np.ndarray  # (len(Fate),) images
    supply: np.ndarray  # (K,) unfiltered images that are on target, by concept
    histograms: np.ndarray  # (len(SCORES), bins) of the unfiltered images
    images: Columns
    """`group`, `id`, `part`, `row`, `concept`, `rarity` and `on_target` of the images that were kept."""

    def group(self, group: int) -> Columns:
        return take(self.images, self.images["group"] == group)


def take_census(run: Run, workers: Workers, concept_count: int, asked_for: Sequence[str]) -> Census:
    """`asked_for` are ids whose place in the embeddings files is wanted."""
    known = decisions(run) | {"asked_for": np.sort(id_numbers(asked_for))}
    location = run.path("work", "report", f"{key_of(run.stages['select'].key, run.result('select'))}.safetensors")
    write_arrays(location, known)
    pool = parts(run, "pool")
    stride = -(-len(pool) // MAP_PARTS)
    census = reduce(_merged, workers.map(partial(_count, run, location, stride, concept_count), enumerate(pool)))
    storage.remove(location)
    return census


def histogram(values: np.ndarray) -> np.ndarray:
    return np.histogram(values.clip(-1, 1), len(EDGES) - 1, (-1, 1))[0]


def _count(run: Run, location: str, stride: int, concept_count: int, job: tuple[int, Part]) -> Census:
    (number, part), known = job, shared_arrays(location)
    fate, ids, scores = fates(run, part, known)
    columns = {name: scores[name].to_numpy() for name in ("concept", "rarity", "on_target")}
    columns |= {"id": ids, "part": np.full(len(ids), number), "row": np.arange(len(ids))}
    eligible, passed_over = fate != Fate.FILTERED, fate > Fate.FILTERED
    groups = [
        (fate, passed_over),
        (np.full(len(ids), FOR_MAP), passed_over & (number % stride == 0)),
        (np.full(len(ids), ASKED_FOR), among(ids, known["asked_for"])),
    ]
    return Census(
        np.bincount(fate, minlength=len(Fate)),
        np.bincount(columns["concept"][eligible & columns["on_target"]], minlength=concept_count),
        np.stack([histogram(scores[name].to_numpy()[eligible]) for name in SCORES]),
        _few([take(columns | {"group": group}, rows) for group, rows in groups]),
    )


def _merged(a: Census, b: Census) -> Census:
    return Census(a.fates + b.fates, a.supply + b.supply, a.histograms + b.histograms, _few([a.images, b.images]))


def _few(blocks: list[Columns]) -> Columns:
    """The lowest ids of each group. Ids are hashes, so these are a random sample."""
    images = concatenate(blocks)
    images = take(images, np.lexsort((images["id"], images["group"])))
    group = images["group"]
    place = np.arange(len(group)) - np.searchsorted(group, group)
    return take(images, (place < np.where(group == FOR_MAP, MAP_POOL, EXAMPLES)) | (group == ASKED_FOR))
