"""Training: a caption and its clip are drawn together, and the caption is written from the clips that it is near."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .... import storage
from ....errors import InputError
from ....hashing import id_numbers
from ....settings.training import Retrain
from ...distributed import gather, own_rows
from ...method import Batch, Context, LossOutput, Schedule, Setup, Standalone
from .captions import CaptionedClip
from .losses import cosines, mixed, support_weights, triplet_losses
from .network import SupportSetOptions, VideoText, tokens_of

HELD_OUT = "held_out_captions.json"
"""Beside the weights, if any captions were held out: those of each training clip, by its id."""


@dataclass(frozen=True)
class Pairs:
    """A `Collator`: each clip's frames, with one of its captions drawn at random."""

    tokenizer: Any

    def collate(self, clips: Sequence[CaptionedClip], rngs: Sequence[np.random.Generator]) -> tuple[list[Tensor], dict]:
        captions = [clip.captions[rng.integers(len(clip.captions))] for clip, rng in zip(clips, rngs, strict=True)]
        files = torch.from_numpy(id_numbers(clip.digest for clip in clips).view(np.int64))
        frames = torch.from_numpy(np.stack([clip.frames for clip in clips]))
        return [frames], {"caption": tokens_of(self.tokenizer, captions), "clip": files}


class SupportSet(Standalone):
    """A clip's loss is its pair's triplet loss, plus `caption_weight` times the loss of writing its caption."""

    schedule = Schedule(
        "adamw",
        5e-5,
        weight_decay=0,
        batch_size=64,
        epochs=20,
        warmup_epochs=1,
        clip=0.2,
        least_steps=200,
        short_rate=1e-3,
    )
    options_type = SupportSetOptions

    encoder: VideoText

    def __init__(self, settings: Retrain, samples: Sequence[CaptionedClip], setup: Setup, options: Any) -> None:
        super().__init__(settings, samples, setup, options)
        if options.variant == "cross" and options.caption_weight and setup.batch_size < 3:
            raise InputError(
                "The variant cross needs at least three captioned clips in a batch, so that a caption has two others "
                f"to choose from, and there are {setup.batch_size}. Give more clips, or a larger retrain.batch_size."
            )
        self.encoder = VideoText(settings.language_model, samples[0].frames.shape, options)
        self.encoder.train_only_last(settings.trained_share)
        self.views = Pairs(self.encoder.tokenizer)
        self.held_out = {clip.id: clip.held_out for clip in samples}
        self.is_warm = True

    def before_step(self, context: Context) -> None:
        self.is_warm = context.step >= min(self.options.warmup_steps, context.steps // 2)

    def loss(self, batch: Batch) -> LossOutput:
        options = self.options
        tokens = batch.extras["caption"]
        sequences = gather(self.encoder.sequences(batch.views[0]))
        similarity = cosines(gather(self.encoder.texts(tokens)), sequences[:, 0])
        clips = gather(batch.extras["clip"])
        same_clip = clips[:, None] == clips
        per_clip = triplet_losses(similarity, same_clip, options.margin, hardest=self.is_warm)
        logs: dict[str, Tensor | float] = {"triplet": per_clip.mean()}
        if options.caption_weight and self.is_warm:
            own = torch.arange(len(clips), device=clips.device)
            weights = support_weights(similarity, own, same_clip, options.variant, options.temperature)
            written = gather(self.encoder.caption_losses(mixed(weights[own_rows(len(clips))], sequences), tokens))
            per_clip = per_clip + options.caption_weight * written
            logs["caption"] = written.mean()
        return LossOutput(per_clip.mean(), per_clip.detach(), sequences[:, 0], logs)

    def save(self, folder: str) -> None:
        self.encoder.save(folder)
        if any(self.held_out.values()):
            storage.write_json(storage.join(folder, HELD_OUT), self.held_out)
