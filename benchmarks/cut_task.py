"""Cut a long-tailed seed set, an open-world pool, a probe set and a test set from labelled images.

    python benchmarks/cut_task.py LABELLED OUT --classes 100 --head 1000 --tail 5

OUT gets `seed/`, `pool/`, `probe/` and `test/` as shuffled WebDataset shards, and `labels.csv` for all of them. Keys
and shards tell nothing of the labels. The pool holds what is left of the seed's classes, and all other classes.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from curate.data.annotations.labels import read_labelled
from curate.data.samples import Ref
from curate.data.sources import fetch
from curate.data.writers.webdataset import write_shard
from curate.errors import CurateError, InputError
from curate.storage import absolute

SHARD_SIZE = 1000
SETS = ("seed", "pool", "probe", "test")


def cut(labels: list[str | None], given: argparse.Namespace) -> dict[str, list[int]]:
    """The rows of each set. Seed classes shrink from `head` to `tail` images by a constant factor."""
    rng, members = np.random.default_rng(given.random_seed), defaultdict(list)
    for row in rng.permutation(len(labels)).tolist():
        members[labels[row]].append(row)
    held = given.probe + given.test
    names = [name for name in sorted(filter(None, members)) if len(members[name]) >= held + given.tail]
    if len(names) < given.classes:
        raise InputError(f"Only {len(names)} classes have {held + given.tail} images. Lower --classes or the sizes.")
    # The fullest classes become the head, as only they may have enough images for it.
    chosen = sorted(rng.permutation(names)[: given.classes].tolist(), key=lambda name: -len(members[name]))
    sets = defaultdict(list)
    for name, size in zip(chosen, np.geomspace(given.head, given.tail, given.classes).round(), strict=True):
        ends = np.cumsum([given.test, given.probe, int(size)])
        for role, rows in zip(("test", "probe", "seed", "pool"), np.split(members.pop(name), ends), strict=True):
            sets[role] += rows.tolist()
    sets["pool"] += [row for rows in members.values() for row in rows]
    return {role: rng.permutation(sets[role])[: given.pool if role == "pool" else None].tolist() for role in SETS}


def write(out: Path, images: list[tuple[Ref, str | None]], sets: dict[str, list[int]]) -> None:
    table = []
    for role, rows in sets.items():
        for number, start in enumerate(range(0, len(rows), SHARD_SIZE)):
            chosen = [images[row] for row in rows[start : start + SHARD_SIZE]]
            keys = [f"{len(table) + place:09d}" for place in range(len(chosen))]
            samples = fetch([ref for ref, _ in chosen], fields=False)
            entries = ((key, sample, {}) for key, sample in zip(keys, samples, strict=True))
            write_shard(str(out / role / f"{number:06d}.tar"), entries)
            table += [(key, role, label or "") for key, (_, label) in zip(keys, chosen, strict=True)]
        print(f"{role}: {len(rows):,} images")
    with open(out / "labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("key", "split", "label"), *table])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labelled", help="class folders, or shards with .cls fields")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--labels", help="a table of labels, if the images carry none")
    parser.add_argument("--classes", type=int, default=50, help="classes of the seed set")
    parser.add_argument("--head", type=int, default=200, help="seed images of the largest class, if it has them")
    parser.add_argument("--tail", type=int, default=2, help="seed images of the smallest class")
    parser.add_argument("--probe", type=int, default=50, help="images of each class to train probes on")
    parser.add_argument("--test", type=int, default=50, help="images of each class to test on")
    parser.add_argument("--pool", type=int, help="the most images in the pool")
    parser.add_argument("--random-seed", type=int, default=0)
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} exists. Give a new folder.")
    if not (
        given.head >= given.tail >= 1 and given.classes >= 2 and min(given.probe, given.test, given.pool or 0) >= 0
    ):
        parser.error("It takes 2 or more classes, --head at least --tail, --tail at least 1, and no negative size.")
    try:
        images = read_labelled(absolute(given.labelled), given.labels and absolute(given.labels))
        write(given.out, images, cut([label for _, label in images], given))
    except CurateError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
