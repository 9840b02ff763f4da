"""A choice of score, for methods whose own loss is not known to be higher on rare images."""

from typing import Any, Literal

from torch import Tensor

from ....models.encoder import Encoder
from ...losses import nt_xent
from ...method import Method, Options, Setup


class ScoreOptions(Options):
    score: Literal["own", "contrast"] = "own"
    """What the ECLE averages: the method's own per-image loss, or NT-Xent on its head's output at `temperature`."""


class ScoredEitherWay(Method):
    """A subclass writes `own_score` in place of `score_pair`, and `encode` gives the head's output as "z"."""

    options_type = ScoreOptions

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.scores_against_batch |= options.score == "contrast"

    def own_score(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def score_pair(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        if self.options.score == "contrast":
            return nt_xent(a["z"], b["z"], self.options.temperature)
        return self.own_score(a, b)
