"""The shared test input, and tiny trainings of any method."""

import numpy as np
import torch
import torch.nn.functional as F

from curate.settings.encoder import EncoderSettings
from curate.settings.training import Retrain
from curate.training import catalogue
from curate.training.batches import Batches, TrainingSet
from curate.training.loop import Trainer
from curate.training.regimes import prepare, teach
from curate.training.teacher import Teacher
from tests.training.helpers import CPU, RESNET, pictures, with_places

QUEUE = F.normalize(torch.tensor([[1.0, 0, 0], [0, 1, 1], [-1, 1, 0], [1, -1, 2]], dtype=torch.float64))
LABELS = torch.tensor([0, 0, 1, 1])
VIT = EncoderSettings(model="test_vit", pretrained=False, image_size=32)
METHODS = {name: entry for name, entry in catalogue.METHODS.items() if entry.samples == "images"}
LABEL_FREE = [name for name, entry in METHODS.items() if entry.scores]


def network_for(name):
    return VIT if "a vision transformer" in METHODS[name].needs else RESNET


def data_for(name, count):
    """Three kinds. If the method uses labels, all but the last third of the images have one."""
    kinds, picked = np.arange(count) % 3, np.arange(count) >= count - count // 3
    labels = np.where(picked | (not METHODS[name].uses_labels), -1, kinds)
    data = TrainingSet(pictures(kinds.tolist()), picked, labels)
    return with_places(data) if METHODS[name].has_teacher else data


def trainer(name, count=16, *, network=None, checkpoint=None, **settings):
    settings = Retrain(**{"method": name, "epochs": 2, "batch_size": 8, "precision": "float32"} | settings)
    data = data_for(name, count)
    data = data.labelled() if name == "simclr-v2-finetune" else data
    method, plan = prepare(settings, network or network_for(name), data, CPU)
    if name == "simclr-v2-distil":  # its teacher has not been fine-tuned, and would have nothing to say
        method.teacher[1][1].weight.copy_(torch.eye(3, method.encoder.width))
    if name == "distil":
        teach(method, Teacher.of(Retrain(precision="float32"), VIT, CPU), data, 0, guarded=False)
    return Trainer(method, data, plan, CPU, checkpoint=checkpoint)


def batch_of(training, count=6):
    return next(Batches(training.data, training.method.views, CPU, 0, 0).of([np.arange(count)], 0))


def state_of(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def close(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected).to(actual), rtol=0, atol=1e-5)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
