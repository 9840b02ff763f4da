"""Captioned clips: whether support-set training learns retrieval, and whether its decoder reads the support.

    python benchmarks/clips.py CAPTIONS FOLDER [--folds 0 1 2 3 4] [--options '' 'variant="full"' caption_weight=0]

CAPTIONS is a CSV file with the columns `path` and `caption`. Its clips are dealt into five folds. One fold is the test
set, the next is the seed set, and the other three are the pool, all of which is picked. A quarter of the training
clips' captions are held out. Each of `--options` is one training, through the `curate` command.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
from pathlib import Path

FOLDS = 5
SHOWN = ("text to clip R@1", "text to clip R@5", "clip to text R@1", "caption loss", "caption loss, support shuffled")


def write_sets(captions: Path, folder: Path, fold: int) -> int:
    """Write `test.csv`, `seed.csv` and `pool.csv`. Returns the number of pool clips."""
    with captions.open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["path"], row["caption"]) for row in csv.DictReader(file)]
    clips = sorted({path for path, _ in rows})
    random.Random(0).shuffle(clips)
    roles = {clip: {0: "test", 1: "seed"}.get((place - fold) % FOLDS, "pool") for place, clip in enumerate(clips)}
    folder.mkdir(parents=True, exist_ok=True)
    for role in ("test", "seed", "pool"):
        own = [(captions.parent / path, caption) for path, caption in rows if roles[path] == role]
        with (folder / f"{role}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("path", "caption"), *own])
    return list(roles.values()).count("pool")


def trained(folder: Path, budget: int, fold: int, options: str, epochs: str) -> dict:
    """`evaluation.json` of a run. All of a fold's trainings share its folder, and so its embeddings."""
    settings = ["select.stop_early=false", "retrain.held_out_captions=0.25", f"run.random_seed={fold}"]
    settings += [f"retrain.options={{{options}}}", f"retrain.epochs={epochs}"]
    command = ["run", "--recipe", "support-set", "--budget", str(budget), "--out", "run"]
    command += ["--seed-set", "seed.csv", "--pool", "pool.csv", "--eval-test", "test.csv"]
    command += [f"--set={setting}" for setting in settings]
    subprocess.run([sys.executable, "-m", "curate_cli", *command], cwd=folder, check=True, stdout=sys.stderr)
    return json.loads((folder / "run/evaluation.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captions", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", type=int, nargs="+", choices=range(FOLDS), default=[0])
    parser.add_argument("--options", nargs="+", default=[""], help="each the inside of a TOML table")
    parser.add_argument("--epochs", default="", help="unset: the method's own")
    arguments = parser.parse_args()
    print("| Fold | Options | Measured on | " + " | ".join(SHOWN) + " |")
    for fold in arguments.folds:
        folder = arguments.folder / f"fold-{fold}"
        budget = write_sets(arguments.captions.resolve(), folder, fold)
        for number, options in enumerate(arguments.options):
            record = trained(folder, budget, fold, options, arguments.epochs)
            rows = ({} if number else {"chance": "chance", "start": "untrained"}) | {"retrained": options or "default"}
            for name, size in record["sets"].items():
                for model, title in rows.items():
                    values = (record["figures"].get(f"{name}: {what}", {}).get(model) for what in SHOWN)
                    cells = " | ".join("" if value is None else f"{value:.3g}" for value in values)
                    print(f"| {fold} | {title} | {name} {size} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
