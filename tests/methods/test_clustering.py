from itertools import islice

import numpy as np
import pytest

from curate.scoring.neighbours.search import unit
from curate.training.methods.parts import clustering
from curate.training.methods.spcl import cluster_batches


def slow_jaccard(x, k):
    """The k-reciprocal distance, from its definition."""
    ranked = np.argsort(-x @ x.T, axis=1)

    def reciprocal(i, count):
        return {j for j in ranked[i, :count] if i in ranked[j, :count]}

    weights = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        near = reciprocal(i, k)
        halves = [reciprocal(j, round(k / 2) + 1) for j in near]
        for j in near.union(*(half for half in halves if 3 * len(half & near) > 2 * len(half))):
            weights[i, j] = np.exp(-np.sum((x[i] - x[j]) ** 2))
    weights = (weights / weights.sum(1, keepdims=True))[ranked[:, : max(1, k // 5)]].mean(1)
    return np.array([[1 - np.minimum(u, v).sum() / np.maximum(u, v).sum() for v in weights] for u in weights])


@pytest.mark.parametrize("k", [2, 10, 30])
def test_jaccard_distances_match_their_definition(k):
    x = unit(np.random.default_rng(0).normal(size=(60, 4)))
    graph, expected = clustering.jaccard_distances(x, k, 0.8).tocoo(), slow_jaccard(x.astype(float), k)
    actual = np.ones((60, 60))
    actual[graph.row, graph.col] = graph.data
    np.testing.assert_allclose(actual, np.where(expected <= 0.8, expected, 1), atol=1e-5)


def test_separate_blobs_become_clusters():
    rng, kinds = np.random.default_rng(0), np.arange(80) % 4
    groups, _ = clustering.self_paced_groups(unit(np.eye(16)[kinds] + rng.normal(0, 0.05, (80, 16))), 20, 0.6, -1)
    assert groups.tolist() == kinds.tolist()


def test_copies_of_one_image_do_no_harm():
    groups, _ = clustering.self_paced_groups(unit(np.ones((40, 3))), 5, 0.6, -1)
    assert len(groups) == 40 and np.bincount(groups).all()


def test_loose_members_and_merging_clusters_become_outliers():
    usual = np.array([0, 0, 0, 0, 1, 1, 2, 2, -1])
    tight = np.array([0, 0, 0, -1, 1, 1, 2, 2, -1])
    loose = np.array([0, 0, 0, 0, 1, 1, 1, 1, -1])
    groups, _ = clustering.stable_groups(usual, tight, loose, 0.9)
    assert clustering.without_outliers(groups).tolist() == [0, 0, 0] + [-1] * 6
    assert clustering.stable_groups(usual, tight, loose, -1)[1] == 0.5
    assert clustering.stable_groups(*np.full((3, 9), -1), -1)[1] == -1


def test_batches_hold_distinct_images_and_four_of_a_cluster():
    groups = np.array([0] * 50 + list(range(1, 21)))
    batches = list(islice(cluster_batches(groups, 12, np.random.default_rng(0)), 2))
    assert all(len(set(rows)) == 12 for rows in batches)
    assert np.bincount(groups[np.concatenate(batches)]).tolist() == [4] + [1] * 20
