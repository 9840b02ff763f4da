"""The peak memory of a run over loose files, and over ten times as many.

    python benchmarks/listing_memory.py [--files 2000] [--until export]

The encoder is tiny, so that its own memory hides nothing. Its rows are about as wide as the default's with its
features, since the fit holds those of up to 20,000 images drawn evenly.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import curate, photo
from store_speed import encoder_settings, write_pool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--until", default="export")
    parser.add_argument("--set", action="append", default=[], metavar="SETTING=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        settings = encoder_settings("wide", work) | {"embed.features": "patches,edges"}
        given = [f"{name}={value}" for name, value in settings.items()] + options.set
        flags = [word for setting in given for word in ("--set", setting)]
        write_pool(work / "seed", "loose", [photo(10**9 + number, (48, 48)) for number in range(100)])
        peaks = []
        for count in (options.files, 10 * options.files):
            pool = work / str(count)
            write_pool(pool, "loose", [photo(number, (48, 48)) for number in range(count)])
            places = ["--seed-set", work / "seed", "--pool", pool, "--out", work / f"run-{count}"]
            peaks.append(curate("run", *places, "--budget", 100, "--until", options.until, *flags)["gigabytes"])
            print(f"{count:,} files: {peaks[-1]:.3f} GB", flush=True)
        print(f"{peaks[1] / peaks[0] - 1:+.0%}")


if __name__ == "__main__":
    main()
