"""The network: a head over a clip's frames, a T5 encoder with such a head, and the T5's decoder."""

import math
from collections.abc import Sequence
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn

from .... import storage
from ....models.text.t5 import load_t5, save_t5
from ....settings.table import Table
from ..calm.tasks import IGNORED, mean_cross_entropy, padded
from .losses import Variant

HEADS = "heads.safetensors"
DESCRIPTION = "heads.json"
MOST_TOKENS = 64
"""Of a caption."""
ATTENTION_WIDTH = 64


class SupportSetOptions(Table):
    variant: Variant = "cross"
    """What a caption is written from: the batch's other clips, all of them, its own, or half its own and half all."""
    caption_weight: float = Field(10.0, ge=0)
    """Of the caption loss, which is a mean over tokens. 0 trains with the triplet loss alone."""
    temperature: float = Field(0.1, gt=0)
    margin: float = Field(0.2, gt=0)
    warmup_steps: int = Field(100, ge=0)
    """These first steps, but at most half of all, have the triplet loss alone, as a mean over all negatives.

    From a cold start the hardest negatives can collapse the heads. The support is random then too, and the caption
    loss, whose gradient is far the larger, would keep the captions from ever finding their clips.
    """
    width: int = Field(512, ge=ATTENTION_WIDTH, multiple_of=ATTENTION_WIDTH)
    layers: int = Field(1, ge=1)
    dropout: float = Field(0.3, ge=0, lt=1)


class PoolingHead(nn.Module):
    """A projection and a transformer. The mean of the rows stands before them, and comes out as their summary."""

    def __init__(self, inputs: int, options: SupportSetOptions, positions: int = 0) -> None:
        super().__init__()
        width = options.width
        self.project = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width))
        self.positions = nn.Parameter(0.02 * torch.randn(positions, width)) if positions else None
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // ATTENTION_WIDTH, 2 * width, options.dropout, batch_first=True, norm_first=True
            )
            for _ in range(options.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, rows: Tensor, is_row: Tensor | None = None) -> Tensor:
        """(N, 1 + T, W) from rows (N, T, D), of which `is_row` (N, T) tells those that are no padding."""
        x = self.project(rows.float()).float()
        if self.positions is not None:
            x = x + self.positions
        is_row = torch.ones_like(x[..., 0], dtype=torch.bool) if is_row is None else is_row
        mean = (x * is_row[..., None]).sum(dim=1) / is_row.sum(dim=1, keepdim=True)
        x = torch.cat([mean[:, None], x], dim=1)
        padding = nn.functional.pad(~is_row, (1, 0))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=padding)
        return self.norm(x)


class VideoText(nn.Module):
    """Puts clips and captions in one space. A clip is the frozen encoder's rows for its frames, of `frame_shape`."""

    def __init__(self, language_model: str, frame_shape: Sequence[int], options: SupportSetOptions) -> None:
        super().__init__()
        self.t5: Any
        self.t5, self.tokenizer = load_t5(language_model)
        self.frame_shape = tuple(frame_shape)
        self.options = options
        frames, frame_width = frame_shape
        self.heads = nn.ModuleDict(
            {
                "video": PoolingHead(frame_width, options, frames),
                "text": PoolingHead(self.t5.config.d_model, options),
                "support": nn.Linear(options.width, self.t5.config.d_model),
            }
        )

    def sequences(self, frames: Tensor) -> Tensor:
        """(N, 1 + F, W) from frames (N, F, D). The first position is the clip's place in the shared space."""
        return self.heads["video"](frames)

    def texts(self, tokens: Tensor) -> Tensor:
        """The captions' places (N, W), from `tokens_of`."""
        is_token = tokens != IGNORED
        ids = tokens.where(is_token, self.t5.config.pad_token_id)
        states = self.t5.encoder(input_ids=ids, attention_mask=is_token.long()).last_hidden_state
        return self.heads["text"](states, is_token)[:, 0]

    def caption_losses(self, support: Tensor, tokens: Tensor) -> Tensor:
        """(N,): the loss of writing each caption from its support (N, 1 + F, W), which is all the decoder sees."""
        before = self.t5.prepare_decoder_input_ids_from_labels(tokens)
        output = self.t5(encoder_outputs=(self.heads["support"](support),), decoder_input_ids=before, use_cache=False)
        return mean_cross_entropy(output.logits, tokens)

    def train_only_last(self, share: float) -> None:
        """Of the T5, only this share of the encoder's and of the decoder's blocks learns. At 1, all of it does."""
        self.t5.requires_grad_(share == 1)
        for stack in (self.t5.encoder, self.t5.decoder):
            stack.block[-math.ceil(share * len(stack.block)) :].requires_grad_()
            stack.final_layer_norm.requires_grad_()

    def save(self, folder: str) -> None:
        save_t5(self.t5, self.tokenizer, folder)
        weights = {name: value.cpu().contiguous() for name, value in self.heads.state_dict().items()}
        storage.write_bytes(storage.join(folder, HEADS), safetensors.torch.save(weights))
        description = {"frame_shape": self.frame_shape, "options": self.options.model_dump()}
        storage.write_json(storage.join(folder, DESCRIPTION), description)

    @classmethod
    def load(cls, folder: str) -> Self:
        """What `save` wrote, such as a run's `model/`, in eval mode."""
        description = storage.read_json(storage.join(folder, DESCRIPTION))
        network = cls(folder, description["frame_shape"], SupportSetOptions(**description["options"]))
        network.heads.load_state_dict(safetensors.torch.load(storage.read_bytes(storage.join(folder, HEADS))))
        return network.eval()


def tokens_of(tokenizer: Any, captions: Sequence[str]) -> Tensor:
    """(N, T), each row ended and then padded with `IGNORED`."""
    rows = tokenizer(list(captions), add_special_tokens=False)["input_ids"]
    return padded([[*row[:MOST_TOKENS], tokenizer.eos_token_id] for row in rows])
