import numpy as np
import pytest

from curate.scoring.neighbours import search
from curate.scoring.neighbours.graph import neighbours
from curate.scoring.neighbours.kmeans import build_ivf, kmeans
from curate.scoring.neighbours.search import nearest, quantise, unit
from curate.selection import kcenter
from curate.selection.kcenter import k_center


def rows_with_ties(rng, count, width=3):
    return quantise(unit(rng.integers(1, 5, (count, width)) * rng.choice([-1, 1], (count, width))))


def by_sorting(queries, base, k):
    table = queries.astype(float) @ base.astype(float).T
    rows = np.array([sorted(range(len(base)), key=lambda j: (-row[j], j))[:k] for row in table])
    return np.take_along_axis(table, rows, 1), rows


def clusters(rng, count, centres=60, width=32):
    means = rng.normal(size=(centres, width))
    label = np.arange(count) % centres
    return quantise(unit(means[label] + 0.5 * rng.normal(size=(count, width)))), label


@pytest.mark.parametrize("base_rows", [1, 7, 300, 8192])
@pytest.mark.parametrize("k", [1, 4, 700])
def test_nearest_matches_sorting_and_breaks_ties_by_row(monkeypatch, base_rows, k):
    monkeypatch.setattr(search, "BASE_ROWS", base_rows)
    monkeypatch.setattr(search, "TABLE_SIZE", 8192)
    rng = np.random.default_rng(0)
    queries, base = rows_with_ties(rng, 30), rows_with_ties(rng, 60 if base_rows == 1 else 611)
    for actual, expected in zip(nearest(queries, base, k), by_sorting(queries, base, k), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_nearest_with_nothing_to_ask_or_find():
    x = np.eye(3, dtype=np.float32)
    assert nearest(x[:0], x, 2)[1].shape == (0, 2)
    assert nearest(x, x[:0], 2)[1].shape == (3, 0)


def test_products_of_quantised_rows_are_exact():
    x = quantise(unit(np.random.default_rng(0).normal(size=(50, 2048))))
    np.testing.assert_array_equal(x @ x.T, x.astype(float) @ x.astype(float).T)


def test_the_gpu_route_gives_the_same_answer(monkeypatch):
    """FAISS's CPU search, which has the same contract, stands in for the device."""
    faiss, calls = pytest.importorskip("faiss"), []

    def knn_gpu(resources, queries, base, k, metric):
        calls.append(k)
        return faiss.knn(queries, base, k, metric=metric)

    monkeypatch.setattr(faiss, "knn_gpu", knn_gpu, raising=False)
    monkeypatch.setattr(search, "_gpu", object)
    monkeypatch.setattr(search, "GPU_PAIRS", 1)
    rng = np.random.default_rng(1)
    queries, base = rows_with_ties(rng, 40), rows_with_ties(rng, 200)
    for actual, expected in zip(nearest(queries, base, 5), by_sorting(queries, base, 5), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert calls


def test_an_ivf_index_finds_most_neighbours_whatever_the_block():
    x, _ = clusters(np.random.default_rng(0), 5300)
    queries, base = x[:300], x[300:]
    ivf = build_ivf(base)
    assert 0 < np.diff(ivf.starts).mean() < len(base) / 4
    found, exact = nearest(queries, base, 10, ivf)[1], nearest(queries, base, 10)[1]
    assert (found[:, :, None] == exact[:, None]).any(2).mean() > 0.95
    np.testing.assert_array_equal(nearest(queries[17:20], base, 10, ivf)[1], found[17:20])
    assert not len(build_ivf(base, queries=1000).centres)


def test_an_ivf_index_finds_neighbours_among_many_small_clusters():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(800, 128))
    x = quantise(unit(centres[np.arange(24_000) % 800] + 1.1 * rng.normal(size=(24_000, 128))))
    found, exact = nearest(x[:200], x, 20, build_ivf(x))[1], nearest(x[:200], x, 20)[1]
    assert (found[:, :, None] == exact[:, None]).any(2).mean() > 0.9


def test_a_row_is_not_its_own_neighbour_even_among_duplicates():
    rows = neighbours(np.tile(np.float32([1, 0]), (9, 1)), 3)[1]
    assert rows.shape == (9, 3)
    assert (rows != np.arange(9)[:, None]).all()


def test_kmeans_finds_clusters_and_repeats_itself():
    x = np.repeat(np.eye(4), [50, 20, 5, 2], axis=0)
    x = unit(x + 0.01 * np.random.default_rng(0).normal(size=x.shape))
    centres = kmeans(x, 4, np.random.default_rng(1))
    assert centres.max(0).min() > 0.99
    np.testing.assert_array_equal(centres, kmeans(x, 4, np.random.default_rng(1)))
    assert kmeans(x[:2], 10, np.random.default_rng(1)).shape == (2, 4)


@pytest.mark.parametrize("round_size", [1, 8, 1024])
@pytest.mark.parametrize("chosen_count", [0, 5])
@pytest.mark.parametrize("width", [2, 12])
def test_k_center_makes_a_plain_loops_picks(monkeypatch, round_size, chosen_count, width):
    monkeypatch.setattr(kcenter, "ROUND_SIZE", round_size)
    monkeypatch.setattr(kcenter, "CENTRES_AT_ONCE", 3)
    rng = np.random.default_rng(2)
    candidates, chosen = rows_with_ties(rng, 70, width), rows_with_ties(rng, chosen_count, width)
    there, expected, distances = list(chosen.astype(float)), [], []
    for _ in candidates:
        gap = {i: 1 - max([-1, *(x @ y for y in there)]) for i, x in enumerate(candidates) if i not in expected}
        expected.append(max(gap, key=gap.get))
        distances.append(max(0, gap[expected[-1]]))
        there.append(candidates[expected[-1]].astype(float))
    rows, found = k_center(candidates, chosen, 100)
    assert rows.tolist() == expected
    np.testing.assert_allclose(found, distances, atol=1e-6)
