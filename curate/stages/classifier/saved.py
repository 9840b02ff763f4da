"""The model in a run's `model/`, and the files that are made from it."""

import shlex
from contextlib import suppress
from typing import Any

from ... import storage
from ...errors import InputError
from ...hashing import key_of
from ...progress import log
from ...runfolder import paths
from ...runfolder.answers import NOT_MINE
from ...runfolder.damage import glance
from ...runfolder.record import Run
from ..common.medium import require_images
from .examples import Curriculum, answers_key

CONFIG = f"{paths.MODEL}/config.json"


def save_trained(run: Run, method: Any, curriculum: Curriculum) -> None:
    """Write a trained `Classifier` with its head."""
    from ...models.classifier import save_classifier, with_head

    network = with_head(method.encoder, *method.linear_head())
    save_classifier(network, [*curriculum.classes, NOT_MINE], run.path(paths.MODEL), run.settings.encoder.crop)


def label_names(run: Run) -> list[str]:
    """The names of the saved model's outputs. There are none unless it is a classifier."""
    with suppress(FileNotFoundError, ValueError):
        return storage.read_json(run.path(CONFIG)).get("label_names", [])
    return []


def require_model(run: Run, *, classifier: bool) -> None:
    """Refuse a run without a whole model. One that is merely out of date can be used, with a warning."""
    require_images(run, "A classifier" if classifier else "The ONNX export")
    glance(run)
    is_there = all(storage.exists(run.path(name)) for name in (paths.MODEL_WEIGHTS, CONFIG))
    retrain = f"Run: curate retrain {shlex.quote(run.root)}"
    if "retrain" in run.damaged:
        raise InputError(f"Files of the model in {run.root} are damaged or missing. {retrain}")
    if not is_there or (classifier and not label_names(run)):
        raise InputError(f"{run.root} has no {'classifier' if classifier else 'model'}. {retrain} --method classifier")
    if not run.is_done("retrain"):
        log.warning(f"The model may be out of date. {retrain}")
    elif behind := behind_answers(run):
        log.warning(behind)


def behind_answers(run: Run) -> str | None:
    """What to tell the user, if the run has a classifier that is older than some answer."""
    if not run.is_done("retrain") or run.retrained.answers is None or run.retrained.answers == answers_key(run):
        return None
    return f"Answers have changed since the classifier was trained. Run: curate retrain {shlex.quote(run.root)}"


def note_written(run: Run, location: str) -> None:
    """Remember a file that was just written. In a run folder that cannot be written to, it is never replaced."""
    with suppress(OSError):
        storage.write_bytes(_receipt(run, location), b"")


def is_as_written(run: Run, location: str) -> bool:
    """Whether curate wrote the file at this place, and nobody has changed it."""
    return storage.exists(_receipt(run, location))


def _receipt(run: Run, location: str) -> str:
    leaf = location.rpartition("/")[2]
    return run.path(paths.MADE_BY_MODEL, key_of(storage.file_hash(location), leaf))
