"""What is particular to one method, or to a shared part."""

import random

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from curate.models.encoder import Encoder
from curate.settings.training import Retrain
from curate.training import regimes
from curate.training.crops import JITTER, TURN
from curate.training.losses import nt_xent
from curate.training.methods.parts.momentum import momentum_for
from curate.training.methods.parts.norms import in_groups
from curate.training.methods.parts.queue import KeyQueue
from curate.training.methods.parts.tokens import block_mask, tokens
from curate.training.single_pixels import pad_single_pixels
from tests.methods.helpers import batch_of, close, data_for, same, state_of, trainer
from tests.training.helpers import CPU, RESNET, A, B


def test_the_queue_wraps_and_keeps_the_newest():
    queue, keys = KeyQueue(5, 3), torch.rand(14, 3)
    for start, end in [(0, 3), (3, 7), (7, 14)]:
        queue.push(keys[start:end], torch.arange(start, end))
        assert sorted(queue.owners.tolist()) == [max(row, -1) for row in range(end - 5, end)]
    close(queue.keys, F.normalize(keys[queue.owners]))


def test_moco_moves_its_key_network_enqueues_and_never_meets_its_own_keys():
    training = trainer("moco", options={"momentum": 0.75})
    method, batch = training.method, batch_of(training)
    training.step(batch)
    query, key = (next(network.parameters()).clone() for network in (method.encoder, method.key_network))
    training.step(batch)
    assert not torch.equal(query, key)
    close(next(method.key_network.parameters()), 0.75 * key + 0.25 * query)
    assert method.queue.owners.tolist() == [2, 3, 4, 5, 4, 5, 0, 1]
    assert method.negatives(torch.rand(6, 128), batch).isinf().sum(1).tolist() == [1, 1, 1, 1, 2, 2]
    assert [momentum_for(steps, 0.999) for steps in (10, 1000, 10**6)] == [0.9, 0.98, 0.999]


def test_split_batch_norm_gives_keys_other_neighbours_than_queries():
    torch.manual_seed(0)
    norm, x = nn.BatchNorm1d(1), 100 * torch.arange(16.0)[:, None]
    close(in_groups(norm, x), torch.cat([norm(x[:8]), norm(x[8:])]))
    keys = in_groups(norm, x, shuffled=True)
    assert not torch.allclose(keys, norm(x)) and torch.corrcoef(torch.cat([keys, x], 1).T)[0, 1] > 0.8


def test_mochi_mixes_hard_negatives_after_a_warm_up():
    training = trainer("mochi", epochs=20, options={"hardest": 1, "pair_mixes": 3, "query_mixes": 2})
    method, q = training.method, torch.randn(6, 128)
    for training.at.step, width in [(3, 8), (4, 13)]:
        method.before_step(training.context("step"))
        cosines = method.negatives(q, batch_of(training))
        assert cosines.shape == (6, width)
    hardest = cosines[:, :8].amax(1, keepdim=True)
    close(cosines[:, 8:11], hardest.expand(6, 3))
    assert (cosines[:, 11:] > hardest).all()


def test_looc_keys_share_one_augmentation_with_the_query():
    training = trainer("looc", 64)
    draws = batch_of(training, 64).extras["draws"]
    same(draws[:, 2, JITTER], draws[:, 0, JITTER])
    same(draws[:, 3, TURN], draws[:, 0, TURN])
    alike = training.method.views.like_query(draws)
    assert alike[:, 0].all() and alike[:, 1, 1].all() and alike[:, 2, 2].all()
    same(alike[:, 1, 0], (draws[:, :2, JITTER.start] >= 0.8).all(1))
    assert 0.15 < alike[:, 2, 0].float().mean() < 0.5  # a third: both upright, or turned alike


def test_infomin_cuts_nine_tiles_and_leaves_the_global_generator_alone():
    training = trainer("infomin", network=RESNET.model_copy(update={"image_size": 224}))
    before, first = random.getstate(), batch_of(training, 2).views
    assert random.getstate() == before and training.method.views.sizes == (224, 224, 255)
    assert first[2].shape == (2, 3, 9 * 64, 64)
    random.random()
    same(batch_of(training, 2).views, first)


def test_clae_attacks_through_its_second_batch_norms():
    training = trainer("clae")
    method = training.method.train()
    method.loss(batch_of(training))
    assert all(weight.grad is None for weight in method.parameters())
    first, second = method.encoder.backbone.bn1, method.second_norms.layers[2]
    assert first is not second and (first.num_batches_tracked, second.num_batches_tracked) == (2, 2)
    assert not torch.equal(first.running_mean, second.running_mean)


def test_loco_keeps_each_blocks_gradient_inside_it():
    training = trainer("loco")
    method, x = training.method.train(), batch_of(training).views[0]
    for block, stages in enumerate([{"conv1", "bn1", "layer1", "layer2"}, {"layer2", "layer3"}, {"layer3", "layer4"}]):
        method.zero_grad()
        method.block_outputs(x)[block].sum().backward()
        weights = method.encoder.backbone.named_parameters()
        assert {name.split(".")[0] for name, weight in weights if weight.grad is not None} == stages
    assert {int(value) for name, value in method.state_dict().items() if "num_batches" in name} == {3}
    close(method.eval().block_outputs(x)[-1], method.encode(x)["z"])


