"""Counting a set of any size, and drawing images from all over it, in a few seconds."""

import heapq
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..data.samples import Sample, Unit, Vectors
from ..data.sources.folder import FilesUnit

SECONDS = 4
"""Reading a set stops after this long, at the end of a work unit."""
IMAGES = 2500
VECTORS = 8192
BYTES = 256 << 20
FILES_AT_ONCE = 32
GOLDEN = (5**0.5 - 1) / 2

Item = bytes | np.ndarray
"""An image file, or a stored embedding."""


@dataclass
class Drawn:
    """A random sample of a set of images, and what reading it showed of the whole set."""

    count: int = 0
    """The set's images, scaled up from those that were read."""
    read: int = 0
    read_seconds: float = 0
    """What reading all of the set would take."""
    items: list[Item] = field(default_factory=list)
    """In random order."""

    def write(self, folder: Path, most: int) -> str:
        """Some of the items as an input of their own. Returns its location."""
        items = self.items[:most]
        folder.mkdir(parents=True)
        if vectors := [item for item in items if isinstance(item, np.ndarray)]:
            np.save(folder / "sample.npy", np.stack(vectors))
        for number, item in enumerate(items):
            if isinstance(item, bytes):
                (folder / f"{number}.jpg").write_bytes(item)  # the decoder goes by content
        return str(folder)


def draw(units: Sequence[Unit], rng: np.random.Generator) -> Drawn:
    """Loose files are drawn one by one. Tars and Parquet files are read a work unit at a time, evenly spread."""
    files = [file for unit in units if isinstance(unit, FilesUnit) for file in unit.files]
    chosen = [files[row] for row in rng.choice(len(files), min(len(files), IMAGES), replace=False)]
    handfuls = [tuple(chosen[start : start + FILES_AT_ONCE]) for start in range(0, len(chosen), FILES_AT_ONCE)]
    packed = [unit for unit in units if not isinstance(unit, FilesUnit) and unit.size]
    # Steps of the golden ratio: wherever reading stops, the units read so far lie evenly over the whole set.
    spread = [packed[row] for row in np.argsort((0.5 + np.arange(len(packed))) * GOLDEN % 1)]
    kinds = [
        _read([(FilesUnit(handful), len(handful)) for handful in handfuls], len(files), rng),
        _read([(unit, unit.size) for unit in spread], sum(unit.size for unit in packed), rng),
    ]
    # Loose and packed images are kept at the same rate, so that the sample mixes them as the set does.
    share = min((len(kind.items) / kind.count for kind in kinds if kind.items), default=0)
    items = [item for kind in kinds for item in kind.items[: max(1, round(share * kind.count))]]
    return Drawn(
        sum(kind.count for kind in kinds),
        sum(kind.read for kind in kinds),
        sum(kind.read_seconds for kind in kinds),
        [items[row] for row in rng.permutation(len(items))],
    )


def _read(units: list[tuple[Unit, int]], whole: int, rng: np.random.Generator) -> Drawn:
    """Read units until time is up, and keep a random sample of bounded size.

    Each unit comes with its weight, and `whole` is the weight of the entire set, which the counts are scaled to.
    """
    kept: list[tuple[float, int, Item]] = []
    read = 0
    weight_read = 0
    held = 0
    start = time.monotonic()
    for unit, weight in units:
        for item in _items(unit):
            read += 1
            held += len(item)
            heapq.heappush(kept, (rng.random(), read, item))
            while len(kept) > (VECTORS if unit.stored else IMAGES) or (held > BYTES and len(kept) > FILES_AT_ONCE):
                held -= len(heapq.heappop(kept)[2])
        weight_read += weight
        if read and time.monotonic() - start > SECONDS:
            break
    scale = whole / max(weight_read, 1)
    seconds = time.monotonic() - start
    return Drawn(round(read * scale), read, seconds * scale, [item for *_, item in sorted(kept)])


def _items(unit: Unit) -> Iterator[Item]:
    for item in unit.read():
        if isinstance(item, Sample):
            yield item.image
        elif isinstance(item, Vectors):
            yield from (row.copy() for row in item.embeddings)  # a view would keep its whole block alive
