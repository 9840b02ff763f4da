"""Seed sets as they really come: with strays, bursts and labels, beside wide pools, under several kinds of features."""

import numpy as np
import pytest

import curate
from curate.scoring.edges import SIDE, edge_histograms
from curate.scoring.neighbours.search import nearest, quantise, unit
from curate.scoring.seed_set import burst_leaders

COUNTS = [70, 50, 40, 30, 20, 3, 3, 2]
TAIL = [5, 6, 7]
RELATED = 12
"""The first kinds share a direction, as the classes of one data set do. Twenty others do not."""
KINDS = np.random.default_rng(0).normal(size=(32, 64))
KINDS[:RELATED] += 1.2 * np.random.default_rng(1).normal(size=64)


def drawn(kinds, random_seed):
    return unit(KINDS[kinds] + 0.8 * np.random.default_rng(random_seed).normal(size=(len(kinds), 64)))


SEED_KIND = np.repeat(range(8), COUNTS)
POOL_KIND = np.repeat(range(32), 50)
SEED = drawn(SEED_KIND, 2)
POOL = drawn(POOL_KIND, 3)


def kinds_picked(seed=SEED, budget=60, **options):
    return POOL_KIND[curate.select(seed, POOL, budget, **options).indices]


def test_strays_are_listed_and_draw_no_picks_while_a_pair_is_served():
    picks = curate.select(np.concatenate([SEED, drawn([20, 21, 22, 23], 4)]), POOL, 60)
    assert picks.strays[-4:].tolist() == list(range(len(SEED), len(SEED) + 4))
    assert len(picks.strays) <= 5 and not np.isin(SEED_KIND[picks.strays[:-4]], TAIL).any()
    counts = np.bincount(POOL_KIND[picks.indices], minlength=32)
    assert counts[8:].sum() == 0
    assert counts[TAIL].min() >= 8


@pytest.mark.parametrize("count", [2, 3])
def test_a_small_kind_unlike_all_the_others_is_no_stray(count):
    assert (kinds_picked(np.concatenate([SEED, drawn([25] * count, 4)])) == 25).sum() >= 5


def test_a_labelled_image_is_no_stray():
    seed = np.concatenate([SEED, drawn([20], 4)])
    assert (kinds_picked(seed, seed_labels=[*SEED_KIND, "odd one"]) == 20).sum() >= 3


@pytest.mark.parametrize("noise, frames", [(0, 30), (0.012, 10)])
def test_bursts_count_once(noise, frames):
    bursts = SEED.repeat(frames, axis=0)
    bursts += np.random.default_rng(0).normal(0, noise, bursts.shape)
    picks = curate.select(bursts, POOL, 60).indices
    assert len(np.intersect1d(picks, curate.select(SEED, POOL, 60).indices)) >= 40


def test_a_slow_pan_is_not_one_burst():
    angles = np.linspace(0, 2, 200)
    pan = quantise(np.column_stack([np.cos(angles), np.sin(angles)]))
    leader = burst_leaders(pan, np.full((200, 5), 0.05), nearest)
    assert (leader[leader] == leader).all()
    assert 5 < len(np.unique(leader)) < 30
    assert (np.einsum("nd,nd->n", pan, pan[leader]) > 0.9).all()


def test_a_crowd_of_copies_in_the_pool_gets_one_pick_at_most():
    pool = np.concatenate([POOL, POOL[POOL_KIND == 5][:1].repeat(3000, axis=0)])
    picks = curate.select(SEED, pool, 60).indices
    assert (picks >= len(POOL)).sum() <= 1
    assert np.isin(POOL_KIND[picks[picks < len(POOL)]], TAIL).mean() > 0.7


