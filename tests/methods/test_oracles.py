"""Values and gradients against lightly and pytorch-metric-learning.

Where a method's `loss` is called, its network is replaced by the identity, so that its defaults are checked too.
"""

import os

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from curate.training.method import Batch
from curate.training.methods import ibot
from curate.training.methods.parts.pairs import pair_kinds
from curate.training.methods.parts.queue import KeyQueue
from curate.training.methods.siamese import pair_errors
from curate.training.methods.simclr_v2 import distillation_loss
from curate.training.methods.simsiam import simsiam_loss
from tests.methods.helpers import LABELS, QUEUE, close, trainer
from tests.training.helpers import A, B

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it asks a server for the newest version
lightly = pytest.importorskip("lightly.loss")
losses, miners, reducers = (
    pytest.importorskip(f"pytorch_metric_learning.{name}") for name in ("losses", "miners", "reducers")
)


@pytest.fixture(params=["small", "random"])
def given(request):
    """Two views and their labels."""
    if request.param == "small":
        return A, B, LABELS
    a, noise = torch.randn(2, 7, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return a, a + noise / 2, torch.tensor([0, 0, 0, 1, 1, 2, 3])


def agree(ours, theirs, given):
    outcomes = []
    for function in (ours, theirs):
        a, b = (view.clone().requires_grad_() for view in given[:2])
        value = function(a, b).mean()
        outcomes.append([value, *torch.autograd.grad(value, (a, b), materialize_grads=True)])
    for actual, expected in zip(*outcomes, strict=True):
        close(actual, expected)


def bare(name, labels, **options):
    """The method without a network, and its loss as a function of two views."""
    method = trainer(name, options=options).method
    method.encoder = method.head = method.cluster_head = nn.Identity()
    rows = torch.arange(len(labels))
    return method, lambda a, b: method.loss(Batch([a, b], rows, rows < 0, labels, {})).loss


def stacked(loss, labels):
    return lambda a, b: loss(torch.cat([a, b]), labels.repeat(2))


@pytest.mark.parametrize(
    ("name", "options", "oracle"),
    [
        ("simclr", {}, lambda: lightly.NTXentLoss(temperature=0.2)),
        ("simclr-v2", {}, lambda: lightly.NTXentLoss(temperature=0.1)),
        ("debiased", {"tau": 0}, lambda: lightly.NTXentLoss(temperature=0.5)),
        ("hcl", {"tau": 0, "beta": 0}, lambda: lightly.NTXentLoss(temperature=0.5)),
        ("barlow-twins", {}, lambda: lightly.BarlowTwinsLoss(lambda_param=0.0051)),
        ("vicreg", {}, lambda: lightly.VICRegLoss()),
    ],
)
def test_losses_of_two_views(name, options, oracle, given):
    agree(bare(name, given[2], **options)[1], oracle(), given)


def test_distillation(given):
    def oracle(a, b):
        return 4 * F.cross_entropy(a / 2, (b.detach() / 2).softmax(1))

    agree(lambda a, b: distillation_loss(a, b, 2), oracle, given)


def test_supcon(given):
    agree(bare("supcon", given[2])[1], stacked(losses.SupConLoss(temperature=0.1), given[2]), given)


def test_contrastive_clustering(given):
    def oracle(a, b):
        first, second = a.softmax(1), b.softmax(1)
        balance = sum(F.kl_div(torch.full_like(y[0], 1 / 3).log(), y.mean(0), reduction="sum") for y in (first, second))
        return lightly.NTXentLoss(0.5)(a, b) + lightly.NTXentLoss(1.0)(first.T, second.T) + balance

    agree(bare("contrastive-clustering", given[2])[1], oracle, given)


@pytest.mark.parametrize(("name", "options"), [("moco", {}), ("mochi", {"pair_mixes": 0, "query_mixes": 0})])
def test_moco(name, options, given):
    method, ours = bare(name, given[2], **options)
    method.heads = method.key_network = nn.Unflatten(1, (1, 3))
    method.queue, method.mixing = KeyQueue(4, 1, 3).double(), True
    method.queue.keys[:, 0] = QUEUE

    def oracle(a, b):
        loss = lightly.NTXentLoss(temperature=0.2, memory_bank_size=(4, 3))
        loss.memory_bank.bank = QUEUE.clone()
        return loss(a, b.detach())

    agree(ours, oracle, given)


def test_simsiam(given):
    def oracle(a, b):
        cosine = lightly.NegativeCosineSimilarity()
        return (cosine(a + 0.5, b.detach()) + cosine(b + 0.5, a.detach())) / 2

    agree(lambda a, b: simsiam_loss(a + 0.5, b + 0.5, a, b), oracle, given)


def test_ibot(given):
    centre, whole = torch.tensor([0.1, -0.2, 0.05], dtype=torch.float64), lightly.DINOLoss(3, 0.04, 0.04, 1).double()
    whole.center.copy_(centre)
    agree(
        lambda a, b: ibot.class_loss([a, b, a * b], [b, a], centre),
        lambda a, b: whole([b.detach(), a.detach()], [a, b, a * b]),
        given,
    )
    mask, patch = torch.zeros(2, 9, dtype=torch.bool), lightly.IBOTPatchLoss(3, teacher_temp=0.07).double()
    mask[0, 0], mask[1, 1 : len(given[0])] = True, True
    agree(
        lambda a, b: ibot.patch_loss(a, b, mask, 0 * centre, 0.07),
        lambda a, b: patch(b.detach(), a, mask.view(2, 3, 3)),
        given,
    )


def test_siamese(given):
    def unsquared(a, b):
        return sum(pair_errors(a, b, given[2], 1.0)[kind].mean() for kind in pair_kinds(given[2]))

    agree(unsquared, stacked(losses.ContrastiveLoss(reducer=reducers.MeanReducer()), given[2]), given)


@pytest.mark.parametrize("mining", ["all", "easy", "semi-hard", "hard"])
def test_triplet(mining, given):
    def oracle(z, labels):
        mined = None if mining == "all" else miners.TripletMarginMiner(0.2, mining.replace("-", ""))(z, labels)
        return losses.TripletMarginLoss(margin=0.2, reducer=reducers.MeanReducer())(z, labels, mined)

    agree(bare("triplet", given[2], mining=mining)[1], stacked(oracle, given[2]), given)
