"""Text as input: whether the picks favour concepts that were made rare, and whether CALM learns.

    python benchmarks/text.py picks COMMONGEN --out FOLDER
    python benchmarks/text.py calm COMMONGEN --out FOLDER

COMMONGEN holds `train.sentences.txt`, `train.concepts.txt` with their concepts line for line, and `dev.sentences.txt`.
The concepts only cut the tasks and judge the picks. All work is done by `curate` commands, which are printed.
"""

import argparse
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

POOL = 12_000
BUDGET = 500
FREQUENT = 100
THINGS = (
    "sea ship pizza garden lake island cheese temple airport runway gown tower tomato zebra ribbon airplane clock "
    "village skyline poster office police coast sunrise gift aircraft"
)
"""Concrete nouns among the `FREQUENT` concepts. The rest are such as "include", "life" and "isolate"."""
CONCEPTS = 10
RARE_SENTENCES = 5
COMMON_SENTENCES = 100
BROAD_SENTENCES = 2000
SHAPES = ("things", "topics", "broad")
"""`things` draws ten rare and ten common concepts from `THINGS`, and `topics` from all the `FREQUENT` ones. `broad` has
the rare ones of `topics`, beside sentences about anything else."""


class Line(NamedTuple):
    text: str
    concepts: frozenset[str]


class Task(NamedTuple):
    seed: list[Line]
    rare: set[str]
    common: set[str]


def split(folder: Path) -> tuple[list[Line], list[Line]]:
    """The pool, and the sentences from which seed sets are cut. Those with the very same concepts stay together."""
    texts, concepts = ((folder / f"train.{part}.txt").read_text().splitlines() for part in ("sentences", "concepts"))
    lines = [Line(text, frozenset(words.split())) for text, words in zip(texts, concepts, strict=True)]
    groups = list(dict.fromkeys(line.concepts for line in lines))
    in_pool = dict(zip(groups, np.random.default_rng(0).random(len(groups)) < POOL / len(lines), strict=True))
    return [line for line in lines if in_pool[line.concepts]], [line for line in lines if not in_pool[line.concepts]]


def cut(lines: list[Line], shape: str, draw: int) -> Task:
    rng = np.random.default_rng(draw)

    def some(among: list[Line], count: int) -> list[Line]:
        return [among[row] for row in rng.permutation(len(among))[:count]]

    counts = Counter(concept for line in lines for concept in sorted(line.concepts))
    frequent = [concept for concept, _ in counts.most_common(FREQUENT)]
    drawn = rng.permutation(THINGS.split() if shape == "things" else frequent).tolist()
    rare, common = drawn[:CONCEPTS], drawn[CONCEPTS : 2 * CONCEPTS]
    seed = []
    for concept in rare:
        seed += some([line for line in lines if line.concepts.intersection(rare) == {concept}], RARE_SENTENCES)
    others = [line for line in lines if line.concepts.isdisjoint(rare)]
    if shape == "broad":
        return Task(seed + some(others, BROAD_SENTENCES), set(rare), set(common))
    for concept in common:
        seed += some([line for line in others if concept in line.concepts], COMMON_SENTENCES)
    return Task(list(dict.fromkeys(seed)), set(rare), set(common))


def write(file: Path, texts: list[str]) -> Path:
    file.write_text("".join(f"{text}\n" for text in texts))
    return file


def curate(*arguments: object) -> None:
    words = list(map(str, arguments))
    print("$ curate", shlex.join(words), file=sys.stderr)
    subprocess.run([Path(sys.executable).with_name("curate"), *words], check=True, stdout=sys.stderr)


def pick(task: Task, pool: list[Line], out: Path, name: str) -> list[Line]:
    if not (out / "pool").exists():
        file = write(out / "pool.txt", [line.text for line in pool])
        curate("embed", "--recipe", "calm", "--pool", file, "--out", out / "pool")
    seed = write(out / f"{name}.txt", [line.text for line in task.seed])
    inputs = "--seed-set", seed, "--reuse", out / "pool"
    curate("run", "--recipe", "calm", *inputs, "--budget", BUDGET, "--until", "select", "--out", out / name)
    return [pool[int(line) - 1] for line in pq.read_table(out / name / "selection.parquet")["member"].to_pylist()]


def share(lines: list[Line], concepts: set[str]) -> float:
    return 100 * sum(not line.concepts.isdisjoint(concepts) for line in lines) / len(lines)


def picks(folder: Path, out: Path, shapes: list[str], draws: int) -> None:
    pool, rest = split(folder)
    print(f"Pool of {len(pool):,}. A random draw's share is the pool's.")
    print("shape, draw, seed set, picks, then for rare and for common concepts: % of the picks, % of the pool, ratio")
    for shape in shapes:
        for draw in range(draws):
            task = cut(rest, shape, draw)
            picked = pick(task, pool, out, f"{shape}-{draw}")
            shares = [(share(picked, concepts), share(pool, concepts)) for concepts in (task.rare, task.common)]
            figures = (f"{ours:.1f} {chance:.1f} {ours / chance:.2f}" for ours, chance in shares)
            print(shape, draw, len(task.seed), len(picked), *figures, sep=", ", flush=True)


def calm(folder: Path, out: Path) -> None:
    pool, rest = split(folder)
    pick(cut(rest, "topics", 0), pool, out, "topics-0")
    test = write(out / "dev.txt", (folder / "dev.sentences.txt").read_text().splitlines()[::10])
    curate("export", out / "topics-0")
    curate("retrain", out / "topics-0", "--set", "retrain.batch_size=12")
    curate("evaluate", out / "topics-0", "--eval-test", test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["picks", "calm"])
    parser.add_argument("commongen", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.what == "picks":
        picks(arguments.commongen, arguments.out, arguments.shapes, arguments.draws)
    else:
        calm(arguments.commongen, arguments.out)


if __name__ == "__main__":
    main()
