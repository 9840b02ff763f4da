"""The time and memory of the search for edited copies, against generated excluded sets of several sizes.

    python benchmarks/filters_cost.py 5000 50000

It times the work on signatures, which every pool image costs, and counts the pairs whose files would then be read.
"""

import argparse
import resource
import time

import numpy as np

from curate.scoring.filters.edits import EditSearch
from curate.scoring.filters.gallery import Gallery
from curate.scoring.filters.signature import LAYOUT, SIDE, SIGNATURE_BYTES
from curate.scoring.filters.windows import cut
from curate.stages.common.signed import SEARCH_ROWS

CROPS = 1000


class NoFiles:
    """Leaves every decision to the thumbnails."""

    def expect(self, numbers: np.ndarray) -> None:
        pass

    def get(self, number: int, weights: object = None) -> None:
        return None


def thumbnails(count: int, rng: np.random.Generator) -> np.ndarray:
    """Random pictures with the falling spectrum of a photo."""
    steps = np.arange(SIDE, dtype=np.float32)
    waves = np.cos(np.pi * steps[:, None] * (steps + 0.5) / SIDE)
    spectrum = rng.standard_normal((count, SIDE, SIDE), np.float32) / (1 + np.hypot(steps[:, None], steps)) ** 1.4
    return (128 + 50 * waves.T @ spectrum @ waves).clip(0, 255).astype(np.uint8)


def records(luma: np.ndarray) -> np.ndarray:
    signatures = np.zeros(len(luma), LAYOUT)
    signatures["luma"] = luma
    images = np.empty(len(luma), [("data", np.uint8, (SIGNATURE_BYTES,)), ("size", np.int32, (2,))])
    images["data"] = signatures.view(np.uint8).reshape(len(luma), -1)
    images["size"] = 500, 375
    return images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("excluded", type=int, nargs="+")
    rng = np.random.default_rng(0)
    print(
        "| Excluded images | Indexing | A pool image | Peak memory | Crops found | Others read |\n" + "|---" * 6 + "|"
    )
    for count in sorted(parser.parse_args().excluded):
        excluded, pool = thumbnails(count, rng), thumbnails(SEARCH_ROWS, rng)
        windows = np.abs([0, 1] - rng.uniform(0, 0.2, (CROPS, 2, 2))).astype(np.float32)
        pool[:CROPS] = cut(excluded[:CROPS].astype(np.float32), windows, SIDE).round()
        start = time.process_time()
        search = EditSearch(Gallery.of(records(excluded)), NoFiles())
        indexed = time.process_time()
        found = search.originals_of(records(pool), NoFiles())
        each = (time.process_time() - indexed) / len(pool)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        shares = f"{np.mean(found[:CROPS] == np.arange(CROPS)):.1%} | {np.mean(found[CROPS:] >= 0):.1%}"
        print(
            f"| {count:,} | {indexed - start:.0f} s | {each * 1000:.2f} ms | {memory:.1f} GB | {shares} |", flush=True
        )


if __name__ == "__main__":
    main()
