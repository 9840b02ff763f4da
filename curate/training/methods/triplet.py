"""The triplet loss with mining in the batch: Schroff et al. 2015, arXiv:1503.03832."""

from dataclasses import replace
from typing import Literal

from pydantic import Field
from torch import Tensor

from .parts.pairs import pair_distances, pair_kinds
from .siamese import Siamese, SiameseOptions

Mining = Literal["easy", "semi-hard", "hard", "all"]


class TripletOptions(SiameseOptions):
    margin: float = Field(0.2, gt=0, le=2)
    """How much farther from the anchor a negative should be than a positive."""
    mining: Mining = "semi-hard"
    """Which triplets train. Easy ones already keep the margin and teach nothing; hard ones alone may collapse."""


def triplet_loss(a: Tensor, b: Tensor, labels: Tensor, margin: float, mining: Mining) -> tuple[Tensor, Tensor]:
    """The mean loss of the mined triplets, and each image's (N,) over all the triplets anchored at its views."""
    distances = pair_distances(a, b)
    positive, negative = pair_kinds(labels)
    anchors, positives = positive.nonzero(as_tuple=True)
    gap = distances[anchors] - distances[anchors, positives, None]  # (positive pairs, 2N)
    valid = negative[anchors]
    losses = (margin - gap).relu() * valid
    easy = gap > margin
    hard = gap <= 0
    mined = valid & {"easy": easy, "semi-hard": ~easy & ~hard, "hard": hard, "all": valid}[mining]
    sums, counts = (gap.new_zeros(len(a)).index_add(0, anchors % len(a), x.sum(dim=1).to(gap)) for x in (losses, valid))
    return (losses * mined).sum() / mined.sum().clamp(min=1), sums / counts.clamp(min=1)


class Triplet(Siamese):
    """An anchor must be nearer to each of its positives than to any negative, by a margin."""

    schedule = replace(Siamese.schedule, batch_size=128)  # with labels, triplets grow as the cube of the batch
    options_type = TripletOptions
    per_image_exact = False

    def margin_loss(self, a: Tensor, b: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return triplet_loss(a, b, labels, self.options.margin, self.options.mining)
