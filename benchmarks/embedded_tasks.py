"""Every image of the open-world tasks, embedded once, for the benchmarks that judge picks.

A tasks folder holds `judge.py` and a folder for each task. The tasks' tars are linked into one folder under names of
their own, so that an image has the same id in every run, and all runs reuse one embedding.
"""

import importlib
import sys
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

import curate
from curate.runfolder.embeddings import FEATURE_COLUMNS, embeddings_files, features_of
from curate.runfolder.record import Run
from curate.stages.common.features import block_widths

BUDGETS = {"caltech": 300, "cifar": 600, "leaves": 100, "butterflies": 200, "letters": 150, "plankton": 250}
BUDGETS |= {"aerial": 150}


class EmbeddedTasks:
    def __init__(self, tasks: Path, out: Path, image_size: int = 112, names: tuple[str, ...] = tuple(BUDGETS)) -> None:
        self.tasks = tasks.resolve()
        self.out = out.resolve() / f"{image_size}px"
        self.names = names
        self.links = linked_tars(self.tasks, self.out / "tars", names)
        self.embedded = self.out / "embedded"
        if not (self.embedded / "run.json").exists() or not Run.read(str(self.embedded)).is_done("embed"):
            curate.run(pool=self.links, out=self.embedded, image_size=image_size, until="embed")
        self.blocks = block_widths(Run.read(str(self.embedded)))
        sys.path.append(str(self.tasks))
        self.judge = importlib.import_module("judge")

    def tars(self, name: str, split: str) -> str:
        """A pattern to give `curate run`."""
        return str(self.links / f"{name}-{split}-*.tar")

    def task(self, name: str) -> Any:
        """The judge's view of a task, whose arrays are indexed by an image's key."""
        return self.judge.Task(self.tasks / name)

    def features(self) -> dict[str, np.ndarray]:
        """By task, what the fit sees of each image (keys, F)."""
        rows: dict[str, dict[int, np.ndarray]] = {name: {} for name in self.names}
        for file in embeddings_files(Run.read(str(self.embedded)), "pool"):
            table = file.read(["source", "member", *FEATURE_COLUMNS])
            places = zip(table["source"].to_pylist(), table["member"].to_pylist(), strict=True)
            for (source, member), row in zip(places, features_of(table).astype(np.float16), strict=True):
                rows[task_of(source)][key_of(member)] = row
        return {name: np.stack([found[key] for key in range(len(found))]) for name, found in rows.items()}


def linked_tars(tasks: Path, folder: Path, names: tuple[str, ...]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for tar in (tar for name in names for tar in (tasks / name).glob("*/*.tar")):
        link = folder / f"{tar.parents[1].name}-{tar.parent.name}-{tar.name}"
        if not link.exists():
            link.symlink_to(tar)
    return folder


def task_of(source: str) -> str:
    return PurePosixPath(source).name.partition("-")[0]


def key_of(member: str) -> int:
    return int(PurePosixPath(member).name.partition(".")[0])
