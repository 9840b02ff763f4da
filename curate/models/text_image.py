"""A SigLIP model, which puts images and texts in one space. Nothing else imports transformers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from ..errors import InputError
from .device import thread_safe
from .inference import batches, on_every_core
from .streamline import PackedLinear, can_pack


class TextImageModel:
    """`name` is a model on Hugging Face, or a local folder. Several threads may call `images` at once."""

    def __init__(self, name: str, device: torch.device, precision: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.device = device
        self.dtype = getattr(torch, precision)
        try:
            kind = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
            if kind != "siglip":
                raise ValueError(f"It is a {kind} model, and only a SigLIP model's scores say whether words fit.")
            model = transformers.SiglipModel.from_pretrained(name, dtype=self.dtype, use_safetensors=True)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.processor = transformers.SiglipImageProcessor.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise InputError(
                f"The model for words, {name}, cannot be loaded. {str(error).strip().splitlines()[0]} "
                "To work without a download, give a folder with --set select.words_model=local-dir:FOLDER."
            ) from error
        self.model = model.eval().requires_grad_(False).to(device)
        _streamline(self.model.vision_model, device, self.dtype)
        self.image_size = self.processor.size["height"]
        self.batch_size = 4 if device.type == "cpu" else 64

    def images(self, images: Sequence[Image.Image]) -> np.ndarray:
        """Rows (N, E), not normalised."""
        return np.concatenate(list(on_every_core(self._batch, batches(images, self.batch_size))))

    def _batch(self, images: list[Image.Image]) -> np.ndarray:
        # A short batch is padded, or an image's row would depend on how many are embedded beside it.
        padded = images + images[:1] * (self.batch_size - len(images))
        pixels = self.processor(padded, return_tensors="pt")["pixel_values"]
        with thread_safe(self.device), torch.inference_mode():
            rows = self.model.vision_model(pixels.to(self.device, self.dtype)).pooler_output
            return rows[: len(images)].float().cpu().numpy()

    def text(self, text: str) -> np.ndarray:
        """A row (E,), not normalised. SigLIP was trained on texts that are padded to the full length."""
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.tokenizer(text, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        with thread_safe(self.device), torch.inference_mode():
            return self.model.text_model(tokens["input_ids"].to(self.device)).pooler_output[0].float().cpu().numpy()

    @property
    def calibration(self) -> tuple[float, float]:
        """The scale and bias that turn the cosine of a text and an image into the log odds that they fit."""
        return float(self.model.logit_scale.float().exp()), float(self.model.logit_bias)


def _streamline(tower: Any, device: torch.device, dtype: torch.dtype) -> None:
    """Rewrite the image tower in place, so that it gives the same rows in less time."""
    tower.head.attention.register_forward_pre_hook(_tokens_first)
    for layer in tower.encoder.layers if can_pack(device, dtype) else ():
        for part in (layer.self_attn, layer.mlp):
            for name, child in part.named_children():
                if type(child) is torch.nn.Linear:
                    setattr(part, name, PackedLinear(child, dtype))
        if tower.config.hidden_act == "gelu_pytorch_tanh":
            layer.mlp.fc1.gelu = "tanh"
            layer.mlp.activation_fn = torch.nn.Identity()


def _tokens_first(head: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """Lay the tokens out as the pooling head reads them. Otherwise it copies its frozen weights once for each token."""
    query, tokens, _ = inputs
    tokens = tokens.transpose(0, 1).contiguous().transpose(0, 1)
    return query, tokens, tokens
