"""SimSiam: Chen and He 2021, arXiv:2011.10566."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..losses import full_precision
from ..method import Batch, LossOutput, Schedule, Setup
from .parts.scores import ScoredEitherWay


@full_precision
def simsiam_loss(p1: Tensor, p2: Tensor, z1: Tensor, z2: Tensor) -> Tensor:
    """(N,) in -1..1, from each view's prediction p and projection z (N, D). Without `detach` all z would collapse."""
    return -(F.cosine_similarity(p1, z2.detach()) + F.cosine_similarity(p2, z1.detach())) / 2


class SimSiam(ScoredEitherWay):
    """Each view predicts the other's projection."""

    schedule = Schedule("sgd", 0.1, weight_decay=1e-4, batch_size=512, epochs=100, short_rate=2e-3)
    augmentation = "moco2"
    scores_against_batch = False

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        width = min(4 * encoder.width, 2048)
        self.head = mlp([encoder.width, encoder.width, encoder.width, width], norm=True, bias=False)
        self.head.append(nn.BatchNorm1d(width, affine=False))
        self.predictor = mlp([width, width // 4, width], norm=True)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        z = self.head(self.encoder(x))
        return {"z": z, "p": self.predictor(z)}

    def own_score(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        return simsiam_loss(a["p"], b["p"], a["z"], b["z"])

    def loss(self, batch: Batch) -> LossOutput:
        a, b = map(self.encode_gathered, batch.views)
        per_image = self.own_score(a, b)
        return LossOutput(per_image.mean(), per_image.detach(), a["z"])

    def param_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [*self.encoder.parameters(), *self.head.parameters()]},
            {"params": list(self.predictor.parameters()), "constant_lr": True},
        ]
