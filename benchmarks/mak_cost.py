"""The default against MAK with ten views, each from nothing to picks, at 112 px.

python benchmarks/mak_cost.py TASK_FOLDER [--budget 100]
"""

import argparse
import tempfile
from pathlib import Path

from measuring import curate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path, help="holds seed/ and pool/")
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--out", type=Path, help="keep the two run folders here")
    arguments = parser.parse_args()
    runs = {}
    common = ["--seed-set", arguments.task / "seed", "--pool", arguments.task / "pool", "--budget", arguments.budget]
    with tempfile.TemporaryDirectory() as scratch:
        for strategy in ("fill", "mak"):
            out = Path(arguments.out or scratch, strategy)
            done = curate(
                "run", *common, "--image-size", 112, "--until", "select", "--strategy", strategy, "--out", out
            )
            runs[strategy] = done
            times = f"{done['seconds']:.0f} s, {done['cpu_seconds']:.0f} s of CPU time"
            print(f"{strategy}: {times}, {done['encoder_passes_per_pool_image']} passes a pool image", flush=True)
    clock, cpu = (runs["mak"][kind] / runs["fill"][kind] for kind in ("seconds", "cpu_seconds"))
    print(f"{clock:.1f} times faster by the clock, {cpu:.1f} times in CPU time")


if __name__ == "__main__":
    main()
