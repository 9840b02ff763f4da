"""The ECLE model: it encodes an image's augmented views and gives their contrastive loss. It runs on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import torch

from ...models.device import autocast, resolve_device, thread_safe
from ...models.inference import batches, every_core
from ...scoring.ecle import Encoded, ecle_against_bank, ecle_in_batches, nt_xent_against_bank
from ...scoring.neighbours.search import unit
from ...storage.arrays import read_arrays
from ...training.augment import Views, recipe_views
from ...training.crops import Cuts
from ...training.frozen_head import load_head, project
from ...training.losses import nt_xent
from ..common.encoder import Encoding, load_embedder
from ..common.features import folded
from ..common.images import TASK_IMAGES, Crop, cut_views, decoders, read_crops
from ..common.seed_model import load_seed_model

if TYPE_CHECKING:
    from ...training.method import Method

Arrays = dict[str, np.ndarray]
"""Encoded views by name: "h" is the encoder's features, and "z" their projection, which the loss sees."""

RECIPE = "mak"
"""The augmentations of the MAK paper, which serve every strategy."""


@dataclass(frozen=True)
class EcleModel:
    """The run's frozen encoder under a seed-trained `head`, or a whole `method` trained on the seed set.

    With neither, it gives the encoder's features, to train the head on.
    """

    encoding: Encoding
    views: int
    rng_seed: int
    temperature: float
    head: str | None = None
    method: str | None = None
    width: int | None = None
    """The encoder's features are folded to this width, which makes the head quick to train."""

    def encode(self, images: Sequence[Crop]) -> Arrays:
        """The encoded views of N images, as arrays (V, N, ...). Views depend only on the random seed and the id."""
        embedder = load_embedder(self.encoding)
        if self.method:
            _method(self.method, self.encoding.device)  # load it now, or each thread would
        views = recipe_views(RECIPE, self.encoding.settings.image_size, self.views)
        cut = partial(cut_views, Cuts(views.augmentations, views.sizes), self.rng_seed)
        tasks = batches(zip((ref.id for ref, _ in images), read_crops(images), strict=True), TASK_IMAGES)
        with every_core() as each, decoders(feeders_pay(embedder.device, len(images))) as call:
            crops = chain.from_iterable(each(partial(call, cut), tasks))
            done = list(each(partial(self._encode_batch, views), batches(crops, embedder.batch_size)))
        return {name: np.concatenate([batch[name] for batch in done], axis=1) for name in done[0]}

    def project(self, features: np.ndarray) -> np.ndarray:
        """The run's embeddings (..., F) through the head."""
        return project(_head(self.head), features).numpy()

    def against_bank(self, views: Arrays, bank: Arrays) -> np.ndarray:
        """ECLE (N,), with the images of `bank` as every image's negatives."""
        if not self.method:
            return nt_xent_against_bank(torch.tensor(views["z"]), torch.tensor(bank["z"]), self.temperature)
        method = _method(self.method, self.encoding.device)
        if not method.scores_against_batch:  # its loss does not depend on other images, so it needs no bank
            return self.in_batches(views, np.random.default_rng(0))
        return ecle_against_bank(self._on_device(views), self._on_device(bank), method.score_pair)

    def in_batches(self, views: Arrays, rng: np.random.Generator) -> np.ndarray:
        """ECLE (N,), with the other images of random batches as negatives."""
        if not self.method:
            return ecle_in_batches(self._on_device(views), lambda a, b: nt_xent(a["z"], b["z"], self.temperature), rng)
        method = _method(self.method, self.encoding.device)
        in_batches = partial(ecle_in_batches, self._on_device(views), method.score_pair, rng)
        return in_batches() if method.scores_against_batch else in_batches(shuffles=1)

    def _on_device(self, arrays: Arrays) -> Encoded:
        device = resolve_device(self.encoding.device)
        return {name: torch.tensor(values, device=device) for name, values in arrays.items()}

    def _encode_batch(self, recipe: Views, cut: list[tuple[np.ndarray, np.ndarray]]) -> Arrays:
        embedder = load_embedder(self.encoding)
        crops = torch.from_numpy(np.stack([pixels for pixels, _ in cut], axis=1))
        draws = torch.from_numpy(np.stack([draws for _, draws in cut]))
        with thread_safe(embedder.device):
            views = recipe.finish(crops.to(embedder.device).unbind(), draws)
        if self.method:
            with thread_safe(embedder.device):
                with torch.inference_mode(), autocast(embedder.device, self.encoding.precision):
                    each = [_method(self.method, self.encoding.device).encode(view) for view in views]
                return {name: torch.stack([view[name] for view in each]).float().cpu().numpy() for name in each[0]}
        features = np.stack([unit(folded(rows, self.width) if self.width else rows) for rows in map(embedder, views)])
        return {"z": self.project(features)} if self.head else {"h": features}


def feeders_pay(device: torch.device, images: int) -> bool:
    """On a CPU, colouring and encoding the views take far longer than decoding, and threads keep up."""
    return device.type != "cpu" and images >= 256


@lru_cache(maxsize=1)
def _head(location: str) -> torch.nn.Module:
    return load_head(read_arrays(location))


@lru_cache(maxsize=1)
def _method(location: str, device: str) -> "Method":
    return load_seed_model(location).to(resolve_device(device)).eval()
