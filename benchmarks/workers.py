"""How much faster two one-core workers embed than one. It needs two idle cores.

    python benchmarks/workers.py [--image-size 112] [--shards 24] [--images 200] [--set table.key=value ...]

The time is that of the embed stage alone, which begins once every worker has loaded the model.
"""

import argparse
import os
import tempfile
from pathlib import Path

from measuring import photo, write_tar

from curate.pipeline import bring_up_to_date
from curate.runfolder.record import Inputs, Run
from curate.runfolder.session import workers_for
from curate.settings import Settings
from curate.settings.load import changed, parse_overrides
from curate.stages.base import Command
from curate.stages.embed.stage import Embed


def rate(folder: Path, settings: Settings, count: int) -> float:
    run = Run(str(folder / f"run-{count}"), Inputs(pools=[str(folder / "pool")]), settings)
    with workers_for(run, count, None) as workers:
        bring_up_to_date(Embed(run, workers, Command(rescan=True)))
    return run.embedded.pool / run.stages["embed"].seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--shards", type=int, default=24)
    parser.add_argument("--images", type=int, default=200, help="in a shard")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    fixed = {"encoder.image_size": arguments.image_size, "run.device": "cpu"}
    settings = changed(Settings(), fixed, parse_overrides(arguments.set))
    images = [photo(number, (320, 240)) for number in range(arguments.images)]
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(arguments.shards):
            write_tar(Path(scratch, "pool", f"{number}.tar"), images)
        one, two = (rate(Path(scratch), settings, count) for count in (1, 2))
    print(f"one worker   {one:7.1f} images/s\ntwo workers  {two:7.1f} images/s\nratio        {two / one:7.2f}")


if __name__ == "__main__":
    main()
