"""How well a run's filters did on a task with planted copies and junk.

    curate run --seed-set TASK/seed --pool TASK/pool --exclude TASK/test --budget 300 --until score --out RUN
    python benchmarks/filters.py TASK RUN

TASK holds `truth.csv`, with the columns `key`, `split`, `kind` and `copy_of`. An image's file name is its key.
"""

import argparse
import csv
from pathlib import Path

import pyarrow.parquet as pq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--list", action="store_true", help="name the misses and the other images filtered")
    arguments = parser.parse_args()
    with open(arguments.task / "truth.csv", newline="") as file:
        pool = {row["key"]: row for row in csv.DictReader(file) if row["split"] == "pool"}
    filtered = {Path(row["member"]).stem: row for row in pq.read_table(arguments.run / "filtered.parquet").to_pylist()}
    copies = {key for key, row in filtered.items() if row["copy_of"]}

    pairs = [(key, row["copy_of"]) for key, row in pool.items() if row["kind"] == "copy"]
    missed = [pair for pair in pairs if copies.isdisjoint(pair)]  # either side may be kept
    junk = {key for key, row in pool.items() if row["kind"] == "junk"}
    others = pool.keys() - junk - {key for pair in pairs for key in pair}
    extra = sorted(others & filtered.keys())
    for what, count, total in [
        ("planted pairs found", len(pairs) - len(missed), len(pairs)),
        ("junk found", len(junk & (filtered.keys() - copies)), len(junk)),
        ("other images filtered", len(extra), len(others)),
    ]:
        print(f"{what:22}{count:6,} of {total:6,}{count / total:9.2%}")
    if arguments.list:
        for pair in missed:
            print("missed", *pair)
        for key in extra:
            print("filtered", key, filtered[key]["reason"], filtered[key]["copy_of_member"] or "")


if __name__ == "__main__":
    main()
