"""Picking by words, with a tiny SigLIP that is taught the test pictures' kinds."""

import csv
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image

import curate
from curate.stages.common import word_model
from tests.pictures import column, encoded, picture, pictures, write_folder

KINDS = ["heron", "otter", "boat", "fox", "badger", "giraffe"]
"""The pool of `task` has the first five, and its seed set the first three."""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The setting for a SigLIP of one narrow layer, saved as the real one is."""
    import tokenizers
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("siglip")
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", *KINDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex(r"\ba |photo of |\."), "")
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    processor = transformers.SiglipImageProcessor(size={"height": 8, "width": 8})
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": 2, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(
        text_config=tower | text, vision_config=tower | {"image_size": 8, "patch_size": 8}
    )
    siglip = transformers.SiglipModel(config)
    siglip.logit_scale.requires_grad_(False).fill_(3)
    siglip.logit_bias.requires_grad_(False).fill_(-14)
    kinds = torch.arange(len(KINDS)).repeat(80)
    images = processor([picture(int(kind), 1000 + n) for n, kind in enumerate(kinds)], return_tensors="pt")
    tokens = tokenizer(KINDS, padding="max_length", max_length=2, return_tensors="pt")["input_ids"]
    optimizer = torch.optim.Adam(siglip.parameters())
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / 150)
        optimizer.zero_grad()
        logits = siglip(tokens, images["pixel_values"]).logits_per_image
        torch.nn.functional.mse_loss(logits, 17 * torch.eye(len(KINDS))[kinds] - 14).backward()
        optimizer.step()
    for part in (siglip, tokenizer, processor):
        part.save_pretrained(folder)
    return {"select.words_model": f"local-dir:{folder}", "select.words_survey": 20}


@pytest.fixture
def run(curate_run, model):
    def with_model(settings=None, **arguments):
        return curate_run(model | {"score.ecle": False} | (settings or {}), **arguments)

    return with_model


@pytest.fixture
def passes(monkeypatch):
    """The ids of the images that go through the model in this process."""
    seen = []
    embed = word_model.embed_crops

    def counting(model, crops):
        seen.extend(ref.id for ref, _ in crops)
        return embed(model, crops)

    monkeypatch.setattr(word_model, "embed_crops", counting)
    return seen


def kinds(run):
    return [KINDS[int(Path(member).name[0])] for member in column(run, "member")]


def earned(run):
    """How many picks of each kind each text earned."""
    return Counter((words, kind) for words, kind in zip(column(run, "words"), kinds(run), strict=True) if words)


def notes(run):
    return " ".join(run["stages"]["select"]["notes"])


def test_words_take_half_of_the_budget_and_everything_says_so(run, cli, passes):
    done = run(want=["a fox", "  badger", "a giraffe", "Badger"], until="export", settings={"export.format": "folder"})
    assert earned(done) == {("a fox", "fox"): 3, ("badger", "badger"): 3} and len(kinds(done)) == 12
    assert "nothing like 'a giraffe'" in notes(done)
    assert len(passes) == len(set(passes)) == done["stages"]["select"]["counts"]["seen_for_words"] < 120
    with open(Path(done, "picks/picks.csv"), encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["words"] or None for row in rows] == column(done, "words")
    about = json.loads(cli("explain", Path(done), rows[0]["id"], "--json").stdout)
    assert about["words"] == rows[0]["words"] and rows[0]["words"] in about["reason"] and about["scores"]["match"] > 0.5
    page = Path(done, "report.html").read_text()
    assert "It fits your words “a fox”." in page and "Nothing was picked for these words" in page


def test_words_that_find_nothing_leave_the_picks_as_they_were(run, tmp_path):
    assert column(run(want="giraffe"), "id") == column(run(out=tmp_path / "plain"), "id")


def test_kept_results_serve_new_words_and_rounds_and_change_no_pick(run, cli, passes, tmp_path):
    first = run(want="fox")
    assert cli("select", Path(first), "--want", "badger").returncode == 0
    assert earned(first) == {("badger", "badger"): 6}
    second = curate.run(after=first, out=tmp_path / "second")
    assert earned(second) == {("badger", "badger"): 6} and not set(column(first, "id")) & set(column(second, "id"))
    assert len(passes) == len(set(passes))
    assert column(run(want="badger", out=tmp_path / "fresh"), "id") == column(first, "id")


def test_a_stopped_run_goes_on_from_the_results_that_it_has(run, passes, monkeypatch, tmp_path):
    embed = word_model.embed_crops

    def stopping(model, crops):
        if len(passes) > 25:
            raise KeyboardInterrupt
        return embed(model, crops)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(word_model, "embed_crops", stopping)
        run(want="fox", seed_set=())
    assert earned(run(want="fox", seed_set=())) == {("fox", "fox"): 12} and len(passes) == len(set(passes))


def test_avoided_words_hold_back_any_strategys_picks(run, cli):
    settings = {"select.strategy": "random"}
    before = run(settings, budget=30)
    refused = column(before, "id")[kinds(before).index("boat")]
    after = run(settings | {"select.avoid_text": ["a boat", "fox"]}, budget=30)
    assert len(kinds(after)) == 30 and not {"boat", "fox"} & set(kinds(after))
    assert "“a boat”, which you asked to avoid" in cli("explain", Path(after), refused).stdout
    short = run(settings | {"select.avoid_text": ["a boat", "fox"]}, budget=100)
    assert len(kinds(short)) == 72 and "48 held back by --avoid-text" in notes(short)


def test_vetoes_and_caps_hold_for_words(run, cli, tmp_path):
    done = run(want=["fox", "badger"])
    before = column(done, "id")
    (tmp_path / "no.txt").write_text(before[0])
    assert cli("select", Path(done), "--reject", tmp_path / "no.txt").returncode == 0
    assert column(done, "id")[:-1] == before[1:]
    assert earned(done) == {("fox", "fox"): 3, ("badger", "badger"): 3}
    names = [name for start in (100, 200, 300) for name in pictures([8] * 5, start)]
    (tmp_path / "sites.csv").write_text("file,site\n" + "".join(f"{name},{name[:3]}\n" for name in names))
    capped = run({"select.max_per": {"site": 1}}, want="fox", metadata=tmp_path / "sites.csv", out=tmp_path / "capped")
    assert earned(capped) == {("fox", "fox"): 3} and "Picked 3 for 'fox'" in notes(capped)


def test_words_alone_pick_only_what_fits_and_go_on_in_rounds(run, cli, tmp_path):
    first = run(seed_set=(), want=["fox", "giraffe"], budget=10, until="export")
    assert earned(first) == {("fox", "fox"): 10} and len(kinds(first)) == 10
    first.label(dict(zip(column(first, "id"), ["fox", "cub"] * 5, strict=True)))
    second = curate.run(after=first, budget=40, out=tmp_path / "second")
    assert earned(second) == {("fox", "fox"): 14} and len(kinds(second)) == 14
    assert cli("explain", Path(second), "0_100.png").returncode == 0
    trained = curate.run(
        after=first, out=tmp_path / "third", until="retrain", settings={"retrain.method": "classifier"}
    )
    assert trained["stages"]["retrain"]["counts"]["labelled"] == 10
    nothing = run(seed_set=(), want="giraffe", out=tmp_path / "nothing", until="export")
    assert not kinds(nothing) and "nothing like 'giraffe'" in notes(nothing)


def test_words_find_an_object_that_is_not_the_first_of_its_image(run, cli, tmp_path):
    rows = ["file,left,top,w,h"]
    for number in range(16):
        scene = Image.new("RGB", (144, 48))
        for place, kind in enumerate([0, *([3, 3] if number < 5 else [1, 2])]):
            scene.paste(picture(kind, 200 + 3 * number + place).resize((48, 48)), (48 * place, 0))
            rows.append(f"pool/{number}.png,{48 * place},0,{48 - place},48")
        write_folder(tmp_path / "pool", {f"{number}.png": encoded(scene)})
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    given = {"pool": tmp_path / "pool", "boxes": tmp_path / "boxes.csv", "budget": 8}

    def foxes(out):
        picks = [pick for pick in pq.read_table(out / "selection.parquet").to_pylist() if pick["words"]]
        cards = json.loads((out / "work/report/contents.json").read_text())["images"]
        for pick in picks:
            box = list(map(float, pick["object_box"].split()))
            assert box[0] > 0.3 and cards[f"pool/{pick['id']}"]["box"] == pytest.approx(box, abs=1e-3)
        return sorted(int(Path(pick["member"]).stem) for pick in picks)

    run(want=["a fox", "a giraffe"], avoid_text="a badger", **given)
    found = foxes(tmp_path / "run")
    assert len(set(found)) == 4 and max(found) < 5
    (tmp_path / "vetoes.txt").write_text(column(tmp_path / "run", "id")[-1])
    assert cli("select", tmp_path / "run", "--reject", tmp_path / "vetoes.txt").returncode == 0
    assert foxes(tmp_path / "run") == found
    run(want="a fox", seed_set=None, out=tmp_path / "alone", **given)
    assert foxes(tmp_path / "alone") == [0, 1, 2, 3, 4]


def test_a_class_is_no_search_and_a_slip_is_refused(run, passes, tmp_path):
    seed = write_folder(tmp_path / "seed", {f"{KINDS[int(n[0])]}/{n}": data for n, data in pictures([9, 6, 3]).items()})
    labelled = {"seed_set": seed, "seed_labels": seed}
    run(want="Otter", **labelled)
    for slip in ("oter", "boats", "herron", "boat 2", "goat"):
        with pytest.raises(curate.InputError, match=r"Did you mean .* say more"):
            run(want=slip, **labelled)
    assert not passes
    done = run(want=["otter", "fox"], **labelled)
    assert earned(done) == {("fox", "fox"): 4} and "'fox' is none of your classes" in notes(done)


def test_wrong_words_and_a_missing_extra_are_refused_before_any_work(run, monkeypatch, tmp_path):
    with pytest.raises(curate.InputError, match="both --want and --avoid-text"):
        run(want="fox", avoid_text="Fox")
    monkeypatch.setattr(word_model, "find_spec", lambda name: None)
    with pytest.raises(curate.InputError, match=r"open-world-curate\[words\]"):
        run(want="fox")
    assert not (tmp_path / "run").exists()


def test_a_run_without_words_imports_nothing_for_them():
    code = "import sys, curate.pipeline, curate.estimate; assert not {'transformers', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manuals_commands_run(task, model, tiny_flags, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").symlink_to(task / "seed")
    Path("web").symlink_to(task / "pool")
    flags = [word for name, value in model.items() for word in ("--set", f"{name}={value}")]
    page = (Path(__file__).parents[2] / "docs/words.md").read_text()
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("\\\n", " ").splitlines():
        _, *words = shlex.split(line)
        starts = words[0] in ("run", "estimate") and "--after" not in words
        done = cli(*words, *([*flags, *tiny_flags, "--set", "score.ecle=false"] if starts else ()))
        assert done.returncode == 0, f"{line}\n{done.stderr}"
        assert words[0] != "estimate" or "seen by the model for words" in done.stdout
    assert set(kinds("runs/foxes")) == {"fox"}
