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
from .outcomes import Concepts, Fate, among, decisions, fates

SCORES = ("proximity", "rarity", "seed_similarity")
EDGES = np.linspace(-1, 1, 401)
EXAMPLES = 36
LEFT_EXAMPLES = 2
MAP_POOL = 400
MAP_FILES = 64
"""The map's pool images come from about this many files, since each one's embeddings have to be read."""
FOR_MAP = len(Fate)
ASKED_FOR = len(Fate) + 1
LEFT_OF = len(Fate) + 2
"""Groups of `PoolStats.images` besides the fates. `LEFT_OF + c` has the best unpicked images of concept c."""


@dataclass(frozen=True)
class PoolStats:
    fates: np.ndarray  # (len(Fate),) images
    by_concept: np.ndarray  # (K, len(Fate)) images that are on target
    histograms: np.ndarray  # (len(SCORES), bins) of the unfiltered images
    images: Columns
    """`group`, `id`, `fate`, `file`, `row` and the scores of the images that were kept."""

    def group(self, group: int) -> Columns:
        return take(self.images, self.images["group"] == group)


def pool_stats_of(
    run: Run, workers: Workers, concepts: Concepts, listed: np.ndarray, asked_for: Sequence[str]
) -> PoolStats:
    """The statistics of the whole pool, with examples of the `listed` concepts and the ids that are `asked_for`."""
    known = decisions(run, concepts) | {"asked_for": np.sort(id_numbers(asked_for)), "listed": np.sort(listed)}
    location = run.path(paths.REPORT_WORK, f"{key_of(run.stages['select'].key, run.result('select'))}.safetensors")
    write_arrays(location, known)
    pool = embeddings_files(run, "pool")
    stride = math.ceil(len(pool) / MAP_FILES)
    stats = reduce(_merged, workers.map(partial(_count, run, location, stride), enumerate(pool)))
    storage.remove(location)
    return stats


def histogram(values: np.ndarray) -> np.ndarray:
    return np.histogram(values.clip(-1, 1), len(EDGES) - 1, (-1, 1))[0]


def _count(run: Run, location: str, stride: int, job: tuple[int, EmbeddingsFile]) -> PoolStats:
    """The statistics of one numbered embeddings file. Only every `stride`-th file gives images to the map."""
    number, file = job
    known = shared_arrays(location)
    fate, ids, scores = fates(run, file, known)
    columns = {name: scores[name].to_numpy() for name in (*SCORES, "concept", "on_target", "nearest_seed", "worth")}
    columns |= {"id": ids, "fate": fate, "file": np.full(len(ids), number), "row": np.arange(len(ids))}
    eligible = fate != Fate.FILTERED
    passed_over = fate > Fate.FILTERED
    on_target = columns["on_target"]
    concept = columns["concept"].astype(np.int64)
    by_concept = np.zeros((len(known["rare"]), len(Fate)), np.int64)
    np.add.at(by_concept, (concept[on_target], fate[on_target]), 1)
    groups = [
        (fate, passed_over),
        (np.full(len(ids), FOR_MAP), passed_over & (number % stride == 0)),
        (np.full(len(ids), ASKED_FOR), among(ids, known["asked_for"])),
        (LEFT_OF + concept, (fate >= Fate.CAPPED) & among(concept, known["listed"])),
    ]
    return PoolStats(
        np.bincount(fate, minlength=len(Fate)),
        by_concept,
        np.stack([histogram(scores[name].to_numpy()[eligible]) for name in SCORES]),
        _few([take(columns | {"group": group}, rows) for group, rows in groups]),
    )


def _merged(a: PoolStats, b: PoolStats) -> PoolStats:
    images = _few([a.images, b.images])
    return PoolStats(a.fates + b.fates, a.by_concept + b.by_concept, a.histograms + b.histograms, images)


def _few(blocks: list[Columns]) -> Columns:
    """A concept's images of most worth, and the lowest ids of any other group: being hashes, a random sample."""
    images = concatenate(blocks)
    worth = np.where(images["group"] >= LEFT_OF, images["worth"], 0)
    images = take(images, np.lexsort((images["id"], -worth, images["group"])))
    group = images["group"]
    most = np.select([group == FOR_MAP, group >= LEFT_OF], [MAP_POOL, LEFT_EXAMPLES], EXAMPLES)
    return take(images, (place_in_group(group) < most) | (group == ASKED_FOR))
