import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import curate
from curate.scoring.neighbours.kmeans import kmeans
from curate.scoring.neighbours.search import quantise, unit
from curate.selection import api, strategies
from curate.selection.pool import survivors, take, top_of
from curate.selection.strategies import k_center
from curate.selection.strategies.colt import colt


def world(rng_seed=0, seed_counts=(60, 30, 4), pool_count=80, kinds=6, width=24):
    """Seed rows, pool rows and the pool's kinds. Kinds beyond `seed_counts` are off target."""
    rng = np.random.default_rng(rng_seed)
    centres = rng.normal(size=(kinds, width))

    def draw(labels):
        return unit(centres[labels] + 0.45 * rng.normal(size=(len(labels), width)))

    labels = rng.permutation(np.repeat(np.arange(kinds), pool_count))
    return draw(np.repeat(np.arange(len(seed_counts)), seed_counts)), draw(labels), labels


def plain_k_center(pool, chosen, budget):
    chosen, picks = list(chosen.astype(float)), []
    for _ in range(budget):
        distances = [-1 if row in picks else 1 - max(np.array(chosen) @ x) for row, x in enumerate(pool)]
        picks.append(int(np.argmax(distances)))
        chosen.append(pool[picks[-1]])
    return picks


@pytest.mark.parametrize("name", [name for name in strategies.STRATEGIES if name != "fill"])
def test_a_strategy_says_why_it_picks_and_why_it_passes_over(name):
    """Without its own reasons, the report would explain its picks by the scores that only `fill` goes by."""
    strategy = strategies.STRATEGIES[name]
    assert strategy.why_picked
    assert strategy.why_passed_over
    assert strategy.why_picked != strategy.why_passed_over


def test_mak_follows_its_steps():
    seed, pool, _ = world()
    ecle = np.random.default_rng(1).normal(size=len(pool))
    distance = 1 - (pool @ kmeans(seed, 10, np.random.default_rng(0)).T).max(axis=1)
    score = 0.5 * (ecle - ecle.mean()) / ecle.std() - 0.5 * (distance - distance.mean()) / distance.std()
    shortlist = np.argsort(-score)[:30]
    expected = shortlist[plain_k_center(pool[shortlist], seed, 20)]
    assert curate.select(seed, pool, 20, "mak", ecle=ecle).indices.tolist() == expected.tolist()


@pytest.mark.parametrize("held", [25, 100_000])
def test_k_center_is_a_plain_loop_however_few_candidates_it_holds(held, monkeypatch):
    monkeypatch.setattr(k_center, "K_CENTER_CANDIDATES", held)
    seed, pool, _ = world()
    expected = plain_k_center(quantise(unit(pool)), quantise(unit(seed)), 20)
    assert curate.select(seed, pool, 20, "k-center").indices.tolist() == expected


def test_nearest_ranks_by_cosine_to_the_seed_set():
    seed, pool, _ = world()
    expected = np.argsort(-(quantise(unit(pool)) @ quantise(unit(seed)).T).max(axis=1), kind="stable")[:15]
    assert curate.select(seed, pool, 15, "nearest").indices.tolist() == expected.tolist()


def test_random_is_seeded_and_nested():
    seed, pool, _ = world()
    first, longer, other = (curate.select(seed, pool, n, "random", random_seed=k) for n, k in [(9, 0), (30, 0), (9, 1)])
    assert first.indices.tolist() == longer.indices[:9].tolist() != other.indices.tolist()


@pytest.mark.parametrize("strategy", [name for name, each in strategies.STRATEGIES.items() if not each.uses_fit])
def test_a_strategy_without_the_fit_pays_for_it_only_when_scores_are_read(strategy, monkeypatch):
    seed, pool, _ = world()
    pick = partial(curate.select, seed, pool, 20, strategy, ecle=np.arange(len(pool)), answers={3: "a", 4: None})
    with monkeypatch.context() as patched:
        patched.setattr(api, "fit", None)
        late, too_late = pick(), pick()
    monkeypatch.setitem(strategies.STRATEGIES, strategy, replace(strategies.STRATEGIES[strategy], uses_fit=True))
    np.testing.assert_equal(vars(pickle.loads(pickle.dumps(late))), vars(pick()))
    pool += 1
    with pytest.raises(curate.InputError, match="pool has changed"):
        assert too_late.scores


