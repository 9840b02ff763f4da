"""Where an encoder's local weights lie, and their hash. It loads no torch."""

import os

from ..settings import EncoderSettings
from ..storage import file_hash


def weights_file(settings: EncoderSettings) -> str | None:
    """None for weights that timm fetches."""
    folder = settings.model.removeprefix("local-dir:")
    return settings.weights or (os.path.join(folder, "model.safetensors") if folder != settings.model else None)


def weights_hash(settings: EncoderSettings) -> str | None:
    """Of weights that lie in a local file. A missing file is reported when the model is built."""
    file = weights_file(settings)
    return file_hash(file) if file and os.path.isfile(file) else file
