"""`curate export --format onnx`: the run's model as `model/model.onnx`."""

from importlib.util import find_spec

from ... import storage
from ...errors import InputError
from ...runfolder import paths
from ...runfolder.manifest import set_aside
from ...runfolder.record import Run
from .saved import is_as_written, note_written, require_model


def export_onnx(run: Run) -> dict[str, object]:
    """Write the file, once onnxruntime has agreed with torch. Returns what a user needs to run it. The lock is held."""
    require_model(run, classifier=False)
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX needs an extra. Install it with: pip install 'open-world-curate[onnx]'")
    from ...models.classifier import load_saved
    from ...models.onnx_file import checked_onnx

    network, names, crop = load_saved(run.path(paths.MODEL))
    data, about = checked_onnx(network, names, crop)
    discard_onnx(run)
    storage.write_bytes(run.path(paths.MODEL_ONNX), data)
    note_written(run, run.path(paths.MODEL_ONNX))
    return {"file": run.path(paths.MODEL_ONNX), **about}


def discard_onnx(run: Run) -> None:
    """Take the file away, as when it stands for an older model. One that the user has changed is kept."""
    location = run.path(paths.MODEL_ONNX)
    if storage.exists(location) and is_as_written(run, location):
        storage.remove(location)
    elif storage.exists(location):
        set_aside(run, paths.MODEL_ONNX)
