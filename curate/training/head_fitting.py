"""Fitting a pretrained classifier's head to clean views: before the network is fine-tuned, and again after."""

import numpy as np
import torch

from ..progress import log
from .blend import Blend
from .distributed import agreed
from .loop import Trainer
from .methods.classifier import TURNS, Classifier, turned
from .pseudo_labels import first_of_each

FIRST_IMAGES = 4096
LAST_IMAGES = 16_384
"""The most images that are embedded for the first fit, and for the last."""
TURN_TRIALS = 400
KEPT_OVERALL = 0.85
KEPT_IN_CLASS = 0.6
"""Images are turned in training if that leaves these shares of the frozen network's accuracy, in all and in a class."""


class HeadFitting:
    """Make it before training: it copies the weights and batch norm's statistics."""

    def __init__(self, method: Classifier) -> None:
        self.method = method
        self.start = self._state()

    @torch.no_grad()
    def begin(self, trainer: Trainer) -> None:
        """Fit the head to the frozen network, so that no early step spoils that, and find the classes to turn."""
        method = self.method
        stored = trainer.data.embeddings
        rows = self._rows(trainer, FIRST_IMAGES if stored is None else len(trainer.data))
        if stored is None:
            features = trainer.embed(method.encoder, rows).cpu().numpy()
        else:  # unit rows for the first images. A batch tells how long the features were.
            last = trainer.embed(method.encoder, rows[max(0, len(stored) - trainer.plan.batch_size) :]).cpu().numpy()
            seen, unseen = np.split(last, [len(last) - len(rows) + len(stored)])
            features = np.concatenate([stored * np.linalg.norm(seen, axis=1).mean(), unseen])
        self._find_turns(trainer, features, rows)
        method.fit_head(features, rows)

    @torch.no_grad()
    def blend(self, trainer: Trainer, weight: float, least_agreement: float) -> Blend:
        """Average the trained network with its start, and fit the head to that. It takes a guard's place."""
        trained = self._state()
        blended = {name: start.lerp(trained[name], weight) for name, start in self.start.items()}
        self.method.encoder.load_state_dict(blended, strict=False)
        rows = self._rows(trainer, LAST_IMAGES)
        self.method.fit_head(trainer.embed(self.method.encoder, rows).cpu().numpy(), rows)
        return Blend(weight, {}, {})

    def _find_turns(self, trainer: Trainer, features: np.ndarray, rows: np.ndarray) -> None:
        """Cells and aerial views have no up or left, and letters do. Images that the head has not seen tell which."""
        method = self.method
        best = method.targets[rows].argmax(axis=1)
        stranger = method.head.out_features - 1
        rng = trainer.context("turns").rng
        mine = np.flatnonzero((best < stranger) & (rng.random(len(rows)) < 1 / 3))
        tried = mine[first_of_each(best[mine], rng.random(len(mine)), TURN_TRIALS)]
        if len(tried) < TURN_TRIALS // 10:
            return
        others = np.setdiff1d(np.arange(len(rows)), tried)
        method.fit_head(features[others], rows[others])

        def each_turned(images: torch.Tensor) -> torch.Tensor:
            return method.encoder(turned(images, torch.from_numpy(rng.integers(1, TURNS, len(images)))))

        weight, bias = method.linear_head()
        both = torch.from_numpy(features[tried]).float(), trainer.embed(each_turned, rows[tried]).cpu()
        hits = [(x @ weight.T + bias)[:, :-1].argmax(dim=1).numpy() == best[tried] for x in both]
        upright, after = (np.bincount(best[tried], each, minlength=stranger + 1) for each in hits)
        turns = (after >= KEPT_IN_CLASS * upright) & (after.sum() >= KEPT_OVERALL * upright.sum())
        method.turns.copy_(torch.from_numpy(agreed(turns)))
        kept = after.sum() / max(upright.sum(), 1)
        log.info(
            f"Turning keeps {kept:.0%} of the accuracy, so {turns[:-1].sum():,} classes are trained on turned too."
        )

    def _rows(self, trainer: Trainer, count: int) -> np.ndarray:
        keys = trainer.context("head").rng.random(len(trainer.data))
        return first_of_each(self.method.targets.argmax(axis=1), keys, count)

    def _state(self) -> dict[str, torch.Tensor]:
        state = self.method.encoder.state_dict()
        return {name: value.clone() for name, value in state.items() if value.is_floating_point()}
