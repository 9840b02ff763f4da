"""Results that must not move by accident. A change that means to move one replaces its figure here.

Stage keys are never replaced: a different key would put users' finished runs out of date.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import curate
from curate.data.samples import Ref, Sample
from curate.data.writers.webdataset import write_shard
from curate.scoring.fit import fit
from curate.scoring.landmarks import landmark_graph
from curate.scoring.neighbours.search import unit
from tests.pictures import column

PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text())
STRATEGIES = ["fill", "mak", "colt", "k-center", "nearest", "random"]


def fixed_arrays():
    """A long-tailed seed set of six kinds, a pool of twelve kinds, and a made-up ECLE for the pool."""
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(12, 32))
    seed = kinds[np.repeat(range(6), [40, 25, 12, 6, 3, 2])] + rng.normal(0, 0.7, (88, 32))
    pool = kinds[np.arange(480) % 12] + rng.normal(0, 0.7, (480, 32))
    return unit(seed), unit(pool), rng.random(480)


def fit_figures():
    seed, pool, _ = fixed_arrays()
    fitted = fit(landmark_graph(seed, pool, np.arange(len(pool), dtype=np.uint64), pool_size=len(pool), rng_seed=0))
    names = ["seed_concept", "seed_weight", "claim", "worth", "least_claim"]
    return {name: getattr(fitted, name)[::23].astype(float).round(5).tolist() for name in names}


def array_picks(strategy):
    seed, pool, ecle = fixed_arrays()
    return curate.select(seed, pool, 10, strategy, ecle=ecle).indices.tolist()


def stored_run_figures(cli, folder):
    """The stage keys, picks and scores of the stored run, once it has a larger budget."""
    with tarfile.open(Path(__file__).with_name("stored") / "format-1.tar.gz") as tar:
        tar.extractall(folder, filter="data")
    run = folder / "run"
    assert cli("select", run, "--budget", 7).returncode == 0
    stages = json.loads((run / "run.json").read_text())["stages"]
    keys = {name: stage["key"] for name, stage in stages.items()}
    return {"keys": keys, "picks": column(run, "id"), "worth": [round(value, 5) for value in column(run, "worth")]}


def shard_hash(folder):
    images = [b"GIF89a" + bytes([number]) * 700 for number in range(3)]
    samples = [
        Sample(Ref(f"{n:016x}", "/pool", f"{n}.gif", ""), image, {"txt": b"a"}) for n, image in enumerate(images)
    ]
    write_shard(str(folder / "0.tar"), [(sample.ref.id, sample, {"rank": 0}) for sample in samples])
    return hashlib.sha256((folder / "0.tar").read_bytes()).hexdigest()


def test_the_fit_on_fixed_arrays():
    for name, values in fit_figures().items():
        assert values == pytest.approx(PINNED["fit"][name], rel=0.01, abs=1e-4), name


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_picks_on_fixed_arrays(strategy):
    assert array_picks(strategy) == PINNED["picks"][strategy]


def test_the_keys_picks_and_scores_of_a_stored_run(cli, tmp_path):
    found = stored_run_figures(cli, tmp_path)
    assert found["keys"] == PINNED["run"]["keys"]
    assert found["picks"] == PINNED["run"]["picks"]
    assert found["worth"] == pytest.approx(PINNED["run"]["worth"], abs=1e-4)


def test_the_bytes_of_a_shard(tmp_path):
    assert shard_hash(tmp_path) == PINNED["shard"]
