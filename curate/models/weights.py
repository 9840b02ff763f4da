"""Where an encoder's local weights lie, and their hash. It loads no torch."""

import os

from ..settings import EncoderSettings
from ..storage import file_hash


def weights_file(settings: EncoderSettings) -> str | None:
    """The local file that holds the weights, or None for weights that timm fetches."""
    if settings.weights:
        return settings.weights
    if settings.model.startswith("local-dir:"):
        return os.path.join(settings.model.removeprefix("local-dir:"), "model.safetensors")
    return None


def folder_stamp(settings: EncoderSettings) -> tuple[tuple[str, int], ...]:
    """The files of a `local-dir:` model with their change times. Its weights may be in any of them."""
    folder = settings.model.removeprefix("local-dir:")
    if folder == settings.model or not os.path.isdir(folder):
        return ()
    return tuple(sorted((file.name, file.stat().st_ctime_ns) for file in os.scandir(folder) if file.is_file()))


def weights_hash(settings: EncoderSettings) -> str | None:
    """The hash of the local weights, if any. A missing file gives its path, and is reported when the model is built."""
    file = weights_file(settings)
    return file_hash(file) if file and os.path.isfile(file) else file
