"""Tiny clips with made-up captions, and a tiny random T5 that knows their words."""

import csv

import pytest

from tests.videos import scene, write_video

SUBJECTS = [
    f"The {colour} {animal}"
    for colour in ("red", "black", "white")
    for animal in ("dog", "cow", "cat", "hen", "fox", "owl")
]
PLACES = ["", " runs", " sleeps in the barn", " eats at night"]


def captions(number):
    return [f"{SUBJECTS[number]}{place}." for place in PLACES]


def write_clip(path, number, **options):
    return write_video(path, scene(12, number), **options)


def write_table(file, rows, header=("path", "caption")):
    with open(file, "w", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return file


def write_inputs(folder):
    """`mine.csv` names 4 clips and `test.csv` 3. `footage/` has 8, a copy of a seed clip and one of a test clip."""
    for name, numbers in [("mine", range(4)), ("test", range(4, 7))]:
        rows = [(f"clips/{number}.mp4", caption) for number in numbers for caption in captions(number)]
        write_table(folder / f"{name}.csv", rows)
        for number in numbers:
            write_clip(folder / f"clips/{number}.mp4", number)
    for number in (0, *range(6, 15)):
        path = write_clip(folder / f"footage/{number}.{'mkv' if number == 9 else 'mp4'}", number, g=6)
        path.with_suffix(".txt").write_text("\n".join(captions(number)))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    import torch
    import transformers

    words = sorted({f"\u2581{word}" for text in SUBJECTS + PLACES for word in text.split()})
    vocabulary = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", ".", *words)]
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2, "vocab_size": len(vocabulary)}
    folder = tmp_path_factory.mktemp("t5")
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, decoder_start_token_id=0)).save_pretrained(
        folder
    )
    transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0).save_pretrained(folder)
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def clip_settings(tiny_settings, tiny_t5):
    return tiny_settings | {"encoder.frames": 3, "retrain.language_model": tiny_t5, "retrain.options": "{width = 64}"}
