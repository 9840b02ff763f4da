from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse as sp
from safetensors.numpy import load, save

from curate.scoring import concepts
from curate.scoring import sample as surveying
from curate.scoring.fit import fit
from curate.scoring.fitted import Cover, Fitted, place, score
from curate.scoring.landmarks import landmark_graph
from curate.scoring.neighbours import kmeans
from curate.scoring.neighbours.search import EXACT, quantise, unit
from curate.scoring.sample import merge, survey
from curate.selection import fill as filling
from curate.selection import greedy as loop
from curate.selection.fill import fill, shortlist
from curate.selection.greedy import Candidates, greedy

SEED_COUNTS = [80, 60, 40, 30, 4, 3, 3, 2]
TAIL, OFF_TARGET = range(4, 8), range(8, 16)


@dataclass
class World:
    """Sixteen classes of 60 pool images. Half of them are in the seed set, and half of those are rare there."""

    seed: np.ndarray
    seed_label: np.ndarray
    pool: np.ndarray
    label: np.ndarray
    ids: np.ndarray
    fitted: Fitted

    def pick(self, budget, fitted=None, **options):
        return filled(fitted or self.fitted, self.pool, self.ids, budget, **options)

    def share(self, picks, classes):
        return np.isin(self.label[picks.rows], classes).mean()


def filled(fitted, pool, ids, budget, **options):
    return fill(fitted, place(fitted, pool), ids, budget, **options)


def fitted_on(seed, pool, ids=None, blocks=1, avoid=None, **options):
    ids = np.arange(len(pool), dtype=np.uint64) if ids is None else ids
    cuts = np.array_split(np.arange(len(pool)), blocks)
    ivf = kmeans.build_ivf(quantise(seed), len(pool))
    sample = np.isin(ids, merge(survey(quantise(seed), ivf, pool[rows], ids[rows], 0) for rows in cuts).ids)
    return fit(landmark_graph(seed, pool[sample], ids[sample], pool_size=len(pool), rng_seed=0, **options), avoid=avoid)


@pytest.fixture(scope="module")
def world():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(16, 48)) + rng.normal(size=48)
    seed_label, label = np.repeat(np.arange(8), SEED_COUNTS), np.repeat(np.arange(16), 60)
    seed, pool = (unit(means[y] + 0.8 * rng.normal(size=(len(y), 48))) for y in (seed_label, label))
    ids = rng.integers(0, 2**64, len(pool), np.uint64)
    return World(seed, seed_label, pool, label, ids, fitted_on(seed, pool, ids))


def test_picks_are_on_target_and_spread_over_every_rare_class(world):
    picks = world.pick(60)
    assert picks.stop_reason is None
    assert world.share(picks, OFF_TARGET) == 0
    assert world.share(picks, TAIL) > 0.7
    assert all(world.share(picks, [rare]) > 0.1 for rare in TAIL)
    assert (np.diff(picks.gain) <= 0).all()


def test_each_aim_does_its_part(world):
    assert world.share(world.pick(60, tailness=0), TAIL) < world.share(world.pick(60), TAIL) - 0.2
    assert world.share(world.pick(600, proximity=0), OFF_TARGET) > world.share(world.pick(600), OFF_TARGET) + 0.1
    assert world.pick(60, diversity=0).diversity.mean() < world.pick(60).diversity.mean()


def test_scores_mean_what_their_names_say(world):
    scores = score(world.fitted, world.pool)
    head, tail, off = world.label < 4, np.isin(world.label, TAIL), world.label >= 8
    assert scores["on_target"][~off].mean() > 0.9
    assert scores["on_target"][off].mean() < 0.1
    assert np.median(scores["proximity"][off]) < 0.1 < 0.5 < np.median(scores["proximity"][tail]) < 1
    assert np.quantile(scores["rarity"][head], 0.9) < np.quantile(scores["rarity"][tail], 0.1)
    np.testing.assert_allclose(scores["seed_similarity"], (world.pool @ world.seed.T).max(1), atol=1e-3)
    assert (world.seed_label[scores["claimed_by"]] == world.label)[~off].mean() > 0.98
    for label in range(len(SEED_COUNTS)):
        (concept,) = set(world.fitted.seed_concept[world.seed_label == label])
        assert (scores["concept"][world.label == label] == concept).mean() > 0.9


