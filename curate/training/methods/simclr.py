"""SimCLR: Chen et al. 2020, arXiv:2002.05709."""

from torch import Tensor

from ...models.encoder import Encoder
from ...models.heads import mak_head
from ..losses import nt_xent
from ..method import Method, Options, Schedule, Setup


class SimCLR(Method):
    """Each view must find its partner among the batch's views. Head, views and schedule are those that MAK uses."""

    schedule = Schedule("sgd", learning_rate=0.5, weight_decay=1e-4, batch_size=256, epochs=1000, warmup_epochs=10)

    def __init__(self, encoder: Encoder, setup: Setup, options: Options) -> None:
        super().__init__(encoder, setup, options)
        self.head = mak_head(encoder.width)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.head(self.encoder(x))}

    def score_pair(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        return nt_xent(a["z"], b["z"], self.options.temperature)
