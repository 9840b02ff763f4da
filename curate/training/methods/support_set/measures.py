"""Retrieval both ways, and whether the decoder reads its support."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .captions import CaptionedClip
from .losses import cosines, mixed, support_weights
from .network import VideoText, tokens_of

RANKS = (1, 5, 10)
WAYS = ("text to clip", "clip to text")
CAPTION_LOSSES = ("caption loss", "caption loss, support shuffled")
BATCH = 64
"""Rows that go through the network at once, and the most clips in a support."""


@torch.no_grad()
def measure(network: VideoText, clips: Sequence[CaptionedClip], rng_seed: int, *, writes: bool) -> dict[str, float]:
    """Recalls in per cent and, if the network `writes` captions, their losses in nats a token.

    A clip without captions is only there to be mistaken for the right one.
    """
    device = network.t5.device
    pairs = [(caption, number) for number, clip in enumerate(clips) for caption in clip.captions]
    pairs.sort(key=lambda pair: len(pair[0]))  # so that a batch has little padding
    own = torch.tensor([number for _, number in pairs])
    frames = torch.from_numpy(np.stack([clip.frames for clip in clips]))
    sequences = torch.cat([network.sequences(some.to(device)).float() for some in frames.split(BATCH)])

    def tokens(rows: Tensor) -> Tensor:
        return tokens_of(network.tokenizer, [pairs[row][0] for row in rows.tolist()]).to(device)

    texts = torch.cat([network.texts(tokens(rows)).float() for rows in torch.arange(len(own)).split(BATCH)])
    ranks = zip(WAYS, ranks_both_ways(texts.cpu(), sequences[:, 0].cpu(), own), strict=True)
    figures = {f"{way} R@{k}": 100 * float((found <= k).float().mean()) for way, found in ranks for k in RANKS}
    if not writes:
        return figures
    options = network.options
    losses: tuple[list[Tensor], list[Tensor]] = [], []
    order = np.random.default_rng(rng_seed).permutation(len(clips))
    for members in map(torch.from_numpy, np.array_split(order, math.ceil(len(clips) / BATCH))):
        support = sequences[members]
        for some in filter(len, torch.nonzero(own[:, None] == members).split(BATCH)):
            rows, places = some[:, 0], some[:, 1].to(device)
            is_own = places[:, None] == torch.arange(len(members), device=device)
            similarity = cosines(texts[rows], support[:, 0])
            weights = support_weights(similarity, places, is_own, options.variant, options.temperature)
            # The members are in random order, so rolling them puts each weight on a random other clip.
            for found, shown in zip(losses, (support, support.roll(1, 0)), strict=True):
                found.append(network.caption_losses(mixed(weights, shown), tokens(rows)))
    return figures | {name: float(torch.cat(found).mean()) for name, found in zip(CAPTION_LOSSES, losses, strict=True)}


def ranks_both_ways(texts: Tensor, clips: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """From 1: the rank of each caption's `own` clip, and that of the best own caption of each clip that has any.

    A tie counts against the right answer, so a network that gives all rows alike finds nothing.
    """

    def ranks(queries: Tensor, query_clips: Tensor, gallery: Tensor, gallery_clips: Tensor) -> Tensor:
        found = []
        for rows in torch.arange(len(queries)).split(4 * BATCH):
            similarity = cosines(queries[rows], gallery)
            is_right = query_clips[rows, None] == gallery_clips
            best = similarity.masked_fill(~is_right, -torch.inf).amax(dim=1, keepdim=True)
            found.append(1 + (~(similarity < best) & ~is_right).sum(dim=1))
        return torch.cat(found)

    captioned = own.unique()
    return ranks(texts, own, clips, torch.arange(len(clips))), ranks(clips[captioned], captioned, texts, own)


def by_chance(clips: Sequence[CaptionedClip]) -> dict[str, float]:
    """The recalls of `measure` that a random order gives on average."""
    counts = np.array([len(clip.captions) for clip in clips if clip.captions])
    total = int(counts.sum())
    figures = {f"{WAYS[0]} R@{k}": 100 * min(1, k / len(clips)) for k in RANKS}
    for k in RANKS:
        drawn = np.arange(min(k, total))
        all_wrong = np.prod(np.maximum(total - counts[:, None] - drawn, 0) / (total - drawn), axis=1)
        figures[f"{WAYS[1]} R@{k}"] = 100 * float(1 - all_wrong.mean())
    return figures
