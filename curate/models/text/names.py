"""What is known of a model of language without loading it."""

import os
from importlib.util import find_spec

from ...errors import InputError
from ...hashing import key_of
from ...storage import file_hash


def require_extra(*modules: str) -> None:
    if not all(map(find_spec, ("transformers", *modules))):
        raise InputError("Models of language need an extra: pip install 'open-world-curate[text]'.")


def model_key(model: str) -> str:
    """A name on Hugging Face stands for itself. A `local-dir:` counts by its content, so that it can move."""
    folder = model.removeprefix("local-dir:")
    if folder == model:
        return model
    if not os.path.isdir(folder):
        raise InputError(f"There is no folder {folder}, which should hold a model.")
    files = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
    names = {os.path.relpath(file, folder).replace(os.sep, "/"): file for file in files}
    return key_of({name: file_hash(names[name]) for name in sorted(names) if not name.startswith(".")})
