import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from curate.scoring.ecle import ecle_against_bank, ecle_in_batches, nt_xent_against_bank
from curate.scoring.sparse_clusters import cluster_budgets
from curate.selection.strategies.colt import batch_density
from curate.training.frozen_head import load_head, project, train_head
from curate.training.losses import nt_xent

A = np.array([[1.0, 0.2, -0.4], [0.6, 0.9, 0.1], [-0.5, 0.7, 0.8], [0.1, -0.8, 0.5]])
B = np.array([[0.8, 0.5, -0.1], [0.9, 0.3, 0.4], [-0.2, 0.9, 0.3], [-0.6, -0.4, 0.7]])


def score_pair(a, b):
    return nt_xent(a["z"], b["z"], 0.2)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def plain_ecle(own, others):
    """One image's views (V, Z) among other images' (V, M, Z), from the definition."""
    losses = []
    for v, w in itertools.permutations(range(len(own)), 2):
        positive = math.exp(own[v] @ own[w] / 0.2)
        negatives = sum(math.exp(own[v] @ other / 0.2) for other in [*others[v], *others[w]])
        losses.append(-math.log(positive / (positive + negatives)))
    return np.mean(losses)


def test_ecle_has_the_reference_value():
    ecle = ecle_in_batches({"z": torch.tensor(np.stack([A, B, A + B]))}, score_pair, np.random.default_rng(0))
    np.testing.assert_allclose(ecle, [0.664179, 0.955157, 0.195679, 0.103472], atol=1e-5)
    assert ecle.mean() == pytest.approx(0.479622, abs=1e-5)


def test_a_ragged_last_batch_faces_as_many_negatives():
    z = torch.eye(7).expand(2, 7, 7)  # all negatives are equally far, so only their number counts
    ecle = ecle_in_batches({"z": z}, score_pair, np.random.default_rng(0), batch_size=3, shuffles=2)
    np.testing.assert_allclose(ecle, math.log(1 + 4 * math.exp(-5)), atol=1e-6)


@pytest.mark.parametrize(("views", "images", "bank_size"), [(2, 1, 1), (4, 5, 9)])
def test_ecle_against_a_bank_matches_its_definition(views, images, bank_size):
    rng = np.random.default_rng(0)
    z, bank = unit(rng.normal(size=(views, images, 6))), unit(rng.normal(size=(views, bank_size, 6)))
    expected = [plain_ecle(z[:, row], bank) for row in range(images)]
    z, bank = torch.tensor(z), torch.tensor(bank)
    np.testing.assert_allclose(nt_xent_against_bank(z, bank, 0.2), expected, atol=1e-5)
    np.testing.assert_allclose(ecle_against_bank({"z": z}, {"z": bank}, score_pair), expected, atol=1e-5)


def test_colt_density_has_the_reference_value():
    expected = [0.499330, 0.625654, 0.235874, 0.190087]
    np.testing.assert_allclose(batch_density(unit(A), unit(B), 0.2, largest=2), expected, atol=1e-5)


def test_colt_budgets_favour_sparse_clusters():
    # z-scores of -1, 0 and 1 give shares of 0.665, 0.245 and 0.090; the last cluster takes the remainder.
    assert cluster_budgets(np.array([1.0, 2.0, 3.0]), 100).tolist() == [66, 24, 10]
    assert cluster_budgets(np.array([2.0, 2.0]), 5).tolist() == [2, 3]


def test_the_head_learns_to_ignore_what_differs_between_views():
    rng = np.random.default_rng(0)
    shared = np.broadcast_to(rng.normal(size=(1, 200, 8)), (4, 200, 8))
    views = unit(np.concatenate([shared, 3 * rng.normal(size=(4, 200, 8))], axis=2)).astype(np.float32)
    z = project(load_head(train_head(views[:2], 0.2, 0)), views[2:])
    raw = F.normalize(torch.tensor(views[2:]), dim=2)
    assert nt_xent(*z, 0.2).mean() < nt_xent(*raw, 0.2).mean() - 1