def test_fill_favours_the_rare_kind_and_stays_on_target():
    seed, pool, kinds = world()
    picked = kinds[curate.select(seed, pool, 30).indices]
    assert (picked == 2).mean() > 0.5
    assert (picked > 2).mean() < 0.1


def test_colt_takes_the_images_nearest_each_centre_by_its_share():
    seed, pool, _ = world(seed_counts=(1, 1, 1))
    whole = api.ArrayPool(pool, (pool.shape[1],), {"id": np.arange(len(pool), dtype=np.uint64)}, None, fit=None)
    picks = colt(whole, seed, np.array([3.0, 1.0, 2.0]), unit, 50, np.random.default_rng(0)).picks["id"]
    for centre, count in zip(seed, (4, 33, 12), strict=True):  # one more goes to whichever cluster is last
        ranked = np.isin(np.argsort(-pool @ centre)[:80], picks)
        assert ranked[:count].all()
        assert not ranked[count + 1 :].any()


@pytest.mark.parametrize("strategy", strategies.STRATEGIES)
def test_blocks_and_the_length_of_rows_change_nothing(strategy, monkeypatch):
    seed, pool, _ = world()
    ecle = np.random.default_rng(1).normal(size=len(pool))
    whole = curate.select(seed, pool, 20, strategy, ecle=ecle).indices
    monkeypatch.setattr(api, "BLOCK_ROWS", 67)
    assert curate.select(4 * seed, 0.5 * pool, 20, strategy, ecle=ecle).indices.tolist() == whole.tolist()


@pytest.mark.parametrize("strategy", strategies.STRATEGIES)
def test_one_seed_row_and_a_pool_smaller_than_the_budget(strategy):
    seed, pool, _ = world()
    result = curate.select(seed[:1], pool[:5], 9, strategy, ecle=np.arange(5), stop_early=False)
    assert sorted(result.indices) == [0, 1, 2, 3, 4]
    assert result.stop_reason


@pytest.mark.parametrize("with_ecle", [False, True])
def test_fill_says_whether_the_related_images_or_the_pool_ran_out(with_ecle):
    seed, pool, _ = world()
    ecle = np.arange(len(pool)) if with_ecle else None
    related = curate.select(seed, pool, 1000, ecle=ecle)
    assert len(related.indices) < len(pool) and "looks related" in related.stop_reason
    assert curate.select(seed, pool, len(related.indices), ecle=ecle).stop_reason is None
    assert "pool has no more" in curate.select(seed, pool, 1000, ecle=ecle, stop_early=False).stop_reason


def test_survivors_of_many_blocks_are_the_top_of_the_whole():
    rng = np.random.default_rng(0)
    columns = {"id": rng.permutation(200_000).astype(np.uint64), "value": rng.integers(1000, size=200_000)}
    blocks = (take(columns, slice(start, start + 30_000)) for start in range(0, 200_000, 30_000))
    expected = sorted(zip(-columns["value"], columns["id"], strict=True))[:500]
    assert survivors(blocks, lambda c: top_of("value", 500, c))["id"].tolist() == sorted(i for _, i in expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"budget": 0}, "at least 1"),
        ({"budget": 2.5}, "whole number"),
        ({"strategy": "fil"}, "Did you mean 'fill'"),
        ({"strategy": "mak"}, "needs images"),
        ({"pool": np.ones((4, 5))}, "3 wide and the pool's 5"),
        ({"pool": np.ones(3)}, "shape"),
        ({"seed": np.ones((0, 3))}, "shape"),
        ({"pool": [[1, 2, 3], [1, np.nan, 0]]}, "Row 1 of the pool"),
        ({"ecle": [1.0]}, "one finite value"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(curate.InputError, match=message):
        curate.select(**{"seed": np.eye(3), "pool": np.eye(3) + 0.1, "budget": 2} | change)
