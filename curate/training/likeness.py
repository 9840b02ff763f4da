"""How alike the neighbours that a network finds for an image look to the teacher."""

from typing import NamedTuple

from torch import Tensor


class Neighbours(NamedTuple):
    """Each query's mean cosine (Q,) to its neighbours."""

    nearness: Tensor
    """Under the network."""
    likeness: Tensor
    """Under the teacher."""


def among_neighbours(queries: Tensor, features: Tensor, taught: Tensor, k: int) -> Neighbours:
    """From unit rows: features (N, F), taught (N, W), and queries (Q, F), which are views of the first Q images.

    An image is not its own neighbour.
    """
    cosines, nearest = (queries @ features.T).fill_diagonal_(-2).topk(k)
    return Neighbours(cosines.mean(dim=1), (taught[: len(queries)] @ taught.T).gather(1, nearest).mean(dim=1))
