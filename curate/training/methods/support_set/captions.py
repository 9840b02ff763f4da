"""Captioned clips as training and measuring take them, and the captions that are kept from training."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....hashing import id_numbers, key_of, uniform_by_id


@dataclass(frozen=True)
class CaptionedClip:
    id: str
    digest: str
    """A hash of its file, which its exact copies share."""
    frames: np.ndarray
    """(F, D): the frozen encoder's unit rows."""
    captions: tuple[str, ...]
    held_out: tuple[str, ...] = ()
    """Further captions, which are not trained on."""


def words_of(caption: str) -> str:
    """What two captions share if they differ only in case, spacing and punctuation."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", caption).casefold())) or caption


def with_held_out(clips: Sequence[CaptionedClip], share: float, rng_seed: int) -> list[CaptionedClip]:
    """Move about `share` of the captions to `held_out`.

    The draw goes by a caption's words, so no held-out caption is trained on under another clip or spelling. A clip
    that would be left with none keeps its first, and so does every other clip that has that caption.
    """
    words = {caption: words_of(caption) for clip in clips for caption in clip.captions}
    distinct = list(set(words.values()))
    draws = uniform_by_id(id_numbers(map(key_of, distinct)), rng_seed, "held-out captions")
    held = {each for each, draw in zip(distinct, draws, strict=True) if draw < share}
    held -= {words[clip.captions[0]] for clip in clips if all(words[each] in held for each in clip.captions)}
    return [
        replace(
            clip,
            captions=tuple(each for each in clip.captions if words[each] not in held),
            held_out=tuple({words[each]: each for each in clip.captions if words[each] in held}.values()),
        )
        for clip in clips
    ]
