"""What a run of clips is measured on: clips that it has never seen, and captions that were kept from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from ... import storage
from ...data.samples import Ref
from ...errors import InputError
from ...models.device import autocast, resolve_precision
from ...runfolder import paths
from ...runfolder.embeddings import REF_COLUMNS, read_images, refs_of, vectors_of
from ...runfolder.record import Run, StageState
from ...training.catalogue import load_method
from ...training.methods.support_set.captions import CaptionedClip
from ...training.methods.support_set.measures import by_chance, measure
from ...training.methods.support_set.method import HELD_OUT
from ...training.methods.support_set.network import VideoText
from ..common.held_out import copies_by_embedding, left_out_by, without_ids
from ..common.medium import Figures
from ..common.model_use import own_device
from ..embed.clip_steps import pooled
from ..select.stage import picked_rows
from .clip_frames import with_frames


def retrieval_figures(run: Run, test: Sequence[Ref], state: StageState, *, has_model: bool) -> Figures:
    sets = {}
    if test:
        sets["new clips"] = _unseen(run, _distinct(with_frames(run, test)), state, has_model=has_model)
    if has_model and storage.exists(run.path(paths.MODEL, HELD_OUT)):
        sets["held-out captions"] = _distinct(_with_held_out_captions(run))
    if not sets:
        raise InputError(
            f"There is no model that captions were held out from. Run: curate retrain {run.root}, or pass --eval-test."
        )
    sizes = {
        name: {"clips": len(clips), "captions": sum(len(clip.captions) for clip in clips)}
        for name, clips in sets.items()
    }
    state.counts |= {"test": sum(size["captions"] for size in sizes.values()), "sets": sizes}
    found = {name: {"chance": by_chance(clips)} for name, clips in sets.items()}
    settings = run.settings
    device = own_device(run, "evaluate")
    frame_shape = next(iter(sets.values()))[0].frames.shape
    for model in ("start", "retrained") if has_model else ("start",):
        network = _untrained(run, frame_shape) if model == "start" else VideoText.load(run.path(paths.MODEL))
        writes = model == "retrained" and network.options.caption_weight > 0
        with autocast(device, resolve_precision(settings.retrain.precision, device)):
            for name, clips in sets.items():
                found[name][model] = measure(network.to(device), clips, settings.run.random_seed, writes=writes)
    figures: Figures = {}
    for name, models in found.items():
        for model, values in models.items():
            for what, value in values.items():
                figures.setdefault(f"{name}: {what}", {})[model] = round(value, 3)
    return figures


def _untrained(run: Run, frame_shape: Sequence[int]) -> VideoText:
    with torch.random.fork_rng([]):
        torch.manual_seed(run.settings.run.random_seed)
        return VideoText(run.settings.retrain.language_model, frame_shape, load_method(run.settings.retrain)[1]).eval()


def _distinct(clips: Sequence[CaptionedClip]) -> list[CaptionedClip]:
    """Copies of one file as one clip. Nothing could tell which of them a caption means."""
    found: dict[str, CaptionedClip] = {}
    for clip in clips:
        first = found.setdefault(clip.digest, clip)
        found[clip.digest] = replace(first, captions=tuple(dict.fromkeys(first.captions + clip.captions)))
    return list(found.values())


def _trained_rows(run: Run) -> pa.Table:
    """The seed set and then the picks, each sorted by id, that `model/` may have been trained on."""
    columns = [*REF_COLUMNS, "embedding"]
    rows = pa.concat_tables([read_images(run, "seed", columns), picked_rows(run, columns).sort_by("id")])
    return without_ids(rows, left_out_by(run, "retrain"))


def _unseen(run: Run, clips: list[CaptionedClip], state: StageState, *, has_model: bool) -> list[CaptionedClip]:
    """A test set that is first given after training may hold clips that were trained on, or copies of them."""
    if has_model:
        embeddings = pooled(np.stack([clip.frames for clip in clips]))
        is_seen = copies_by_embedding(run, embeddings, vectors_of(_trained_rows(run)))
        clips = [clip for clip, seen in zip(clips, is_seen, strict=True) if not seen]
        if is_seen.any():
            state.note(f"{is_seen.sum():,} test clips were trained on, or copy one that was, and so were left out.")
    if len(clips) < 2 or not any(clip.captions for clip in clips):
        raise InputError(
            "Retrieval needs --eval-test to hold two clips that were not trained on, and a caption. To measure on "
            "other captions of the training clips, retrain with --set retrain.held_out_captions=0.25."
        )
    return clips


def _with_held_out_captions(run: Run) -> list[CaptionedClip]:
    held_out = storage.read_json(run.path(paths.MODEL, HELD_OUT))
    refs = [ref for ref in refs_of(_trained_rows(run)) if ref.id in held_out]
    return [replace(clip, captions=tuple(held_out[clip.id])) for clip in with_frames(run, refs)]
