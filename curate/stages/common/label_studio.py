"""The two files that make the loose picks a Label Studio project."""

from collections.abc import Iterable, Mapping
from typing import Any

from ... import storage
from ...data.writers.label_studio import config_file, tasks_file
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.answers import NOT_MINE, class_names
from ...runfolder.manifest import Manifest
from ...runfolder.record import Run


def with_project(run: Run, key: str) -> str:
    """An export's key. That of a project also holds the classes, since answers can add to them."""
    return key_of(key, class_names(run)) if run.settings.export.format == "label-studio" else key


def write_project(run: Run, picks: Iterable[Mapping[str, Any]]) -> None:
    """For these rows of `selection.parquet`, whose files are in `picks/`."""
    names = Manifest.of(run).pick_names
    classes = class_names(run)
    tasks = tasks_file((f"{paths.PICKS}/{names[row['id']]}", row) for row in picks)
    storage.write_bytes(run.path(paths.LABEL_STUDIO, "tasks.json"), tasks)
    storage.write_bytes(run.path(paths.LABEL_STUDIO, "config.xml"), config_file(classes, NOT_MINE))
