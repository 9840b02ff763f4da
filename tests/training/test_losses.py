import pytest
import torch

from curate.training.losses import nt_xent
from tests.training.helpers import A, B


@pytest.mark.parametrize(
    ("temperature", "expected"),
    [(0.5, [1.080621, 1.445620, 0.923808, 0.757126]), (0.2, [0.751073, 1.344303, 0.338584, 0.252356])],
)
def test_nt_xent_matches_its_reference(temperature, expected):
    assert nt_xent(A, B, temperature).tolist() == pytest.approx(expected, abs=1e-5)


def test_nt_xent_has_the_gradient_of_its_definition():
    a = A.clone().requires_grad_()
    z = torch.cat([a, B])
    similar = [[torch.exp(torch.cosine_similarity(u, v, dim=0) / 0.2) for v in z] for u in z]
    slow = sum(-torch.log(row[(i + 4) % 8] / (sum(row) - row[i])) for i, row in enumerate(similar)) / 8
    torch.testing.assert_close(torch.autograd.grad(nt_xent(a, B, 0.2).mean(), a), torch.autograd.grad(slow, a))


def test_nt_xent_stays_in_float32_under_mixed_precision():
    a, b = A.bfloat16(), B.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = nt_xent(a, b, 0.1)
    assert torch.equal(mixed, nt_xent(a.float(), b.float(), 0.1))
