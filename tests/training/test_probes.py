import numpy as np
import pytest
from scipy import stats

from curate.training.accuracy import accuracies, class_groups, paired_difference
from curate.training.probes import Features, linear_probe, nearest_neighbour_vote, probe_hits


def blobs(rng, labels, noise):
    return Features(np.eye(8)[labels] + rng.normal(0, noise, (len(labels), 8)), np.array(labels))


@pytest.mark.parametrize(("k", "chunk_rows"), [(1, 1), (5, 7), (100, 100)])
def test_the_vote_matches_its_definition(k, chunk_rows):
    rng = np.random.default_rng(0)
    train, queries = blobs(rng, [0, 1, 3] * 9, 1.0), rng.normal(size=(23, 8))
    expected = []
    for query in queries:
        cosines = [query @ x / np.linalg.norm(query) / np.linalg.norm(x) for x in train.x]
        nearest = sorted(zip(cosines, train.labels, strict=True))[-k:]
        expected.append(max(range(4), key=lambda c: sum(np.exp(s / 0.07) for s, label in nearest if label == c)))
    assert nearest_neighbour_vote(train, queries, k, chunk_rows).tolist() == expected


def test_probes_find_what_is_there_and_nothing_else():
    rng, labels = np.random.default_rng(1), [0, 1, 2, 3] * 30
    for noise, expected in ((0.1, 1.0), (100, 0.25)):
        found = probe_hits(blobs(rng, labels, noise), blobs(rng, labels, noise), shots=3, neighbours=20)
        assert [hits.mean() for hits in found.values()] == pytest.approx([expected] * 3, abs=0.1)


def test_the_linear_probe_sees_a_rare_class_in_a_narrow_cone():
    rng = np.random.default_rng(2)
    train, test = blobs(rng, [0] * 200 + [1], 0.1), blobs(rng, [0, 1] * 10, 0.1)
    assert linear_probe(Features(train.x + 100, train.labels), test.x + 100).tolist() == test.labels.tolist()


def test_groups_use_fixed_bounds_or_else_thirds():
    assert class_groups(np.array([101, 100, 20, 19, 0]))[0].tolist() == [0, 1, 1, 2, 2]
    groups, rule = class_groups(np.array([2, 50, 9, 30, 8, 1]))
    assert groups.tolist() == [2, 0, 1, 0, 1, 2] and "thirds" in rule
    assert len(set(class_groups(np.full(6, 10))[0])) == 1


def test_accuracy_is_the_mean_over_classes():
    figures = accuracies(np.array([1, 1, 1, 0, 0, 1]), np.array([0, 0, 0, 0, 1, 2]), np.array([0, 2, 2]))
    assert figures == {"all": 58.33, "many": 75, "medium": None, "few": 50, "std": 12.5}


def test_the_interval_of_one_run_is_the_paired_t_interval():
    first, second = np.random.default_rng(3).integers(0, 2, (2, 1, 60)).astype(float)
    found = paired_difference(first, second, np.arange(60) % 3)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(100 * first[0], 100 * second[0]).confidence_interval()
    )


@pytest.mark.parametrize(("seed_luck", "image_luck"), [(0.05, 0), (0, 0.2), (0.02, 0.1)])
def test_equal_arms_are_seldom_told_apart(seed_luck, image_luck):
    rng, labels = np.random.default_rng(4), np.arange(200) % 10

    def hits(level):
        return (level + rng.normal(0, seed_luck, (3, 1)) + rng.normal(0, image_luck, 200)).clip(0, 1)

    verdicts = [paired_difference(hits(0.5), hits(0.5), labels).verdict for _ in range(300)]
    assert verdicts.count("no measurable gain") >= 0.92 * 300
    assert paired_difference(hits(0.8), hits(0.4), labels).verdict == "better"
    assert paired_difference(hits(0.4), hits(0.8), labels).verdict == "worse"
