"""The gain share with the second encoder in torch and in OpenVINO: python benchmarks/runtime_picks.py TASKS_FOLDER OUT

Cells are as in picks.py, as means over each standard task and seven redraws of it.
"""

import argparse
import tarfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from embedded_tasks import EmbeddedTasks, key_of
from picks import default, redraws
from tasks import print_table, standard

from curate.data.decode import decode, square
from curate.models.device import resolve_precision
from curate.models.encoder import build_encoder
from curate.models.inference import Embedder
from curate.scoring.neighbours.search import unit
from curate.settings import EncoderSettings
from curate.stages.common.features import SECOND_ENCODER, folded

SIZE = 112
NAMES = ("leaves", "butterflies", "letters", "plankton", "aerial")


def views_of(folder: Path) -> torch.Tensor:
    """A task's images, by key."""
    views = {}
    for path in folder.glob("*/*.tar"):
        with tarfile.open(path) as tar:
            for member in (member for member in tar if not member.name.endswith(".cls")):
                views[key_of(member.name)] = np.asarray(square(decode(tar.extractfile(member).read()).image, SIZE))
    return torch.from_numpy(np.stack([views[key] for key in range(len(views))])).permute(0, 3, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="holds judge.py and the tasks")
    parser.add_argument("out", type=Path, help="keeps the embedded images")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the judge's classifier stops at a fixed number of steps, and says so
    cpu = torch.device("cpu")
    settings = EncoderSettings(model=SECOND_ENCODER, image_size=SIZE)
    fastest = resolve_precision("auto", cpu)
    names = {"torch": fastest, "OpenVINO": fastest, "float32, in which they agree": "float32"}
    embedders = {name: Embedder(build_encoder(settings), cpu, precision) for name, precision in names.items()}
    embedders["torch"]._openvino = None
    rows: dict[str, list[np.ndarray]] = {name: [] for name in names}
    all_trials = []
    for task in (task for task in standard(EmbeddedTasks(arguments.tasks, arguments.out)) if task.data_set in NAMES):
        views = views_of(arguments.tasks / task.data_set)
        width = task.blocks[-1]
        for name, embedder in embedders.items():
            block = unit(folded(embedder(views), width)) / np.sqrt(len(task.blocks))
            changed = replace(task, features=np.hstack([task.features[:, :-width], block]))
            trials = [changed, *redraws([changed], tuple(range(21, 28)))]
            rows[name] += [trial.judged(default(trial)) for trial in trials]
        all_trials += trials
    print_table("Second encoder", all_trials, rows)
    differences = np.array(rows["OpenVINO"])[:, 0] - np.array(rows["torch"])[:, 0]
    error = differences.std(ddof=1) / len(differences) ** 0.5
    print(f"\nDifference {differences.mean():+.1f}, standard error {error:.1f}")


if __name__ == "__main__":
    main()
