"""Whole runs on text, and every command on one."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import curate
from curate.report.wording import reworded
from tests.report.browsing import click, each, find, opened, until
from tests.report.serving import asked, page_data, served
from tests.text.conftest import MARKUP, sentences, write_inputs, write_lines

PAGE = Path(__file__).parents[2] / "docs/text-and-clips.md"


@pytest.fixture(scope="module")
def finished(text_models, tmp_path_factory):
    """A run through every stage, which picks all that it can. Its inputs lie beside it."""
    root = tmp_path_factory.mktemp("text")
    write_inputs(root)
    settings = text_models | {"retrain.epochs": 1, "select.stop_early": False}
    inputs = {"seed_set": root / "mine.txt", "pool": root / "web.jsonl", "eval_test": root / "test.txt"}
    curate.run(**inputs, budget=100, out=root / "run", recipe="calm", settings=settings)
    return root / "run"


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_manuals_commands_run(text_models, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    tiny = [f"--set={name}={value}" for name, value in (text_models | {"retrain.epochs": 1}).items()]
    blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGE.read_text().partition("## Captioned clips")[0], re.S)
    assert len(blocks) == 2
    for language, text in blocks:
        if language == "python":
            exec(text, {})
            continue
        for line in re.sub(r"(--budget \d+)0", r"\1", text).splitlines():
            done = cli(*shlex.split(line)[1:], *(tiny if "--recipe" in line else ()))
            assert done.returncode == 0, f"{line}\n{done.stderr}"
    first, second = (pq.read_table(f"{run}/selection.parquet")["id"] for run in ("sentences", "more-sentences"))
    assert len(first) == 20 and len(second) == 10 and not set(first) & set(second)


def test_an_embedding_is_the_models_own_whatever_lies_beside_the_text(text_models):
    from sentence_transformers import SentenceTransformer

    from curate.models.text.sentence_encoder import SentenceEncoder

    texts = [*sentences("sea")[::9], "whale " * 100]
    encoder = SentenceEncoder(text_models["encoder.model"], torch.device("cpu"), "float32")
    plain = SentenceTransformer(text_models["encoder.model"].removeprefix("local-dir:"), device="cpu")
    np.testing.assert_allclose(encoder(texts), plain.encode(texts), atol=1e-5)
    np.testing.assert_array_equal(encoder(texts), np.vstack([encoder([text]) for text in texts]))


def test_an_encoder_says_once_that_it_cannot_read_a_language(text_models, caplog):
    from curate.models.text.sentence_encoder import SentenceEncoder

    encoder = SentenceEncoder(text_models["encoder.model"], torch.device("cpu"), "float32")
    for text in ("The dog follows the zebra.", "Der Hund läuft.", "Es regnet."):
        encoder([text])
    assert ["Der Hund" in message for message in caplog.messages if "cannot read" in message] == [True]


def test_copies_are_dropped_and_the_shards_hold_the_picks(finished, tmp_path):
    pool = write_inputs(tmp_path)
    reasons = {row["member"]: row["reason"] for row in pq.read_table(finished / "filtered.parquet").to_pylist()}
    assert (reasons["1"], reasons["2"], reasons.get("3") or reasons["5"]) == ("seed copy", "excluded copy", "copy")
    picks = pq.read_table(finished / "selection.parquet").to_pylist()
    assert len(picks) == len(pool) - len(reasons)
    with tarfile.open(finished / "shards/000000.tar") as shard:
        for pick in picks:
            line = int(pick["member"]) - 1
            assert shard.extractfile(f"{pick['id']}.txt").read().decode() == pool[line]
            assert json.load(shard.extractfile(f"{pick['id']}.json"))["site"] == line % 3


def test_the_saved_model_is_trained_and_measured(finished, text_models):
    from transformers import AutoModelForSeq2SeqLM

    folders = text_models["retrain.language_model"].removeprefix("local-dir:"), finished / "model"
    start, retrained = (AutoModelForSeq2SeqLM.from_pretrained(folder).state_dict() for folder in folders)
    assert not any(torch.equal(start[name], retrained[name]) for name in start)
    evaluation = json.loads((finished / "evaluation.json").read_text())
    assert evaluation["test"] == 9
    assert [list(values) for values in evaluation["figures"].values()] == [["start", "retrained"]] * 3


def test_a_later_test_set_is_kept_apart_from_training(copied, cli, tmp_path):
    test = write_lines(tmp_path / "late.txt", [sentences("farm")[1].lower(), sentences("farm")[80]])
    assert cli("evaluate", copied, "--eval-test", test).returncode == 0
    assert json.loads((copied / "evaluation.json").read_text())["test"] == 1
    before = json.loads(cli("status", copied, "--json").stdout)["stages"]["retrain"]["counts"]["images"]
    after = json.loads(cli("retrain", copied, "--json").stdout)["stages"]["retrain"]["counts"]["images"]
    assert after < before


def test_a_text_is_explained_by_its_place_or_its_words(finished, cli):
    by_place, by_words = (
        json.loads(cli("explain", finished, name, "--json").stdout) for name in ("web.jsonl/4", MARKUP)
    )
    assert by_place == by_words
    assert (by_place["text"], by_place["outcome"]) == (MARKUP, "picked")
    assert "image" not in cli("status", finished).stdout


def test_labels_come_from_a_column_and_from_the_table_of_picks(finished, text_models, cli, tmp_path):
    rows = [
        {"text": text, "label": name} for name, size in (("farm", 12), ("sea", 3)) for text in sentences(name)[:size]
    ]
    seed = write_lines(tmp_path / "seed.jsonl", map(json.dumps, rows))
    settings = text_models | {"export.format": "folder", "select.where": "words >= 6", "select.stop_early": False}
    run = tmp_path / "run"
    given = {"seed_labels": seed, "recipe": "calm", "until": "export", "settings": settings}
    curate.run(seed, finished.parent / "web.jsonl", 100, run, **given)
    with open(run / "picks/picks.csv", encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    assert f"'{MARKUP}" in {row["text"] for row in table}
    assert {row["suggested_label"] for row in table} >= {"farm", "sea"}
    assert all(len(row["text"].split()) >= 6 for row in table)
    with open(tmp_path / "answers.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(row | {"label": "sea" if "the ship" in row["text"] else "not mine"} for row in table)
    assert cli("label", run, tmp_path / "answers.csv").returncode == 0
    assert json.loads(cli("status", run, "--json").stdout)["rounds"]["rows"][-1]["labels"] == len(table)


@pytest.mark.parametrize(
    "command",
    [
        "compare RUN --eval-train test.txt --eval-test test.txt",
        "predict RUN --images test.txt --out OUT",
        "retrain RUN --method classifier",
        "retrain RUN --method simclr",
        "retrain RUN --student resnet18",
        "select RUN --strategy mak",
        "select RUN --want whales",
        "select RUN --avoid-text whales",
        *(f"export RUN --format {name}" for name in ("coco", "yolo", "label-studio", "onnx")),
        "estimate --recipe calm --seed-set mine.txt --pool web.jsonl --budget 5",
        "run --seed-set mine.txt --pool web.jsonl --budget 5 --out OUT",
    ],
)
def test_what_needs_images_is_refused_and_changes_nothing(command, finished, copied, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(finished.parent)
    before = json.loads((copied / "run.json").read_text())
    done = cli(*({"RUN": copied, "OUT": tmp_path / "out.csv"}.get(word, word) for word in command.split()))
    assert done.returncode == 2
    assert "images" in done.stderr and "text" in done.stderr
    after = json.loads((copied / "run.json").read_text())
    assert (after["settings"], after["stages"]) == (before["settings"], before["stages"])


def test_the_report_shows_texts_as_text(finished, browser):
    with opened(browser, finished):
        until(lambda: each(browser, "#cards .pick", "1"))
        assert not each(browser, "img", "1")
        assert all(each(browser, ".thumb, .inset", "node.textContent"))
        assert "Order recovery" in find(browser, "#evaluation").text
        said = find(browser, "main").text.replace(MARKUP, "")
        assert not re.search(r"\b(image|picture)s?\b", said)
        find(browser, "#search").send_keys("<b>reaches")
        until(lambda: each(browser, "#cards .own", "node.textContent") == [MARKUP])
        click(browser, "#cards .own")
        until(lambda: each(browser, "#large", "node.textContent") == [MARKUP])


def test_the_review_finds_a_pick_by_its_text(copied):
    with served(copied) as link:
        listing = {"key": page_data(link)["key"], "query": {"search": "<B>reaches"}, "name": "a"}
        reply = asked(link, "picks", **listing, start=0, count=10)
    assert [reply["cards"][key]["text"] for key in reply["keys"]] == [MARKUP]


def test_only_words_of_a_sentence_are_reworded():
    kept = "/my/images, images/a, images.csv, image_size, data-image"
    assert reworded(f"An image, 2 seed images. {kept}", "text") == f"A text, 2 seed texts. {kept}"


def test_a_run_of_images_imports_nothing_for_text():
    modules = "curate_cli.main, curate.pipeline, curate.stages.media.images, curate.report.page"
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"transformers", "sentence_transformers", "tokenizers", "HanTa"} & set(loaded)
