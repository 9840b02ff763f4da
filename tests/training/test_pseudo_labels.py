"""Guessing labels, and evening out the long tail."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from PIL import Image
from sklearn.linear_model import Ridge

from curate.scoring.neighbours.search import quantise, unit
from curate.settings import Retrain
from curate.training import pseudo_labels
from curate.training.batches import TrainingSet
from curate.training.head_fitting import HeadFitting
from curate.training.loop import Trainer
from curate.training.methods.classifier import adjusted_loss, draw_chances
from curate.training.pseudo_labels import balanced_ridge, first_of_each, one_hot, soft_targets, taught_rows
from curate.training.regimes import prepare
from tests.training.helpers import CPU, RESNET


def test_the_ridge_is_scikit_learns_with_balanced_weights():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [30, 8, 2])
    x = rng.normal(size=(40, 5))
    weights, bias = balanced_ridge(x, one_hot(labels, 3), 40, 2.0)
    reference = Ridge(2.0).fit(x, np.eye(3)[labels], sample_weight=40 / 3 / np.bincount(labels)[labels])
    np.testing.assert_allclose(x @ weights + bias, reference.predict(x), atol=1e-5)


@pytest.mark.parametrize("rng_seed", range(3))
def test_one_label_names_a_rare_class_and_doubtful_images_are_left_out(rng_seed):
    rng = np.random.default_rng(rng_seed)
    truth = np.repeat([0, 1, 2], [200, 30, 40])
    z = quantise(unit(np.eye(16)[truth] + rng.normal(0, 0.15, (270, 16)))).astype(np.float32)
    labels = np.full(270, -1)
    labels[:100] = 0
    labels[200] = 1
    labels[0] = 2  # an answer that the features contradict
    proximity = np.where(truth == 2, 0.05, 0.9)
    proximity[[150, 151]] = 0.5, np.nan
    targets = soft_targets(z, labels, proximity, 2).toarray()
    assert not targets[[150, 151]].any() and targets[0].tolist() == [0, 0, 1]
    others = np.setdiff1d(np.arange(270), [0, 150, 151])
    np.testing.assert_allclose(targets[others].sum(axis=1), 1, atol=1e-5)
    assert (targets[others].argmax(axis=1) == truth[others]).all()


def test_guesses_are_bounded_without_losing_a_label_or_a_rare_class(monkeypatch):
    monkeypatch.setattr(pseudo_labels, "MOST_GUESSED", 100)
    best = np.repeat([0, 0, 1, 2, -1], [300, 1000, 7, 1000, 5])
    rows = taught_rows(one_hot(best, 3), np.arange(len(best)) < 300, np.random.default_rng(0))
    assert np.bincount(best[rows]).tolist() == [393, 7, 100] and rows[:300].tolist() == list(range(300))


@pytest.mark.parametrize("rng_seed", range(5))
def test_sampling_in_blocks_equals_sampling_the_whole(rng_seed):
    rng = np.random.default_rng(rng_seed)
    groups, keys = rng.geometric(0.3, 500), rng.random(500)
    kept = np.concatenate([rows[first_of_each(groups[rows], keys[rows], 47)] for rows in np.split(np.arange(500), 4)])
    assert kept[first_of_each(groups[kept], keys[kept], 47)].tolist() == first_of_each(groups, keys, 47).tolist()


def test_classes_are_drawn_equally_often_and_labels_twice_as_often_as_guesses():
    targets = one_hot(np.repeat([0, 1, 2], [100, 20, 50]), 3)
    chances = draw_chances(sp.csr_array(targets), np.arange(170) < 10)
    np.testing.assert_allclose(chances @ targets, 1 / 3, rtol=1e-5)
    assert chances[0] == pytest.approx(2 * chances[10])


def test_an_image_that_says_nothing_gets_equal_logits_however_lopsided_the_draws():
    targets = torch.eye(2)[[0] * 9 + [1]]
    logits = torch.zeros(2, requires_grad=True)
    adjusted_loss(logits.expand(10, 2), targets, targets.mean(dim=0)).mean().backward()
    assert logits.grad.abs().max() < 1e-6


def mean_of_halves(images):
    """Features that see both colour and which way is up."""
    return torch.cat([half.mean(dim=(2, 3)) for half in images.chunk(2, dim=2)], dim=1).repeat(1, 16)


@pytest.mark.parametrize("has_an_up", [False, True])
def test_images_are_turned_only_where_that_keeps_their_class(has_an_up, monkeypatch):
    labels = np.arange(240) % 2
    grids = np.random.default_rng(0).normal(0, 5, (240, 2, 2, 3)) + np.array([200, 40])[labels, None, None, None]
    if has_an_up:  # the one class is the other upside down
        grids[:, 1] = 240 - grids[:, 1]
    images = [Image.fromarray(grid.astype(np.uint8)).resize((16, 16)) for grid in grids]
    data = TrainingSet(images, np.zeros(240, bool), labels)
    method, plan = prepare(Retrain(method="classifier", precision="float32"), RESNET, data, CPU)
    monkeypatch.setattr(method.encoder, "forward", mean_of_halves)
    HeadFitting(method).begin(Trainer(method, data, plan, CPU))
    assert method.turns[:2].tolist() == [not has_an_up] * 2
