"""Each loss on one small input, against values that were worked out from its formula in numpy."""

import pytest
import torch
import torch.nn.functional as F

from curate.training.losses import nt_xent
from curate.training.methods import barlow_twins, clae, colt, ibot, looc, mochi, spcl, vicreg
from curate.training.methods.contrastive_clustering import cluster_terms
from curate.training.methods.debiased import debiased_loss
from curate.training.methods.parts.queue import info_nce, queue_cosines
from curate.training.methods.simclr_v2 import distillation_loss
from curate.training.methods.simsiam import simsiam_loss
from curate.training.methods.supcon import supcon_loss
from curate.training.methods.triplet import triplet_loss
from tests.methods.helpers import LABELS, QUEUE, close, trainer
from tests.training.helpers import A, B

NT_XENT = [1.080621, 1.445620, 0.923808, 0.757126]
ZERO = torch.zeros(3, dtype=torch.float64)


def test_distillation():
    close(distillation_loss(A, B, 1), [1.069283, 1.148284, 1.061232, 1.001608])
    close(distillation_loss(A, B, 2).mean(), 4.369363)


@pytest.mark.parametrize(
    ("tau", "beta", "expected"),
    [
        (0, 0, NT_XENT),
        (0.1, 0, [0.910578, 1.370435, 0.702621, 0.461687]),
        (0.1, 1, [1.522325, 1.813797, 1.047145, 0.890617]),
        (0.3, 0, [0.370818, 1.116964, 0.137889, 0.203641]),
    ],
)
def test_debiased_and_hcl(tau, beta, expected):
    per_image, floored = debiased_loss(A, B, 0.5, tau, beta)
    close(per_image, expected)
    assert (floored > 0) == (tau == 0.3)


def test_hcl_has_gradients_through_its_weights_and_does_not_overflow():
    assert torch.autograd.gradcheck(lambda a: debiased_loss(a, B, 0.5, 0.1, 1)[0], A.clone().requires_grad_())
    close(debiased_loss(A.float(), B.float(), 0.008, 0, 0)[0], nt_xent(A, B, 0.008))


def test_colt():
    close(colt.batch_density(A, B, 0.2, largest=2), [0.499330, 0.625654, 0.235874, 0.190087])
    close(colt.colt_loss(A, B, LABELS.bool(), 0.2, 0.2).mean(), 1.106536)
    close(colt.colt_loss(A, B, torch.zeros(4, dtype=torch.bool), 0.2, 0.2), nt_xent(A, B, 0.2))


def test_supcon():
    close(supcon_loss(A, B, LABELS, 0.1), [1.450925, 1.497141, 6.397130, 4.985211])
    close(supcon_loss(A, B, torch.tensor([-1, -1, 0, 1]), 0.5), NT_XENT)


def test_clae():
    hard = clae.attacked(lambda x: x, A, 0.03, 0.5)
    close(nt_xent(A, B, 0.5) + nt_xent(A, hard, 0.5), [1.890469, 2.400157, 1.521797, 1.128652])


def test_contrastive_clustering():
    close(torch.stack(cluster_terms(A, B, 1.0)), [1.471755, 0.001254])


def test_moco():
    close(info_nce(A, B, queue_cosines(A, QUEUE), 0.2), [0.722726, 0.698918, 1.045818, 1.257572])


def test_mochi():
    cosines, shares = queue_cosines(A, QUEUE), torch.ones(4, 1, dtype=torch.float64)
    nearest, second = QUEUE[cosines.topk(2).indices].split(1, dim=1)
    between = mochi.mixed_cosines(A, nearest, second, 0.3 * shares)
    nearer = mochi.mixed_cosines(A, F.normalize(A)[:, None], nearest, 0.25 * shares)
    close(info_nce(A, B, torch.cat([cosines, between, nearer], 1), 0.2), [1.214924, 1.436209, 1.714280, 1.993933])


def test_looc():
    q, k = A[:, None].expand(4, 2, 3), torch.stack([B, A + B], 1)[:, :, None].expand(4, 2, 2, 3)
    alike = torch.tensor([[True, True], [False, True]]).expand(4, 2, 2)
    close(looc.looc_loss(q, k, [queue_cosines(A, QUEUE)] * 2, alike, 0.2), [0.802816, 0.646657, 0.996987, 0.965030])


def test_spcl():
    memory, rows = F.normalize(B), torch.arange(4)
    close(spcl.memory_loss(A, memory, torch.tensor([0, 0, 1, 2]), rows, 0.5), [0.172090, 0.593255, 0.506508, 0.239946])
    spcl.remember(memory, rows, A, 0.2)
    close(memory[0], [0.913008, 0.255401, -0.318098])


def test_simsiam():
    close(simsiam_loss(A + 0.5, B + 0.5, A, B), [-0.851739, -0.837773, -0.809980, -0.412512])


def test_barlow_twins():
    close(torch.stack(barlow_twins.barlow_terms(A, B)), [0.200582, 1.538899])
    close(trainer("barlow-twins").method.score_pair({"z": A}, {"z": B}), [0.108446, 0.568883, 0.861702, 0.478842])


def test_vicreg():
    close(vicreg.invariance_loss(A, B), [0.073333, 0.180000, 0.126667, 0.230000])
    close((vicreg.variance_loss(A) + vicreg.variance_loss(B)) / 2, 0.409501)
    close(vicreg.covariance_loss(A) + vicreg.covariance_loss(B), 0.114961)


def test_ibot():
    close(ibot.class_loss([A, B], [A, B], ZERO), [0.026732, 4.527391, 3.430303, 0.009381])
    mask = torch.tensor([True, True, False, True])
    close(ibot.patch_loss(A[mask], B[mask], mask[None], ZERO, 0.07), [1.059810])


def test_siamese():
    loss, per_image = trainer("siamese").method.margin_loss(A, B, LABELS)
    close(loss, 0.440043)
    close(per_image, [0.159608, 0.203881, 0.669571, 0.727113])


@pytest.mark.parametrize(
    ("mining", "expected"), [("all", 0.092780), ("easy", 0), ("semi-hard", 0.098891), ("hard", 0.525779)]
)
def test_triplet(mining, expected):
    loss, per_image = trainer("triplet", options={"mining": mining}).method.margin_loss(A, B, LABELS)
    close(loss, expected)
    close(per_image, [0, 0.015481, 0.263523, 0.092118])


def test_a_batch_without_triplets_gives_a_zero_with_a_gradient():
    a = A.clone().requires_grad_()
    loss, per_image = triplet_loss(a, a, torch.zeros(4, dtype=torch.long), 0.2, "semi-hard")
    loss.backward()
    assert loss == 0 and not per_image.any() and not a.grad.any()