@pytest.mark.parametrize("huge", [False, True])
def test_blocks_and_their_order_change_nothing(world, monkeypatch, huge):
    if huge:  # the routes of a huge pool: a partial sample, and approximate search
        monkeypatch.setattr(surveying, "UNIFORM", 300)
        monkeypatch.setattr(surveying, "PER_SEED", (6, 6))
        monkeypatch.setattr(kmeans, "EXACT_BASE", 100)
        monkeypatch.setattr(kmeans, "EXACT_PAIRS", 0)
    order = np.random.default_rng(1).permutation(len(world.pool))
    pool, ids = world.pool[order], world.ids[order]
    whole, cut = fitted_on(world.seed, world.pool, world.ids), fitted_on(world.seed, pool, ids, blocks=7)
    assert (len(cut.landmarks) < len(pool)) == huge
    cut = Fitted.from_arrays(load(save({name: np.array(each, order="C") for name, each in cut.arrays().items()})))
    blocks = [score(cut, pool[rows]) for rows in np.split(np.arange(len(pool)), [0, 1, 18, 500])]
    for name, column in score(whole, world.pool).items():
        np.testing.assert_array_equal(np.concatenate([block[name] for block in blocks]), column[order])
    picks = world.pick(50, whole)
    np.testing.assert_array_equal(order[filled(cut, pool, ids, 50).rows], picks.rows)
    assert world.share(picks, TAIL) > 0.6


@pytest.mark.parametrize("size", [1, 40, 700, 5000])
def test_shortlists_merge(world, size):
    scores = score(world.fitted, world.pool) | {"id": world.ids}

    def best(rows):
        return rows[shortlist(world.fitted, size)({name: v[rows] for name, v in scores.items()})]

    everyone = np.arange(len(world.pool))
    assert len(best(everyone)) == min(size, len(everyone))
    for rows in (everyone, np.random.default_rng(0).permutation(everyone)):
        survivors = np.concatenate([best(block) for block in np.array_split(rows, 5)])
        np.testing.assert_array_equal(best(survivors), best(everyone))
    if size == 40:
        assert set(TAIL) <= set(world.label[best(everyone)])


@pytest.mark.parametrize("round_size", [1, 6, 512])
def test_greedy_makes_a_plain_loops_picks(monkeypatch, round_size):
    monkeypatch.setattr(loop, "ROUND_SIZE", round_size)
    rng = np.random.default_rng(3)
    z, landmark = quantise(unit(rng.normal(size=(40, 5)))), rng.integers(15, size=40)
    worth, closest = rng.random(40) * (np.arange(40) > 3), rng.uniform(-0.5, 0.5, 40)
    covers = [
        (rng.dirichlet([0.3] * k, 15), rng.random(k), 0.5 + rng.random(k), power) for k, power in [(9, 2.5), (3, 1)]
    ]
    expected = []

    def gain(i):
        value = worth[i] * (1 - max([closest[i], *(float(z[i] @ z[j]) for j in expected)])) ** 0.8
        for shares, weight, start, power in covers:
            amount = start + sum(shares[landmark[j]] for j in expected)
            value *= sum(shares[landmark[i]] * weight / amount**power)
        return value

    while len(expected) < 40:
        expected.append(max((i for i in range(40) if i not in expected), key=gain))
    sparse = tuple(Cover(sp.csr_array(shares), *rest) for shares, *rest in covers)
    candidates = Candidates(z, worth, closest, landmark, sparse, diversity=0.8)
    assert [row for _, row, _ in greedy(candidates)] == expected


def test_picks_are_nested_and_rounds_continue_them(world):
    rows = world.pick(90).rows
    np.testing.assert_array_equal(world.pick(30).rows, rows[:30])
    rest = np.setdiff1d(np.arange(len(world.pool)), rows[:30])
    later = filled(world.fitted, world.pool[rest], world.ids[rest], 60, owned=world.pool[rows[:30]])
    np.testing.assert_array_equal(rest[later.rows], rows[30:])


def test_partitions_give_nearly_the_same_picks(world, monkeypatch):
    job_sizes = []

    def each(function, jobs):
        for candidates, count in jobs:
            job_sizes.append(len(candidates.z))
            yield function((candidates, count))

    whole = world.pick(100)
    monkeypatch.setattr(filling, "PARTITION_SIZE", 100)
    partitioned = world.pick(100, each=each)
    assert len(job_sizes) > 1 and max(job_sizes) < 200
    assert len(np.intersect1d(whole.rows, partitioned.rows)) >= 90
    assert (np.diff(partitioned.gain) <= 0).all()


def test_ecle_favours_hard_images_and_may_be_missing(world):
    ecle = np.random.default_rng(0).normal(size=len(world.pool))
    plain = world.pick(60).rows
    assert ecle[world.pick(60, ecle=ecle).rows].mean() > ecle[plain].mean()
    for nothing in (np.nan, 2.0):
        np.testing.assert_array_equal(world.pick(60, ecle=np.full(len(ecle), nothing)).rows, plain)


