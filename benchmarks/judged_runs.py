"""The default's picks through the whole pipeline, ECLE and filters included, as the tasks' judge rates them.

    python benchmarks/judged_runs.py TASKS_FOLDER OUT [--random-seeds 3] [--set table.key=value ...]

TASKS_FOLDER holds judge.py, thin.py and the tasks. OUT keeps the runs, so a second call repeats nothing.
"""

import argparse
import importlib
import subprocess
import sys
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
    for name, budget in BUDGETS.items():
        whole = name.removeprefix("thin-")
        task = tasks / name if name == whole else out / f"{name}-task"
        if not task.exists():
            subprocess.run([sys.executable, tasks / "thin.py", tasks / whole, task], check=True)
        reports = []
        for random_seed in range(arguments.random_seeds):
            curate.run(
                tasks / whole / "seed",
                task / "pool",
                budget,
                out / name,
                exclude=tasks / whole / "test",
                reuse=None if name == whole else out / whole,
                image_size=112,
                random_seed=random_seed,
                settings=parse_overrides(arguments.set),
                until="select",
            )
            reports.append(judge.Task(task).report(out / name / "selection.parquet", budget))
        means = {key: np.mean([report["selection"][key] for report in reports]) for key in reports[0]["selection"]}
        gains.append(means["gain_share"])
        figures = ", ".join(f"{key} {value:.1f}" for key, value in means.items())
        each = [report["selection"]["accuracy"] for report in reports]
        print(f"{name}: {figures}; accuracies {each}; random {reports[0]['random']['accuracy']}", flush=True)
    print(f"mean gain share {np.mean(gains):.1f}")


if __name__ == "__main__":
    main()