@pytest.mark.parametrize("useful_first", [True, False])
def test_the_block_that_tells_the_concepts_apart_counts_most(useful_first):
    """The other block has clusters of its own, such as colours, that are as common in the seed set as in the pool."""
    rng = np.random.default_rng(5)
    colours = rng.normal(size=(10, 64))

    def joined(rows):
        other = colours[rng.integers(10, size=len(rows))] + 0.3 * rng.normal(size=(len(rows), 64))
        return np.hstack([rows, unit(other)] if useful_first else [unit(other), rows])

    seed, pool = joined(SEED), joined(POOL[POOL_KIND < RELATED])
    weighed, plain = (POOL_KIND[curate.select(seed, pool, 45, blocks=each).indices] for each in ([64, 64], None))
    assert np.isin(weighed, TAIL).mean() > max(0.7, np.isin(plain, TAIL).mean() + 0.15)


def test_answers_are_not_picked_again_and_not_mine_turns_a_kind_down():
    labels = SEED_KIND.tolist()
    first = curate.select(SEED, POOL, 30, seed_labels=labels)
    assert [first.classes[number] for number in first.scores["suggested_class"]] == POOL_KIND[first.indices].tolist()
    answers = {row: None if POOL_KIND[row] == 5 else POOL_KIND[row] for row in first.indices}
    second = curate.select(SEED, POOL, 40, seed_labels=labels, answers=answers).indices
    assert answers.keys().isdisjoint(second)
    assert (POOL_KIND[second] == 5).sum() <= 2 < (POOL_KIND[first.indices] == 5).sum()


def test_answers_alone_start_the_classes_and_fill_them():
    answers = dict.fromkeys(np.flatnonzero(POOL_KIND == 6)[:25], "wren")
    picks = curate.select(SEED, POOL, 30, answers=answers)
    assert picks.classes == ["wren"]
    assert (POOL_KIND[picks.indices] == 6).sum() < (kinds_picked(budget=30) == 6).sum() / 2
    assert np.isin(POOL_KIND[picks.indices], [5, 7]).mean() > 0.5


def test_a_kind_that_was_turned_down_is_off_target():
    answers = dict.fromkeys(np.flatnonzero(POOL_KIND == 5)[:20])
    assert (kinds_picked(budget=900, answers=answers) == 5).sum() < 10 < (kinds_picked(budget=900) == 5).sum()


def test_an_answer_may_start_a_class_that_the_seed_set_lacks():
    answers = dict.fromkeys(np.flatnonzero(POOL_KIND == 9)[:3], "new")
    assert (kinds_picked(seed_labels=SEED_KIND.tolist(), answers=answers) == 9).sum() >= 5


@pytest.mark.parametrize(
    "options, message",
    [
        ({"seed_labels": ["a"]}, "each of the 218 seed rows"),
        ({"answers": {len(POOL): "a"}}, "pool rows from 0"),
        ({"answers": {0: ["a"]}}, "text or a number"),
        ({"blocks": [60, 5]}, "add up"),
    ],
)
def test_wrong_labels_and_blocks_are_refused(options, message):
    with pytest.raises(curate.InputError, match=message):
        curate.select(SEED, POOL, 5, **options)


def test_edge_histograms_match_their_definition_and_ignore_polarity():
    grey = np.random.default_rng(0).integers(256, size=(1, SIDE, SIDE)).astype(np.uint8)
    down, across = np.gradient(grey[0].astype(float))
    sums = np.zeros((4, 4, 8))
    for y, x, turn in np.ndindex(SIDE, SIDE, 8):
        angle = np.arctan2(down[y, x], across[y, x]) - np.pi * turn / 8
        sums[y // 8, x // 8, turn] += np.hypot(down[y, x], across[y, x]) * np.cos(angle) ** 6
    lengths = np.linalg.norm(sums, axis=2, keepdims=True)
    expected = np.sqrt(sums / (lengths + 0.2 * lengths.mean())).ravel()
    np.testing.assert_allclose(edge_histograms(np.concatenate([grey, 255 - grey])), [expected] * 2, atol=1e-4)