def test_it_stops_when_nothing_related_is_left(world):
    picks = world.pick(900)
    assert 430 < len(picks.rows) < 530
    assert "related" in picks.stop_reason
    regardless = world.pick(900, stop_early=False)
    assert len(set(regardless.rows)) == 900
    np.testing.assert_array_equal(regardless.rows[: len(picks.rows)], picks.rows)


def test_an_unrelated_pool_gives_almost_nothing_but_one_with_rare_classes_only_does(world):
    def picked(wanted):
        rows = np.flatnonzero(wanted)
        pool, ids = world.pool[rows], world.ids[rows]
        return world.label[rows[filled(fitted_on(world.seed, pool, ids), pool, ids, 60).rows]]

    assert len(picked(world.label >= 8)) <= 3
    assert np.isin(picked(world.label >= 4), TAIL).sum() >= 55


@pytest.mark.parametrize("most_linked", [40, 2500])
def test_concepts_follow_the_classes_however_small(world, monkeypatch, most_linked):
    monkeypatch.setattr(concepts, "MOST_LINKED", most_linked)
    concept = fitted_on(world.seed, world.pool, world.ids).seed_concept
    assert sorted(np.bincount(concept), reverse=True) == SEED_COUNTS


@pytest.mark.parametrize("labelled_each", [2, 100])
def test_labels_become_the_concepts(world, labelled_each):
    labels = np.where(surveying.place_in_group(world.seed_label) < labelled_each, world.seed_label, -1)
    fitted = fitted_on(world.seed, world.pool, world.ids, seed_labels=labels)
    assert (fitted.seed_concept == world.seed_label).mean() > 0.98
    assert world.share(world.pick(60, fitted), TAIL) > 0.8


def test_images_near_avoided_ones_are_held_back(world):
    fitted = fitted_on(world.seed, world.pool, world.ids, avoid=world.pool[world.label == 5][:5])
    picks = world.pick(60, fitted)
    assert world.share(picks, [5]) < world.share(world.pick(60), [5]) / 4
    assert world.share(picks, [4, 6, 7]) > 0.6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seeds, images, width", [(1, 0, 4), (1, 1, 1), (1, 5, 2), (2, 5, 384), (30, 1, 2), (3, 90, 2)])
@pytest.mark.parametrize("identical", [False, True])
def test_degenerate_sizes(seeds, images, width, identical):
    x = unit(
        np.ones((seeds + images, width)) if identical else np.random.default_rng(0).normal(size=(seeds + images, width))
    )
    seed, pool, ids = x[:seeds], x[seeds:], np.arange(images, dtype=np.uint64)
    fitted = fitted_on(seed, pool, blocks=3)
    assert all(np.isfinite(column).all() and column.shape == (images,) for column in score(fitted, pool).values())
    picks = filled(fitted, pool, ids, 10, stop_early=False)
    assert len(set(picks.rows)) == min(10, images)
    assert np.isfinite(picks.gain).all()


@pytest.mark.parametrize("seeds", [1, 2, 5])
def test_a_tiny_seed_set_finds_its_class(world, seeds):
    picks = world.pick(15, fitted_on(world.seed[:seeds], world.pool, world.ids))
    assert len(picks.rows) == 15
    assert world.share(picks, [0]) == 1


def test_a_landmark_lends_no_claim_beyond_its_own_neighbourhood(world):
    """One stray landmark with a wide neighbourhood must not vouch for the claims of distant ones."""
    fitted = world.fitted
    z = fitted.space.project(world.pool[:1])
    order = np.argsort(-(fitted.landmarks @ z[0]))
    moved = fitted.landmarks.copy()
    moved[order[0]] = -z[0]  # the image itself is no longer a landmark
    claim, radius = np.ones_like(fitted.claim), np.full_like(fitted.radius, 1e-3)
    claim[order[1]], radius[order[1]] = 0, 2
    strayed = replace(fitted, landmarks=moved, claim=claim, proximity=claim, worth=claim, radius=radius)
    assert score(strayed, world.pool[:1])["proximity"][0] < 0.01


def test_the_even_sample_grows_with_a_large_seed_set(monkeypatch):
    monkeypatch.setattr(surveying, "UNIFORM", 10)
    x = unit(np.random.default_rng(0).normal(size=(300, 8)))
    for seeds, expected in [(4, 10), (40, 80)]:
        found = survey(quantise(x[:seeds]), EXACT, x[100:], np.arange(200, dtype=np.uint64), 0)
        assert (found.group < 0).sum() == expected
