"""The search for copies across files, and what the stage leaves behind."""

import math
import pickle
from collections import Counter

import numpy as np
import pytest

from curate import storage
from curate.hashing import id_strings, key_of
from curate.runfolder.embeddings import embeddings_files
from curate.scoring.filters import copies
from curate.stages.filter import batches
from curate.stages.filter import step as stage
from curate.stages.filter.output import dropped_ids
from curate.stages.filter.step import filter_pool
from curate.workers import Workers

from .helpers import frame, make_run, photo, verdicts

WIDTH = 96


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def draws(rng, count):
    return unit(rng.normal(size=(count, WIDTH)))


def near(rng, x, cosine):
    """Rows at exactly this cosine to those of x."""
    away = draws(rng, len(x))
    return cosine * x + math.sqrt(1 - cosine**2) * unit(away - x * (away * x).sum(axis=1, keepdims=True))


def named(prefix, x):
    return {f"{prefix}{n}": row for n, row in enumerate(x)}


def mixed_roles(rng):
    """Clusters, with copies of pool, seed and excluded images at cosine 0.98."""
    centres = draws(rng, 6)
    pool, seed, exclude = (near(rng, centres[rng.integers(6, size=n)], 0.85) for n in (600, 80, 80))
    planted = [named(f"of {name}", near(rng, x[:60], 0.98)) for name, x in [("p", pool), ("s", seed), ("x", exclude)]]
    pool = named("p", pool) | planted[0] | planted[1] | planted[2]
    return {"pool": pool, "seed": named("s", seed), "exclude": named("x", exclude)}


class Unruly(Workers):
    """Pickles each task, and runs all of them twice and last first."""

    def map(self, function, items):
        tasks = [pickle.loads(pickle.dumps((function, item))) for item in items]
        return iter([(f(item), f(item))[0] for f, item in reversed(tasks)][::-1])


@pytest.fixture
def small_units(monkeypatch):
    monkeypatch.setattr(stage, "PARTITION_ROWS", 200)
    monkeypatch.setattr(stage, "JOB_ROWS", 64)
    monkeypatch.setattr(batches, "BATCH_ROWS", 150)
    monkeypatch.setattr(batches, "SLICE_ROWS", 33)


@pytest.mark.parametrize("batch_rows", [1, 7, 256])
@pytest.mark.parametrize("among_pool", [True, False])
def test_find_originals_matches_its_definition(monkeypatch, batch_rows, among_pool):
    monkeypatch.setattr(copies, "BATCH_ROWS", batch_rows)
    rng = np.random.default_rng(0)
    x, tiers = unit(rng.normal(size=(150, 3))), rng.choice([0, 1, 3], 150, p=[0.8, 0.1, 0.1])
    images = np.empty(150, [("data", np.float32, (3,))])
    images["data"] = x
    found = copies.find_originals(images, tiers, copies.ByEmbedding(0.95, np.zeros(3)), among_pool=among_pool)
    kept = []
    for row in range(150):
        others = [*np.flatnonzero(tiers), *kept] if tiers[row] == 0 else []
        close = [other for other in others if math.dist(x[row], x[other]) ** 2 / 2 <= 0.05]
        if close:
            assert found[row] in close
            assert tiers[found[row]] == tiers[close].max()
        else:
            assert found[row] == -1
            kept += [row] if among_pool and tiers[row] == 0 else []


def test_planted_copies_are_found_across_partitions(tmp_path, small_units):
    found = verdicts(make_run(tmp_path, 100, **mixed_roles(np.random.default_rng(0))))
    assert len(found) >= 0.97 * 180
    for name, (reason, original) in found.items():
        assert name.removeprefix("of ") == original.removeprefix("of ")
        assert reason == {"p": "copy", "s": "seed copy", "x": "excluded copy"}[name.removeprefix("of ")[0]]


def test_the_order_of_tasks_changes_no_byte(tmp_path, small_units):
    run = make_run(tmp_path, 100, **mixed_roles(np.random.default_rng(1)))
    filter_pool(run, Workers())
    first = storage.read_bytes(run.path("filtered.parquet"))
    assert len(storage.read_table(run.path("filtered.parquet"))) > 100
    filter_pool(run, Unruly())
    assert storage.read_bytes(run.path("filtered.parquet")) == first


class Mortal(Workers):
    """Counts the tasks that it is given, and is killed when they are too many."""

    def __init__(self, life=math.inf):
        self.life = life
        self.tasks = 0

    def map(self, function, items):
        for item in items:
            self.tasks += 1
            if self.tasks > self.life:
                raise KeyboardInterrupt
            yield function(item)


def test_a_stopped_run_repeats_no_task_and_gives_the_same_bytes(tmp_path, small_units, monkeypatch):
    run = make_run(tmp_path, 100, **mixed_roles(np.random.default_rng(1)))
    calls = []
    for name in ("_hash_batch", "_link", "_send_candidates", "_compare"):
        real = getattr(stage, name)
        monkeypatch.setattr(stage, name, lambda *given, real=real: calls.append(real) or real(*given))
    filter_pool(run, unhurt := Mortal())
    first = storage.read_bytes(run.path("filtered.parquet"))
    needed = Counter(calls)
    assert len(needed) == 4
    calls.clear()
    for life in np.linspace(0, unhurt.tasks - 1, 7):
        with pytest.raises(KeyboardInterrupt):
            filter_pool(run, Mortal(life))
    filter_pool(run, Workers())
    assert Counter(calls) == needed
    assert storage.read_bytes(run.path("filtered.parquet")) == first


