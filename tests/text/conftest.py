"""Made-up sentences on a few subjects, and tiny random models that know their words."""

import itertools
import json

import pytest

from tests.report.conftest import browser  # noqa: F401 - a fixture

SUBJECTS = {
    "farm": (["dog", "cow", "farmer", "horse"], ["follows", "watches"], ["barn", "field", "fence"]),
    "kitchen": (["cook", "waiter", "baker", "guest"], ["brings", "eats"], ["pizza", "soup", "cake"]),
    "sea": (["sailor", "captain", "diver", "whale"], ["leaves", "reaches"], ["harbour", "island", "ship"]),
}
PLACES = ["", " in the morning", " at night", " in the rain"]
MARKUP = "=1+1 The diver </script><b>reaches</b> the image."


def sentences(subject):
    """96 of them, always in one order."""
    rows = itertools.product(PLACES, *SUBJECTS[subject])
    return [f"The {who} {does} the {what}{place}." for place, who, does, what in rows]


def write_lines(file, lines):
    file.write_text("".join(f"{line}\n" for line in lines))
    return file


def write_inputs(folder):
    """`mine.txt` has 24 sentences, `test.txt` 9, and `web.jsonl` 92 with a copy of one of each, and of its own."""
    farm, kitchen, sea = map(sentences, SUBJECTS)
    write_lines(folder / "mine.txt", farm[:16] + kitchen[:6] + sea[:2])
    write_lines(folder / "test.txt", farm[90:93] + kitchen[90:93] + sea[90:93])
    pool = [farm[0].upper(), sea[90].lower(), farm[30].upper(), MARKUP, *farm[30:60], *kitchen[30:60], *sea[30:58]]
    write_lines(folder / "web.jsonl", (json.dumps({"text": text, "site": n % 3}) for n, text in enumerate(pool)))
    return pool


@pytest.fixture(scope="session")
def text_models(tmp_path_factory):
    """Settings for a sentence encoder and a T5, each of one narrow layer."""
    import tokenizers
    import torch
    import transformers

    from curate.training.methods.calm import tasks

    everything = [tasks.FROM_CONCEPTS, tasks.IN_ORDER, *tasks.WHICH, *itertools.chain(*map(sentences, SUBJECTS))]
    everything.append("follow watch bring eat leave reach")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="<unk>"))
    words.normalizer = tokenizers.normalizers.Lowercase()
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    marks = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    words.train_from_iterator(everything, tokenizers.trainers.WordLevelTrainer(special_tokens=list(marks.values())))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **marks)
    size = {"vocab_size": len(tokenizer)}
    bert = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    t5 = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    models = {
        "encoder.model": transformers.BertModel(transformers.BertConfig(**size, **bert, max_position_embeddings=40)),
        "retrain.language_model": transformers.T5ForConditionalGeneration(transformers.T5Config(**size, **t5)),
    }
    settings = {}
    for name, model in models.items():
        folder = tmp_path_factory.mktemp("model")
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        settings[name] = f"local-dir:{folder}"
    return settings
