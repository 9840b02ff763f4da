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
    arguments, seconds = parser.parse_args(), {}
    common = ["--seed-set", arguments.task / "seed", "--pool", arguments.task / "pool", "--budget", arguments.budget]
    with tempfile.TemporaryDirectory() as scratch:
        for strategy in ("fill", "mak"):
            out = Path(arguments.out or scratch, strategy)
            done = curate(
                "run", *common, "--image-size", 112, "--until", "select", "--strategy", strategy, "--out", out
            )
            seconds[strategy] = done["seconds"]
            passes = done["encoder_passes_per_pool_image"]
            print(f"{strategy}: {done['seconds']:.0f} s, {passes} encoder passes a pool image", flush=True)
    print(f"{seconds['mak'] / seconds['fill']:.1f} times faster")


if __name__ == "__main__":
    main()
