"""The losses against reference values and their definitions, and the method on the training loop."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from curate.errors import InputError
from curate.settings.training import Retrain
from curate.training.batches import TrainingSet
from curate.training.loop import Trainer
from curate.training.methods.calm.tasks import mean_cross_entropy
from curate.training.methods.support_set.captions import CaptionedClip, with_held_out, words_of
from curate.training.methods.support_set.losses import cosines, mixed, support_weights, triplet_losses
from curate.training.methods.support_set.measures import by_chance, measure, ranks_both_ways
from curate.training.methods.support_set.network import VideoText, tokens_of
from curate.training.regimes import prepare_standalone
from tests.clips.conftest import captions
from tests.methods.helpers import batch_of, close, same
from tests.training.helpers import CPU

TEXTS = torch.tensor([[1, 0], [0, 1], [0.6, 0.8]], dtype=torch.float64)
CLIPS = torch.tensor([[0.8, 0.6], [0, 1], [1, 0]], dtype=torch.float64)
OWN = torch.eye(3, dtype=torch.bool)
REFERENCE = {
    "cross": (0.601624, 6.656239),
    "full": (0.454172, 5.181725),
    "identity": (0.741554, 8.055541),
    "hybrid": (0.583791, 6.477912),
}
"""By variant: the caption loss and the total, where a decoder's logits are its support."""


def clips_of(count):
    frames = np.random.default_rng(0).normal(size=(count, 3, 16)).astype(np.float16)
    return [CaptionedClip(f"{n:016x}", f"{n:016x}", frames[n], tuple(captions(n))) for n in range(count)]


def trainer(t5, clips, checkpoint=None, options=None, **settings):
    usual = {"method": "support-set", "language_model": t5, "epochs": 2, "batch_size": 4, "precision": "float32"}
    settings = Retrain(**usual | settings, options={"width": 64} | (options or {}))
    data = TrainingSet.unlabelled(clips)
    method, plan = prepare_standalone(settings, data, CPU)
    return Trainer(method, data, plan, CPU, checkpoint=checkpoint)


def test_the_triplet_loss_and_the_cross_weights_match_the_reference():
    similarity = cosines(TEXTS, CLIPS)
    close(triplet_losses(similarity, OWN, 0.2), [0.4 + 0.36, 0, 0.56 + 0.6])
    weights = support_weights(similarity, torch.arange(3), OWN, "cross", 0.1)
    close(weights, [[0, 0.000045, 0.999955], [0.997527, 0, 0.002473], [0.832018, 0.167982, 0]])


@pytest.mark.parametrize("variant", REFERENCE)
def test_the_methods_loss_matches_the_reference(variant, tiny_t5, monkeypatch):
    training = trainer(tiny_t5, clips_of(3), options={"variant": variant})
    network = training.method.encoder
    targets = torch.tensor([[0], [1], [1]])
    monkeypatch.setattr(network, "sequences", lambda _: CLIPS[:, None])
    monkeypatch.setattr(network, "texts", lambda _: TEXTS)
    monkeypatch.setattr(network, "caption_losses", lambda support, _: mean_cross_entropy(support, targets))
    output = training.method.loss(batch_of(training, 3))
    close(output.logs["triplet"], 0.64)
    close(output.logs["caption"], REFERENCE[variant][0])
    close(output.loss, REFERENCE[variant][1])
    close(output.per_image.mean(), REFERENCE[variant][1])


