"""A SimCLR head trained on stored features of the seed set's views, with the encoder frozen."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models.heads import mak_head
from .losses import nt_xent

EPOCHS = 30
LEAST_STEPS = 100
BATCH = 256
LEARNING_RATE = 2e-3


def train_head(views: np.ndarray, temperature: float, rng_seed: int) -> dict[str, np.ndarray]:
    """The weights of MAK's head, from features (V, S, F) of V views of each seed image."""
    features = torch.from_numpy(views).float()
    rng = np.random.default_rng(rng_seed)
    count, images, width = features.shape
    size = min(BATCH, images)
    steps = max(LEAST_STEPS, EPOCHS * math.ceil(images / size))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(rng_seed)
        head = mak_head(width)
    optimizer = torch.optim.AdamW(head.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps)
    for _ in range(steps):
        rows = rng.choice(images, size, replace=False)
        first = rng.integers(count, size=size)
        second = (first + rng.integers(1, count, size=size)) % count
        a, b = head(torch.cat([features[first, rows], features[second, rows]])).chunk(2)
        optimizer.zero_grad()
        nt_xent(a, b, temperature).mean().backward()
        optimizer.step()
        schedule.step()
    return {name: value.numpy() for name, value in head.state_dict().items()}


def load_head(weights: dict[str, np.ndarray]) -> nn.Module:
    """In eval mode and float64, where rounding does not let an image's output depend on its batch."""
    with torch.device("meta"):
        head = mak_head(weights["0.0.weight"].shape[1])
    head.load_state_dict({name: torch.tensor(value) for name, value in weights.items()}, assign=True)
    return head.double().eval()


@torch.no_grad()
def project(head: nn.Module, features: np.ndarray) -> Tensor:
    """Features (..., F) to float32 unit rows (..., 128)."""
    z = head(torch.tensor(features, dtype=torch.float64).flatten(end_dim=-2))
    return F.normalize(z, dim=1).float().unflatten(0, features.shape[:-1])