def test_excluded_images_without_copies_change_nothing(tmp_path, small_units):
    rng = np.random.default_rng(2)
    first = draws(rng, 200)
    roles = {"seed": named("s", draws(rng, 20)), "pool": named("a", first) | named("b", near(rng, first, 0.97))}
    alone = verdicts(make_run(tmp_path / "alone", 100, **roles))
    assert 20 < len(alone) < 180  # every pair is at the limit, where the least influence would show
    exclude = named("x", near(rng, np.repeat(first, 3, axis=0), 0.94))
    assert verdicts(make_run(tmp_path / "with", 100, **roles, exclude=exclude)) == alone


def test_a_chain_drops_only_copies_of_what_is_kept(tmp_path, small_units):
    angles = np.arange(300) * 0.02
    x = np.zeros((300, WIDTH))
    x[:, 0], x[:, 1] = np.cos(angles), np.sin(angles)
    pool = named("step", x) | named("again", x[::10])
    found = verdicts(make_run(tmp_path, 100, seed=named("s", draws(np.random.default_rng(3), 9)), pool=pool))
    assert len(found) > 250
    assert all(original not in found and pool[name] @ pool[original] > 0.969 for name, (_, original) in found.items())


def test_a_crowd_larger_than_a_job_leaves_one(tmp_path, small_units):
    rng = np.random.default_rng(4)
    crowd = np.repeat(draws(rng, 1), 300, axis=0)
    pool = named("exact", crowd) | named("near", near(rng, crowd, 0.995))
    best = min(pool, key=lambda name: key_of("pool", name))
    found = verdicts(make_run(tmp_path, 100, seed=named("s", draws(rng, 9)), pool=pool | named("p", draws(rng, 50))))
    assert found == {name: ("copy", best) for name in pool if name != best}


def test_an_excluded_frame_is_found_in_a_crowd_of_frames(tmp_path, small_units):
    scene = photo(0, (96, 72), contrast=0.6)
    things = {f"object{n}": frame(scene, n, (250, 0.05)) for n in range(100)}
    exclude = {f"test{n}": frame(scene, n, (250, 0.05)) + b"\0" for n in range(5)}  # other bytes, the same picture
    run = make_run(tmp_path, 40, {"filter.duplicates": False}, seed={"s": photo(1)}, pool=things, exclude=exclude)
    assert verdicts(run) == {f"object{n}": ("excluded copy", f"test{n}") for n in range(5)}


@pytest.mark.parametrize("seed_rows", [1, 30])
def test_closely_packed_embeddings_are_not_all_copies(tmp_path, seed_rows):
    rng = np.random.default_rng(5)
    x = near(rng, np.repeat(draws(rng, 1), 130, axis=0), 0.995)
    pool = named("p", x[30:]) | named("of p", near(rng, x[30:35], 0.9999))
    found = verdicts(make_run(tmp_path, 100, seed=named("s", x[:seed_rows]), pool=pool))
    assert sorted(name.removeprefix("of ") for name in found) == [f"p{n}" for n in range(5)]


@pytest.mark.parametrize("store", ["disk", "memory"])
def test_the_files_agree_and_a_new_run_forgets_the_last(tmp_path, store):
    root = tmp_path if store == "disk" else f"memory://{tmp_path.name}"
    pool = {f"{side}{n}": photo(n) for side in "ab" for n in range(10)}
    run = make_run(root, files=tmp_path, seed={"s": photo(0)}, pool=pool)
    counts = filter_pool(run, Workers())
    table = storage.read_table(run.path("filtered.parquet")).to_pydict()
    assert counts == Counter(table["reason"]) == {"copy": 9, "seed copy": 2}
    dropped = [name for file in embeddings_files(run, "pool") for name in id_strings(dropped_ids(run, file))]
    assert dropped == table["id"]
    originals = zip(table["copy_of_source"], table["copy_of_member"], strict=True)
    assert table["copy_of"] == [key_of(source[1:], member) for source, member in originals]
    files, scratch = storage.filesystem(run.path("work", "filtering"))
    assert files.find(scratch) == []

    run = make_run(root, files=tmp_path, settings={"filter.duplicates": False}, seed={"s": photo(0)}, pool=pool)
    assert filter_pool(run, Workers()) == {}
    assert storage.read_table(run.path("filtered.parquet")).to_pydict() == {column: [] for column in table}
    assert not any(len(dropped_ids(run, file)) for file in embeddings_files(run, "pool"))


def test_a_run_that_dies_leaves_no_table(tmp_path, monkeypatch):
    run = make_run(tmp_path, seed={"s": photo(0)}, pool={"a": photo(1), "b": photo(1)})
    before = verdicts(run)
    with monkeypatch.context() as patch:
        patch.setattr(stage, "plan_jobs", None)
        with pytest.raises(TypeError):
            filter_pool(run, Workers())
    assert not storage.exists(run.path("filtered.parquet"))
    assert verdicts(run) == before
    assert storage.list_names(run.path("work", "filtering")) == []


def test_a_pool_of_nothing_but_junk(tmp_path):
    run = make_run(tmp_path, seed={"s": photo(0)}, pool={"a": photo(1, contrast=0)})
    assert verdicts(run) == {"a": ("junk: flat", None)}
