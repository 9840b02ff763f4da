"""The client's memory while `curate embed --workers 2` goes through many tiny work units.

    python benchmarks/tiny_units.py [--units 20000]

Each unit is a file of two stored embeddings, so that nearly all the time goes to handing out tasks.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--units", type=int, default=20_000)
    units = parser.parse_args().units
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        pool, out = Path(scratch, "pool"), Path(scratch, "run")
        pool.mkdir()
        for number in range(units):
            np.save(pool / f"{number}.npy", rng.normal(size=(2, 8)).astype(np.float32))
        command = [sys.executable, "-m", "curate_cli", "embed", "--pool", pool, "--out", out, "--workers", "2"]
        written = out / "embeddings" / "pool"
        printed_step = -1
        print("units done  client MB  client CPU s")
        with subprocess.Popen(command) as process:
            client = psutil.Process(process.pid)
            while process.poll() is None:
                done = len(os.listdir(written)) if written.exists() else 0
                step = done * 20 // units
                if 0 < done < units and step > printed_step:
                    printed_step = step
                    seconds = sum(client.cpu_times()[:2])
                    print(f"{done:10,}  {client.memory_info().rss / 1e6:9.1f}  {seconds:12.1f}", flush=True)
                time.sleep(1)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
