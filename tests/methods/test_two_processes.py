"""The methods with state or backward passes of their own, in two processes. Each of them runs this file."""

import sys

import pytest
import torch

from curate.training import distributed
from tests.methods.helpers import same, trainer
from tests.training.test_distributed import in_two_processes


def outcome(name):
    training = trainer(name, 7, batch_size=7)  # uneven shares
    losses = training.run()["loss"]
    return losses, {key: value for key, value in training.method.state_dict().items() if "running_" not in key}


def test_both_processes_keep_the_same_state(tmp_path):
    names = ["looc", "spcl", "ibot", "clae", "loco", "triplet", "distil", "colt", "classifier"]
    in_two_processes("-m", "tests.methods.test_two_processes", str(tmp_path), *names)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    same(first, second)
    for name in names[1:]:  # in MoCo's family each process has batch statistics of its own
        assert first[name][0][0] == pytest.approx(outcome(name)[0][0], rel=1e-3), name


if __name__ == "__main__":
    with distributed.joined():
        torch.save({name: outcome(name) for name in sys.argv[2:]}, f"{sys.argv[1]}/{distributed.rank()}.pt")