@pytest.mark.parametrize(
    ("name", "options"), [("test_vit", {}), ("test_vit2", {}), ("test_vit", {"no_embed_class": True, "reg_tokens": 2})]
)
@torch.no_grad()
def test_tokens_are_the_transformers_own_and_hide_what_is_masked(name, options):
    encoder = Encoder(timm.create_model(name, img_size=32, num_classes=0, depth=1, **options), 32)
    for side in (48, 32):
        x = torch.rand(2, 3, side, side)
        close(tokens(encoder, x)[0], encoder(x))
    hidden, other = (torch.tensor([[False, True, False, False]] * 2), torch.ones(64)), x.clone()
    other[..., :16, 16:] = 0
    close(tokens(encoder, other, hidden)[1], tokens(encoder, x, hidden)[1])
    assert not torch.allclose(tokens(encoder, other)[1], tokens(encoder, x)[1])


@pytest.mark.parametrize("side", [1, 2, 14, 37])
def test_block_masks_cover_their_share(side):
    rng = np.random.default_rng(0)
    for share in (0.05, 0.3, 0.9):
        assert block_mask(side, share, rng).sum() == max(1, int(share * side**2))


def test_ibot_moves_its_centres_and_then_its_teacher():
    training = trainer("ibot", options={"local_crops": 2, "momentum": 0.5})
    method, batch = training.method, batch_of(training)
    teacher, head = method.teacher
    assert [view.shape[-1] for view in batch.views] == [32, 32, 16, 16]
    method.eval()  # so that the head's output does not depend on the batch
    logits = [head.logits(head(each)) for each in tokens(teacher, torch.cat(batch.views[:2]))]
    before = head.prototypes.clone()
    training.step(batch)
    close(method.centres, 0.1 * torch.stack([logits[0].mean(0), logits[1].mean((0, 1))]))
    close(head.prototypes, (before + method.head.prototypes) / 2)


def test_simclr_v2_hands_each_stage_to_the_next(monkeypatch):
    starts, ends, run = [], [], regimes.Trainer.run

    def noted(training):
        starts.append((len(training.data), state_of(training.method)))
        run(training)
        ends.append(state_of(training.method))

    monkeypatch.setattr(regimes.Trainer, "run", noted)
    name = "simclr-v2-distil"
    regimes.train(Retrain(method=name, epochs=2, precision="float32"), RESNET, data_for(name, 9), CPU)
    (_, fresh), (labelled, tuning), (everything, distilling) = starts
    assert (labelled, everything) == (6, 9) and not tuning["head.1.weight"].any() and ends[1]["head.1.weight"].any()
    for key in ("encoder.backbone.bn1.weight", "head.0.0.weight"):
        same(tuning[key], ends[0][key])
        same(ends[2][key.replace("encoder", "teacher.0").replace("head", "teacher.1")], ends[1][key])
    same(ends[2]["teacher.0.backbone.bn1.running_mean"], ends[1]["encoder.backbone.bn1.running_mean"])
    same(distilling["encoder.backbone.conv1.0.weight"], fresh["encoder.backbone.conv1.0.weight"])


def test_published_rates_within_a_method():
    groups = trainer("barlow-twins", learning_rate=0.2).optimizer.param_groups
    assert {(group["params"][0].ndim > 1, round(group["peak_lr"], 6)) for group in groups} == {(1, 0.2), (0, 0.0048)}
    training = trainer("simsiam")
    constant = {
        weight for group in training.optimizer.param_groups if group["constant_lr"] for weight in group["params"]
    }
    assert constant == set(training.method.predictor.parameters())


@pytest.mark.parametrize("name", ["simsiam", "barlow-twins", "vicreg", "ibot", "siamese", "triplet"])
def test_nt_xent_can_be_the_score(name):
    method = trainer(name, options={"score": "contrast"}).method
    assert method.scores_against_batch
    close(method.score_pair({"z": A}, {"z": B}), nt_xent(A, B, 0.2))


def test_a_strided_convolution_of_one_pixel_has_a_true_gradient_in_bfloat16():
    torch.manual_seed(0)
    layer, x = nn.Conv2d(48, 96, 3, stride=2, padding=1, bias=False), torch.randn(2, 48, 1, 1)
    plain = layer(x)
    (expected,) = torch.autograd.grad(plain.square().sum(), layer.weight)
    pad_single_pixels(layer)
    close(layer(x), plain)
    for _ in range(10):
        torch.full_like(layer.weight, torch.nan)  # what is freed here is what the fault reads
        with torch.autocast("cpu", torch.bfloat16):
            (actual,) = torch.autograd.grad(layer(x).float().square().sum(), layer.weight)
        assert (actual - expected).norm() < 0.05 * expected.norm()
