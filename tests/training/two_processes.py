"""Trains a tiny network and saves the outcome: run by `test_distributed.py`, alone and under torchrun."""

import sys

import torch

from curate.settings.training import Retrain
from curate.training import distributed
from curate.training.regimes import train
from tests.training.helpers import CPU, RESNET, training_set


def outcome():
    # Batches of 13 and 12, so that the shares are uneven.
    settings = Retrain(epochs=2, batch_size=13, precision="float32")
    torch.set_default_dtype(torch.float64)  # in float32, rounding flips a ReLU here and there
    try:
        trained = train(settings, RESNET, training_set(25), CPU)
    finally:
        torch.set_default_dtype(torch.float32)
    return {"loss": torch.tensor(trained.history["loss"]), **trained.method.state_dict()}


if __name__ == "__main__":
    with distributed.joined():
        torch.save(outcome(), f"{sys.argv[1]}/{distributed.rank()}.pt")
