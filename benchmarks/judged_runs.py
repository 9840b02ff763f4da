"""The default's picks through the whole pipeline, ECLE and filters included, as the tasks' judge rates them.

    python benchmarks/judged_runs.py TASKS_FOLDER OUT [--random-seeds 3] [--set table.key=value ...]

TASKS_FOLDER holds judge.py, thin.py and the tasks. OUT keeps the runs, so a second call repeats nothing.
"""

import argparse
import importlib
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np

import curate
from curate.settings.load import parse_overrides

BUDGETS = {"caltech": 300, "cifar": 600, "thin-caltech": 100, "thin-cifar": 200}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--random-seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[])
    arguments, gains = parser.parse_args(), []
    tasks, out = arguments.tasks.resolve(), arguments.out.resolve()
    sys.path.append(str(tasks))
    judge = importlib.import_module("judge")
    reports: dict[str, list[dict]] = {name: [] for name in BUDGETS}
    for random_seed, (name, budget) in product(range(arguments.random_seeds), BUDGETS.items()):
        whole = name.removeprefix("thin-")
        task = tasks / name if name == whole else out / name
        if not task.exists():
            subprocess.run([sys.executable, tasks / "thin.py", tasks / whole, task], check=True)
        sets = {"seed_set": tasks / whole / "seed", "exclude": tasks / whole / "test", "image_size": 112}
        curate.run(**sets, pool=tasks / whole / "pool", out=out / f"{whole}-embedded", until="embed")
        # A task and its thin copy share a run folder, and so the views of the images that they share.
        curate.run(
            **sets,
            pool=task / "pool",
            budget=budget,
            out=out / whole,
            reuse=out / f"{whole}-embedded",
            random_seed=random_seed,
            settings=parse_overrides(arguments.set),
            until="select",
        )
        reports[name].append(judge.Task(task).report(out / whole / "selection.parquet", budget))
        print(name, random_seed, reports[name][-1]["selection"], file=sys.stderr, flush=True)
    for name, each in reports.items():
        means = {key: np.mean([report["selection"][key] for report in each]) for key in each[0]["selection"]}
        gains.append(means["gain_share"])
        figures = ", ".join(f"{key} {value:.1f}" for key, value in means.items())
        print(f"{name}: {figures}; accuracy of random picks {each[0]['random']['accuracy']}")
    print(f"mean gain share {np.mean(gains):.1f}")


if __name__ == "__main__":
    main()
