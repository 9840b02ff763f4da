"""Making sure, without labels, that a student is no worse than its start.

A few images are kept out of training. The neighbours that the student finds for them must look more alike to the
teacher than those that it found before. A student that has forgotten much may still pass that test. It is found out by
moving it back towards its start, which then does better: by those neighbours, or under a linear map to the teacher.
"""

import numpy as np
import torch
from torch import Tensor

from ..models.encoder import Encoder
from .blend import HALVINGS, NEIGHBOURS, Blend
from .likeness import among_neighbours
from .loop import Trainer
from .teacher import centred

HELD_OUT = (32, 256)
"""The fewest and the most images that are kept out. It is never more than a tenth of all."""
GALLERY = 1024
"""Their neighbours are sought among so many training images."""
USUAL_PASSES = 3
"""Over the gallery: by the start, by the trained student and by the half-way blend, which mostly does no better."""
READ_OUT_FROM = 100
"""Shares differ by about 0.01 under `read_out`, which fewer held-out images than this cannot tell from chance."""


def held_out_rows(from_pool: np.ndarray, rng_seed: int) -> np.ndarray:
    """A tenth of the seed set, since that shows what the model is for. Picks make up too small a number."""
    rng = np.random.default_rng([rng_seed, 3])
    seed, picks = (rng.permutation(np.flatnonzero(from_pool == flag)) for flag in (False, True))
    fewest, most = HELD_OUT
    rows = seed[: min(len(seed) // 10, most)]
    return np.concatenate([rows, picks[: max(0, min(fewest, len(from_pool) // 10) - len(rows))]])


def neighbour_likeness(taught: Tensor, features: Tensor, queries: int) -> Tensor:
    """For each of the first `queries` rows, the mean cosine under `taught` to its nearest others under `features`.

    A count of the neighbours that the two share is too noisy to tell a good student from a ruined one.
    """
    unit = centred(features.cpu())
    return among_neighbours(unit[:queries], unit, taught, max(1, min(NEIGHBOURS, len(unit) // 4))).likeness


def read_out(taught: Tensor, features: Tensor, queries: int) -> Tensor:
    """For each of the first `queries` rows, the cosine to `taught` of a ridge regression from the other rows' features.

    Training can improve the neighbours and yet lose what a linear probe would have found. This sees that loss.
    """
    unit = centred(features.cpu().float())
    known = unit[queries:]
    weights = torch.linalg.solve(known @ known.T + torch.eye(len(known)), taught[queries:])
    return torch.cosine_similarity(unit[:queries] @ known.T @ weights, taught[:queries])


def is_gain(changes: Tensor) -> bool:
    """Whether the mean of `changes` exceeds its standard error. A single one shows nothing."""
    return len(changes) > 1 and bool(changes.mean() > changes.std() / len(changes) ** 0.5)


class StudentGuard:
    """Blends a student with its start. Make it before training: it copies the weights and batch norm's statistics."""

    def __init__(self, encoder: Encoder, taught: Tensor, held_out: np.ndarray, *, turned: bool = False) -> None:
        self.encoder = encoder
        self.taught = taught
        self.turned = turned
        self.held_out = held_out
        self.start = self._state()

    @torch.no_grad()
    def blend(self, trainer: Trainer, weight: float, least_agreement: float) -> Blend:
        """Leave the student at `weight`, its half or its quarter, or at the start if none of them beats that.

        Of those that do, a smaller share is taken only if it is clearly better. A `least_agreement` of 0 takes `weight`
        in any case.
        """
        trained = self._state()
        others = np.setdiff1d(np.arange(len(trainer.data)), self.held_out)
        rows = np.concatenate([self.held_out, trainer.context("guard").rng.permutation(others)[:GALLERY]])
        queries = len(self.held_out) or len(rows)  # under ten images, none can be spared
        taught = self.taught[rows]
        self._move_to(trained, 0)
        before = neighbour_likeness(taught, trainer.embed(self._features, rows), queries)
        agreement = {0.0: before.mean().item()}
        kept = 0.0
        to_beat: list[Tensor] = []
        for share in (weight / 2**halvings for halvings in range(HALVINGS + 1)):
            self._move_to(trained, share)
            features = trainer.embed(self._features, rows)
            after = neighbour_likeness(taught, features, queries)
            agreement[share] = after.mean().item()
            is_finite = bool(features.isfinite().all())
            if is_finite and least_agreement == 0:
                return Blend(share, agreement, {})
            beats_start = is_finite and is_gain(after - before)
            results = [after]
            if beats_start and len(self.held_out) >= READ_OUT_FROM:
                results.append(read_out(taught, features, queries))
            if beats_start and (not kept or any(is_gain(new - old) for new, old in zip(results, to_beat, strict=True))):
                kept = share
                to_beat = results
            elif kept:
                break
        self._move_to(trained, kept)
        return Blend(kept, agreement, {})

    def _features(self, views: Tensor) -> Tensor:
        """Images that have no up are judged `turned`.

        The teacher is partly made of the start's features of the upright ones, and so shares the start's errors there.
        """
        return self.encoder(views.rot90(dims=(2, 3)) if self.turned else views)

    def _move_to(self, trained: dict[str, Tensor], share: float) -> None:
        blended = {name: start.lerp(trained[name], share) if share else start for name, start in self.start.items()}
        self.encoder.load_state_dict(blended, strict=False)

    def _state(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.encoder.state_dict().items() if value.is_floating_point()}
