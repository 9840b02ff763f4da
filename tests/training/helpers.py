"""Tiny networks and image sets for the training tests."""

from dataclasses import replace

import numpy as np
import timm
import torch
from PIL import Image

from curate.models.encoder import Encoder, save_encoder
from curate.settings.encoder import EncoderSettings
from curate.training.batches import TrainingSet

CPU = torch.device("cpu")
RESNET = EncoderSettings(model="test_resnet", pretrained=False, image_size=16)
A = torch.tensor([[1.0, 0.2, -0.4], [0.6, 0.9, 0.1], [-0.5, 0.7, 0.8], [0.1, -0.8, 0.5]], dtype=torch.float64)
B = torch.tensor([[0.8, 0.5, -0.1], [0.9, 0.3, 0.4], [-0.2, 0.9, 0.3], [-0.6, -0.4, 0.7]], dtype=torch.float64)


def pictures(labels, rng_seed=0):
    """Noisy copies of one blocky pattern for each label."""
    rng = np.random.default_rng(rng_seed)
    patterns = np.random.default_rng(99).integers(0, 256, (max(labels) + 1, 3, 3, 3))
    grids = (patterns[list(labels)] + rng.normal(0, 25, (len(labels), 3, 3, 3))).clip(0, 255).astype(np.uint8)
    return [Image.fromarray(grid).resize((24, 24), Image.Resampling.BILINEAR) for grid in grids]


def training_set(count):
    return TrainingSet.unlabelled(pictures([row % 6 for row in range(count)]))


def with_places(data):
    """A teacher that goes by the pixels."""
    return replace(data, places=np.stack([np.float32(image.resize((3, 3))).ravel() for image in data.images]))


def saved_vit(folder):
    """Settings of a three-block transformer with fixed random weights, which stands in for a pretrained one."""
    torch.manual_seed(0)
    backbone = timm.create_model("test_vit", img_size=16, patch_size=8, depth=3, num_classes=0, global_pool="avg")
    save_encoder(Encoder(backbone, 16), str(folder))
    return EncoderSettings(model=f"local-dir:{folder}", image_size=16)
