"""One pass over the pool's scores: counts, histograms, and a few images of every fate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from .. import storage
from ..hashing import id_numbers, key_of
from ..runfolder import paths
from ..runfolder.embeddings import EmbeddingsFile, embeddings_files
from ..runfolder.record import Run
from ..scoring.sample import place_in_group
from ..selection.pool import Columns, concatenate, take
from ..storage.arrays import shared_arrays, write_arrays
from ..workers import Workers
from .outcomes import Fate, among, decisions, fates

SCORES = ("proximity", "rarity", "seed_similarity")
EDGES = np.linspace(-1, 1, 401)
EXAMPLES = 12
MAP_POOL = 400
MAP_FILES = 64
"""The map's pool images come from about this many files, since each one's embeddings have to be read."""
FOR_MAP = len(Fate)
ASKED_FOR = len(Fate) + 1
"""Groups of `PoolStats.images` besides the fates."""


@dataclass(frozen=True)
class PoolStats:
    fates: np.ndarray  # (len(Fate),) images
    supply: np.ndarray  # (K,) unfiltered images that are on target, by concept
    histograms: np.ndarray  # (len(SCORES), bins) of the unfiltered images
    images: Columns
    """`group`, `id`, `file`, `row`, `concept`, `rarity` and `on_target` of the images that were kept."""

    def group(self, group: int) -> Columns:
        return take(self.images, self.images["group"] == group)


def pool_stats_of(run: Run, workers: Workers, concept_count: int, asked_for: Sequence[str]) -> PoolStats:
    """The statistics of the whole pool. `asked_for` are ids whose place in the embeddings files is wanted."""
    known = decisions(run) | {"asked_for": np.sort(id_numbers(asked_for))}
    location = run.path(paths.REPORT_WORK, f"{key_of(run.stages['select'].key, run.result('select'))}.safetensors")
    write_arrays(location, known)
    pool = embeddings_files(run, "pool")
    stride = math.ceil(len(pool) / MAP_FILES)
    stats = reduce(_merged, workers.map(partial(_count, run, location, stride, concept_count), enumerate(pool)))
    storage.remove(location)
    return stats


def histogram(values: np.ndarray) -> np.ndarray:
    return np.histogram(values.clip(-1, 1), len(EDGES) - 1, (-1, 1))[0]


def _count(run: Run, location: str, stride: int, concept_count: int, job: tuple[int, EmbeddingsFile]) -> PoolStats:
    """The statistics of one numbered embeddings file. Only every `stride`-th file gives images to the map."""
    number, file = job
    known = shared_arrays(location)
    fate, ids, scores = fates(run, file, known)
    columns = {name: scores[name].to_numpy() for name in ("concept", "rarity", "on_target")}
    columns |= {"id": ids, "file": np.full(len(ids), number), "row": np.arange(len(ids))}
    eligible = fate != Fate.FILTERED
    passed_over = fate > Fate.FILTERED
    groups = [
        (fate, passed_over),
        (np.full(len(ids), FOR_MAP), passed_over & (number % stride == 0)),
        (np.full(len(ids), ASKED_FOR), among(ids, known["asked_for"])),
    ]
    return PoolStats(
        np.bincount(fate, minlength=len(Fate)),
        np.bincount(columns["concept"][eligible & columns["on_target"]], minlength=concept_count),
        np.stack([histogram(scores[name].to_numpy()[eligible]) for name in SCORES]),
        _few([take(columns | {"group": group}, rows) for group, rows in groups]),
    )


def _merged(a: PoolStats, b: PoolStats) -> PoolStats:
    return PoolStats(a.fates + b.fates, a.supply + b.supply, a.histograms + b.histograms, _few([a.images, b.images]))


def _few(blocks: list[Columns]) -> Columns:
    """The lowest ids of each group. Ids are hashes, so these are a random sample."""
    images = concatenate(blocks)
    images = take(images, np.lexsort((images["id"], images["group"])))
    group = images["group"]
    place = place_in_group(group)
    most = np.where(group == FOR_MAP, MAP_POOL, EXAMPLES)
    return take(images, (place < most) | (group == ASKED_FOR))