@pytest.mark.parametrize("hardest", [True, False])
def test_pairs_of_one_clip_are_neither_negatives_nor_support(hardest):
    clip = [0, 0, 1, 2, 2]
    s = torch.rand(5, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    same_clip = torch.tensor(clip)[:, None] == torch.tensor(clip)
    join = max if hardest else np.mean
    expected = []
    for i in range(5):
        others = [j for j in range(5) if clip[j] != clip[i]]
        expected.append(sum(join([max(0, float(0.2 + m[i, j] - m[i, i])) for j in others]) for m in (s, s.T)))
    close(triplet_losses(s, same_clip, 0.2, hardest=hardest), expected)
    assert torch.equal(support_weights(s, torch.arange(5), same_clip, "cross", 0.1) == 0, same_clip)
    alone = torch.ones_like(same_clip)
    assert not triplet_losses(s, alone, 0.2, hardest=hardest).any()
    assert mixed(support_weights(s, torch.arange(5), alone, "cross", 0.1), s).isfinite().all()


@pytest.mark.parametrize("variant", ["cross", "identity"])
def test_the_caption_reaches_the_decoder_only_through_the_weights(variant, tiny_t5):
    training = trainer(tiny_t5, clips_of(4), options={"variant": variant})
    training.method.loss(batch_of(training, 4)).logs["caption"].backward()
    network = training.method.encoder
    for part in (network.heads["text"], network.t5.encoder.block):
        assert any(weight.grad is not None and weight.grad.any() for weight in part.parameters()) == (
            variant == "cross"
        )


def test_a_caption_does_not_depend_on_the_padding_beside_it(tiny_t5):
    network = trainer(tiny_t5, clips_of(3)).method.encoder.eval()
    alone, padded = (tokens_of(network.tokenizer, texts) for texts in (["The dog."], ["The dog.", captions(0)[1]]))
    support = torch.randn(2, 4, 64)
    close(network.texts(padded)[:1], network.texts(alone))
    close(network.caption_losses(support, padded)[:1], network.caption_losses(support[:1], alone))


def test_cross_refuses_a_batch_of_two(tiny_t5):
    with pytest.raises(InputError, match="at least three"):
        trainer(tiny_t5, clips_of(8), batch_size=2)


def test_a_resumed_run_equals_an_unbroken_one(tiny_t5, tmp_path):
    whole = trainer(tiny_t5, clips_of(8), epochs=3)
    history = whole.run()
    assert np.isnan(history["caption"]).tolist() == [True] * 3 + [False] * 3
    broken = trainer(tiny_t5, clips_of(8), str(tmp_path / "checkpoint.pt"), epochs=3)

    def stop(context):
        if context.step == 5:
            broken._save(broken.checkpoint)
            raise KeyboardInterrupt
        before_step(context)

    before_step, broken.method.before_step = broken.method.before_step, stop
    with pytest.raises(KeyboardInterrupt):
        broken.run()
    resumed = trainer(tiny_t5, clips_of(8), broken.checkpoint, epochs=3)
    assert resumed.at.step == 5 and resumed.run()["loss"] == history["loss"]
    same(resumed.method.state_dict(), whole.method.state_dict())


def test_it_learns_retrieval_and_reads_its_support_and_the_saved_model_does_too(tiny_t5, tmp_path):
    clips = with_held_out(clips_of(12), 0.25, 0)
    options = {"dropout": 0, "caption_weight": 1}  # a random decoder's gradient is mostly noise
    training = trainer(tiny_t5, clips, options=options, epochs=80, batch_size=12, learning_rate=1e-3)
    training.run()
    test = [replace(clip, captions=clip.held_out) for clip in clips]
    figures = measure(training.method.encoder, test, 0, writes=True)
    assert figures["text to clip R@1"] > 5 * by_chance(test)["text to clip R@1"]
    assert figures["caption loss, support shuffled"] > figures["caption loss"]
    training.method.save(str(tmp_path))
    assert measure(VideoText.load(str(tmp_path)), test, 0, writes=True) == figures


def test_held_out_captions_are_not_trained_on_under_any_clip_or_spelling():
    clips = clips_of(12)
    shouted = tuple(caption.upper().strip(".") for clip in clips[:6] for caption in clip.captions)
    clips += [replace(clips[0], captions=shouted), *(replace(clip, captions=clip.captions[:1]) for clip in clips)]
    split = with_held_out(clips, 0.5, 0)
    trained, held = (
        {words_of(each) for clip in split for each in getattr(clip, part)} for part in ("captions", "held_out")
    )
    assert not trained & held and 10 < len(held) < 26 and len(trained | held) == 48
    assert all(clip.captions for clip in split)


def test_ranks_and_chance_follow_their_definitions():
    own = [0, 0, 0, 1, 3]  # clip 2 has no caption
    texts, clips = torch.randn(5, 3, generator=torch.Generator().manual_seed(0)), torch.eye(4)[:, :3] - 0.3
    s = cosines(texts, clips)
    forth, back = ranks_both_ways(texts, clips, torch.tensor(own))
    assert forth.tolist() == [s[i].argsort(descending=True).tolist().index(own[i]) + 1 for i in range(5)]
    assert back.tolist() == [[own[i] for i in s[:, j].argsort(descending=True)].index(j) + 1 for j in (0, 1, 3)]
    assert ranks_both_ways(torch.ones(5, 3), torch.ones(4, 3), torch.tensor(own))[0].tolist() == [4] * 5

    own += [3, 3]
    chance = by_chance([replace(clip, captions=("a",) * own.count(n)) for n, clip in enumerate(clips_of(4))])
    for k in (1, 5):
        hits = [clip in first for first in itertools.combinations(own, k) for clip in (0, 1, 3)]
        assert chance[f"clip to text R@{k}"] == pytest.approx(100 * np.mean(hits))
    assert (chance["text to clip R@1"], chance["clip to text R@10"]) == (25, 100)
