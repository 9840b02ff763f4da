"""CALM's concepts, losses and measures, and its place on the training loop."""

import numpy as np
import pytest
import torch

from curate.settings.training import Retrain
from curate.training import loop
from curate.training.batches import Batches, TrainingSet
from curate.training.methods.calm import measures, tasks
from curate.training.methods.calm import method as calm
from curate.training.methods.calm.concepts import Sentence
from curate.training.regimes import prepare_standalone
from tests.text.conftest import sentences

CPU = torch.device("cpu")
TEXTS = sentences("farm")[::8]
ROWS = {
    "from concepts": [(0.5, 0.25, 0.25), (0.25, 0.25, 0.5), (0.1, 0.1, 0.8)],
    "order": [(0.8, 0.1, 0.1), (0.25, 0.5, 0.25), (0.1, 0.1, 0.8)],
    "choice": [(0.9, 0.05, 0.05), (0.1, 0.8, 0.1), (0.1, 0.1, 0.8)],
    "choice from concepts": [(0.5, 0.25, 0.25), (0.25, 0.5, 0.25), (0.1, 0.1, 0.8)],
}
"""Predicted distributions, for the targets 0 and 1 and then padding."""


@pytest.fixture
def trainer(text_models):
    def make(texts=TEXTS, checkpoint=None, epochs=2, rate=None, **options):
        model = text_models["retrain.language_model"]
        given = {"epochs": epochs, "batch_size": 4, "precision": "float32", "learning_rate": rate}
        settings = Retrain(method="calm", language_model=model, options=options, **given)
        data = TrainingSet.unlabelled(texts)
        method, plan = prepare_standalone(settings, data, CPU)
        return loop.Trainer(method, data, plan, CPU, checkpoint=checkpoint)

    return make


def batch_of(trainer, count):
    return next(Batches(trainer.data, trainer.method.views, CPU, 0, 0).of([np.arange(count)], 0))


@pytest.mark.parametrize(
    ("text", "concepts", "scrambled"),
    [
        ("The dog catches the ball.", ["ball", "catch", "dog"], "The ball catches the dog."),
        ("Dogs eat apples, slowly", ["apple", "dog", "eat"], "Apples eat dogs, slowly"),
        ("A dog sees an apple.", ["apple", "dog", "see"], "An apple sees a dog."),
        ("The dog follows the dog.", ["dog", "follow"], None),
        ("?!", [], None),
    ],
)
def test_a_scrambled_sentence_differs_in_its_order_alone(text, concepts, scrambled):
    sentence = Sentence.of(text)
    assert sentence.concepts == concepts
    assert {sentence.scrambled(np.random.default_rng(seed)) for seed in range(8)} == {scrambled}


@pytest.mark.parametrize(
    ("joint", "loss", "per_sample"),
    [(None, 0.554039, [1.039721, 0.458145, 0.164252]), ("code", 0.622397, None), ("paper", 2.355265, None)],
)
def test_the_losses_match_the_reference_values(joint, loss, per_sample, trainer, monkeypatch):
    made = trainer(joint=joint or "paper")
    prompts = made.method.prompts
    own = prompts.tokens("whale")

    def task_of(source):
        names = {"generate": "from concepts", "correct": "order", "which": "choice"}
        name = names[prompts.text(source[:1])]
        return "choice from concepts" if own[0] in source else name

    def scored(t5, sources, targets):
        logits = torch.tensor([ROWS[task_of(source)] for source in sources]).log()
        labels = torch.tensor([[0, 1, tasks.IGNORED]] * len(sources))
        return tasks.mean_cross_entropy(logits, labels), torch.ones(len(sources), t5.config.d_model)

    def written(t5, sources, *_):
        return [own if task_of(source) == "from concepts" else prompts.tokens("soup") for source in sources]

    monkeypatch.setattr(calm, "scored", scored)
    monkeypatch.setattr(calm, "written", written)
    batch = batch_of(made, 3)
    batch.extras["task"] = torch.arange(3)
    made.method.is_joint = joint is not None
    output = made.method.loss(batch)
    assert output.loss.item() == pytest.approx(loss, abs=1e-6)
    assert output.per_image.tolist() == pytest.approx(per_sample or [loss] * 3, abs=1e-6)


def test_a_samples_loss_is_that_of_transformers_on_it_alone(trainer):
    method = trainer().method.eval()
    prompts = method.prompts
    targets = [prompts.ended(prompts.tokens(text)) for text in TEXTS]
    sources = [prompts.in_order(target[:-1]) for target in reversed(targets)]
    pairs = zip(sources, targets, strict=True)
    alone = [method.encoder(torch.tensor([source]), labels=torch.tensor([target])).loss for source, target in pairs]
    torch.testing.assert_close(tasks.scored(method.encoder, sources, targets)[0], torch.stack(alone))


def test_a_distractor_that_is_the_sentence_is_skipped_and_counted(trainer, monkeypatch):
    made = trainer(joint="code")
    own = [made.method.prompts.tokens(text) for text in (TEXTS[0].rstrip("."), TEXTS[0])]
    monkeypatch.setattr(calm, "written", lambda *_: own)
    made.method.eval().is_joint = True
    output = made.method.loss(batch_of(made, 2))
    assert output.logs["skipped_choices"] == 0.5
    assert output.per_image.sum().item() == pytest.approx((2 * output.logs["order"] + output.logs["choice"]).item())


def test_training_resumes_exactly_into_the_joint_steps(trainer, tmp_path, monkeypatch):
    texts = [*TEXTS[:-1], "The dog follows the dog."]
    whole = trainer(texts, joint_share=0.5, beams=2)
    history = whole.run()
    assert np.isnan(history["skipped_choices"]).tolist() == [True] * 3 + [False] * 3
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    stopped = trainer(texts, str(tmp_path / "at.pt"), joint_share=0.5, beams=2)

    def stop(context, batch):
        if context.step == 4:
            raise KeyboardInterrupt

    stopped.method.after_step = stop
    with pytest.raises(KeyboardInterrupt):
        stopped.run()
    resumed = trainer(texts, str(tmp_path / "at.pt"), joint_share=0.5, beams=2)
    assert resumed.at.step == 4
    assert resumed.run()["loss"] == history["loss"]
    torch.testing.assert_close(resumed.method.state_dict(), whole.method.state_dict(), rtol=0, atol=0)


def test_a_model_that_only_copies_scores_nothing_for_order_and_a_half_for_choice(trainer, monkeypatch):
    method = trainer().method
    prompts = method.prompts
    prefix = {name: prompts.tokens(text) for name, text in {"order": tasks.IN_ORDER, "which": tasks.WHICH[0]}.items()}

    def written(t5, sources, longest):
        return [each[len(prefix["order"]) : -1] if each[0] == prefix["order"][0] else each[:-1] for each in sources]

    def scored(t5, sources, targets):
        first = [source[len(prefix["which"]) :] for source in sources]
        pairs = zip(first, targets, strict=True)
        return torch.tensor([float(option[: len(target) - 1] != target[:-1]) for option, target in pairs]), None

    monkeypatch.setattr(measures, "written", written)
    monkeypatch.setattr(measures, "scored", scored)
    found = measures.measure(method.encoder, prompts.tokenizer, list(map(Sentence.of, TEXTS)), 0)
    assert [values.mean() for values in found.values()] == [1, 0, 0.5]
