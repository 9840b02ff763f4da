"""Loading and saving a T5 and its tokenizer."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from ... import storage
from ...errors import InputError

Tokenizer = Any


@contextmanager
def loading(model: str, setting: str) -> Iterator[str]:
    """Gives the name or local folder for `from_pretrained`, and explains its failure. A store's folder is copied."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = model.removeprefix("local-dir:")
    try:
        if storage.is_remote(name):
            with tempfile.TemporaryDirectory(prefix="curate-") as folder:
                for file in storage.list_names(name):
                    storage.write_bytes(os.path.join(folder, file), storage.read_bytes(storage.join(name, file)))
                yield folder
        else:
            yield name
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {name} cannot be loaded. {str(error).strip().splitlines()[0]} "
            f"To work without a download, give a folder with --set {setting}=local-dir:FOLDER."
        ) from error


def load_t5(model: str) -> tuple[transformers.T5ForConditionalGeneration, Tokenizer]:
    """`model` is a name on Hugging Face, or `local-dir:FOLDER`. The weights are float32."""
    with loading(model, "retrain.language_model") as name:
        kind = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
        if kind != "t5":
            raise InputError(f"retrain.language_model must be a T5, and {model} is a {kind} model.")
        network = transformers.T5ForConditionalGeneration.from_pretrained(
            name, dtype=torch.float32, use_safetensors=True
        )
        return network, transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def save_t5(network: transformers.PreTrainedModel, tokenizer: Tokenizer, location: str) -> None:
    """Write a folder that `from_pretrained` loads. It may lie on a store."""
    with tempfile.TemporaryDirectory(prefix="curate-") as folder:
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        for file in os.scandir(folder):
            storage.write_bytes(storage.join(location, file.name), storage.read_bytes(file.path))
