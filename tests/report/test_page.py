import io
import json
import re
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import curate
from curate.report import charts, pool_stats, thumbnails
from curate.report import contents as contents_module
from curate.report.explain import explain
from curate.report.outcomes import FILTERED, STRAY
from curate.report.page import write_report
from curate.runfolder.embeddings import read_all, vectors_of
from curate.runfolder.record import Run
from curate.selection.strategies import STRATEGIES
from curate.stages.filter.output import REASONS
from curate.workers import Workers
from tests.pictures import column, encoded, picture, write_folder
from tests.report.helpers import LABEL, cards, clustered_run, contents, data, labelled_sets, page, shown, words

PLAIN = {"score.ecle": False}


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b.resize(a.size), float)).mean()


def test_every_pool_image_is_counted_once(mixed):
    found, scores = contents(mixed), pq.read_table(mixed / "scores").to_pylist()
    assert sum(found["fates"].values()) == len(scores) == 58
    assert [found["fates"][name] for name in ("picked", "filtered", "fails_condition")] == [12, 4, 1]
    related = Counter(row["concept"] for row in scores if row["on_target"] and not row["filtered"])
    narrow = cards(mixed, found["passed_over"]["fails_condition"])[0]["concept"]
    for each in found["concepts"]:
        assert each["added"] + each["unchosen"] + (each["number"] == narrow) == related[each["number"]]
    assert "12 images picked from a pool of 58" in words(mixed)
    assert "1 input could not be read" in words(mixed) and "pool/broken.png" in words(mixed)


def test_the_first_screen_needs_no_manual(curate_run, tmp_path):
    curate_run(PLAIN)
    first = words(tmp_path / "run").partition("A concept is rare if")[0]
    assert "called seed images" in first and "called concepts" in first
    assert not re.search("strategy|seed set|off target|condition|veto|probe", first, re.IGNORECASE)


def test_rare_concepts_come_first_and_say_why_they_got_no_more(mixed):
    concepts = contents(mixed)["concepts"]
    sizes = [concept["size"] for concept in concepts]
    assert sizes == sorted(sizes) and sum(sizes) == 45
    names = {"0": "heron", "1": LABEL, "2": "wren"}
    worth = {row["id"]: row["worth"] for row in pq.read_table(mixed / "scores").to_pylist()}
    others = cards(mixed, [key for fate in ("common", "outranked") for key in contents(mixed)["passed_over"][fate]])
    for concept in concepts:
        assert concept["name"].startswith(names[cards(mixed, concept["seed"])[0]["name"].removeprefix("seed/")[0]])
        left = sorted((worth[card["id"]] for card in others if card["concept"] == concept["number"]), reverse=True)
        assert [worth[card["id"]] for card in cards(mixed, concept["left"])] == left[:2]
        assert concept["why_not_more"].startswith(f"{len(left)} " if left else "Nothing ")
    assert "Look elsewhere. The pool has nothing usable that looks like these. wren" in words(mixed)


def test_strays_are_shown_as_such_and_are_no_rare_concept(tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 64))
    for name, sizes in (("seed", [30, 30, 6, 1]), ("pool", 40)):
        np.save(tmp_path / f"{name}.npy", rng.normal(centres.repeat(sizes, axis=0), 0.3))
    root = tmp_path / "run"
    curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 10, root)
    (stray,) = cards(root, contents(root)["strays"])
    assert [stray["id"]] == column(root, "id", "strays.parquet") and stray["name"] == "seed.npy/66"
    assert sum(each["size"] for each in contents(root)["concepts"]) == 66 and contents(root)["unfilled_count"] == 0
    assert "but for 1 stray that is unlike" in words(root) and "Strays among your images 1" in words(root)
    about = explain(Run.read(str(root)), stray["id"])
    assert about["stray"] and all("concept" not in each and STRAY in each["reason"] for each in (about, stray))


def test_a_kind_that_the_seed_set_lacks_is_shown_as_unrelated(tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 64))
    for name, sizes in (("seed", [30, 30, 6, 0]), ("pool", 40)):
        np.save(tmp_path / f"{name}.npy", rng.normal(centres.repeat(sizes, axis=0), 0.3))
    root = tmp_path / "run"
    curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 10, root)
    assert contents(root)["fates"]["off_target"] == 40 and "Like no concept 40" in words(root)
    for card in cards(root, contents(root)["passed_over"]["off_target"]):
        assert card["concept"] is None and card["reason"] == "Looks unrelated to your images."


def test_every_filter_reason_has_its_wording():
    assert FILTERED.keys() == set(REASONS)


def test_every_rare_concept_without_a_pick_is_named(tmp_path):
    root = clustered_run(tmp_path, [30, 30, 4, 4, 3, 3], budget=1)
    advice = words(root).partition("What to collect next")[2].partition("All concepts")[0]
    unfilled = [each for each in contents(root)["concepts"] if each["rare"] and not each["added"]]
    assert any(each["unchosen"] for each in unfilled) and "--budget 2" in advice
    assert all(f"Concept {each['number']} " in advice for each in unfilled)


@pytest.mark.parametrize("labelled", [True, False])
def test_rare_has_one_meaning_and_a_guess_sounds_like_one(mixed, curate_run, tmp_path, labelled):
    root = mixed if labelled else curate_run(PLAIN) and tmp_path / "run"
    found = contents(root)
    average = np.mean([each["size"] for each in found["concepts"]])
    rare = {each["number"]: each["size"] < average for each in found["concepts"]}
    assert {each["number"]: each["rare"] for each in found["concepts"]} == rare
    assert all(rare[card["concept"]] for card in cards(root, found["passed_over"]["outranked"]))
    assert not any(rare[card["concept"]] for card in cards(root, found["passed_over"]["common"]))
    guessed = cards(root, found["picks"] + found["passed_over"]["outranked"] + found["passed_over"]["common"])
    assert {rare[card["concept"]] for card in guessed if card["concept"] is not None} == {True, False}
    for card in (card for card in guessed if card["concept"] is not None):
        name = found["concept_names"][str(card["concept"])]
        assert card["reason"].startswith(
            f"Looks most like {name}, which is {'rare' if rare[card['concept']] else 'common'}"
        )
        assert labelled or name == f"Concept {card['concept']}"


def test_pictures_are_those_of_their_names(mixed):
    found = contents(mixed)
    for key, card in found["images"].items():
        if not key.startswith("exclude/"):
            assert difference(shown(mixed, key), Image.open(mixed.parent / card["name"])) < 4
    originals = {group["reason"]: cards(mixed, group["examples"])[0].get("original") for group in found["filtered"]}
    originals = {reason: key and found["images"][key]["name"] for reason, key in originals.items()}
    assert originals.pop("copy") in ("pool/a/0_100.png", "pool/copy.jpg")
    assert originals == {"seed copy": "seed/0_1.png", "excluded copy": "test.tar/0_900.png", "junk: flat": None}


def test_the_seed_images_beside_an_image_are_its_nearest(mixed):
    vectors = {}
    for role in ("seed", "pool"):
        table = read_all(Run.read(str(mixed)), role, ["id", "embedding"])
        vectors |= zip((f"{role}/{image}" for image in table["id"].to_pylist()), vectors_of(table), strict=True)
    assert [card["near"][0] for card in cards(mixed)] == [f"seed/{image}" for image in column(mixed, "nearest_seed_id")]
    assert {len(card["near"]) for card in cards(mixed)} == {3}
    for card in cards(mixed, vectors.keys() & data(mixed)["images"].keys()):
        own = vectors[card["key"]]
        best = sorted((own @ vector for key, vector in vectors.items() if key[0] == "s" and key != card["key"]))[::-1]
        assert [own @ vectors[key] for key in card["near"]] == pytest.approx(best[: len(card["near"])], abs=5e-3)
        assert card["near"] or card["key"].startswith("seed/")


def test_a_filter_reason_that_the_page_does_not_know_is_shown_as_it_is(copied):
    table = pq.read_table(copied / "filtered.parquet")
    names = {"excluded copy": "mirrored twin", "junk: flat": "too dark"}
    reasons = pa.array([names.get(reason, reason) for reason in table["reason"].to_pylist()])
    pq.write_table(table.set_column(3, "reason", reasons), copied / "filtered.parquet")
    run = Run.read(str(copied))
    counts = run.stages["score"].counts
    counts["filtered"] = {names.get(reason, reason): count for reason, count in counts["filtered"].items()}
    write_report(run, Workers(), afresh=True)
    assert "Too dark 1 Left out before picking: too dark. pool/flat.png" in words(copied)
    assert "The original is on the right. pool/leak.png test.tar/0_900.png" in words(copied)


@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if name != "fill"])
def test_each_strategy_gives_its_own_reasons(copied, cli, strategy):
    assert cli("select", copied, "--strategy", strategy, "--set", "score.views=2").returncode == 0
    picks = cards(copied)
    assert [pick["id"] for pick in picks] == column(copied, "id")
    assert all(pick["reason"].startswith(STRATEGIES[strategy].why_picked) for pick in picks)
    assert STRATEGIES[strategy].why_passed_over in words(copied)


def test_only_a_gain_that_is_a_worth_is_plotted_as_one(copied, cli):
    assert "What each further pick was worth" in words(copied)
    assert cli("select", copied, "--strategy", "mak", "--set", "score.views=2").returncode == 0
    assert "The score that this strategy gave" in words(copied) and "What each further pick was worth" not in words(
        copied
    )


def test_only_what_changed_is_made_again(copied, cli, monkeypatch):
    write_report(run := Run.read(str(copied)), Workers())
    assert copied.parent.name in words(copied)
    written, before = (copied / "report.html").stat().st_mtime_ns, data(copied)
    monkeypatch.setattr(thumbnails, "thumbnail", None)
    with monkeypatch.context() as patch:
        patch.setattr(charts, "flat_map", None)
        write_report(run, Workers())
        assert (copied / "report.html").stat().st_mtime_ns == written
        run.stages["select"].notes.append("A later note.")
        run.stages["score"].notes.append("A later note.")
        write_report(run, Workers())
        assert words(copied).count("A later note.") == 1 and data(copied) == before
    assert cli("report", copied).stdout.strip() == str(copied / "report.html")
    assert data(copied) == before


def test_results_show_only_while_they_are_current(curate_run, cli, tmp_path):
    root, settings = tmp_path / "run", PLAIN | {"retrain.epochs": 2, "compare.repeats": 2, "compare.strategies": "fill"}
    curate_run(settings, until="evaluate", **labelled_sets(tmp_path))
    assert cli("compare", root).returncode == 0
    linear = json.loads((root / "evaluation.json").read_text())["measures"]["linear"]
    (verdict,) = json.loads((root / "comparison.json").read_text())["verdicts"]
    results = [f"from {linear['start']['all']:.1f}% to {linear['retrained']['all']:.1f}%", verdict, "Loss It should"]
    assert all(text in words(root) for text in results)
    assert cli("select", root, "--budget", 5).returncode == 0
    assert (root / "evaluation.json").exists()
    assert not any(text in words(root) for text in results) and "The measurement is out of date" in words(root)
    assert re.search("curate retrain RUN curate evaluate RUN curate compare RUN (?!--)", words(root))


def test_images_that_are_gone_become_placeholders_until_they_are_back(curate_run, task, cli, tmp_path):
    inputs, root = shutil.copytree(task, tmp_path / "inputs"), tmp_path / "run"
    curate_run(PLAIN, seed_set=inputs / "seed", pool=inputs / "pool")
    whole = data(root)
    shutil.rmtree(root / "work" / "report")
    (inputs / "pool").rename(inputs / "moved")
    seed_key = whole["images"][whole["picks"][0]]["near"][0]
    seed = inputs / whole["images"][seed_key]["name"]
    seed.write_bytes((original := seed.read_bytes()) + b"changed")
    assert cli("report", root).returncode == 0
    gone = whole["pictures"].keys() - data(root)["pictures"].keys()
    assert gone == {seed_key} | {key for key in whole["images"] if key.startswith("pool/")}
    assert f"{len(gone)} images had moved" in words(root)
    (inputs / "moved").rename(inputs / "pool")
    seed.write_bytes(original)
    assert cli("report", root).returncode == 0
    assert data(root) == whole and "had moved" not in words(root)


def test_pictures_of_another_size_serve_once_the_images_are_gone(curate_run, task, cli, tmp_path, monkeypatch):
    inputs, root = shutil.copytree(task, tmp_path / "inputs"), tmp_path / "run"
    curate_run(PLAIN, seed_set=inputs / "seed", pool=inputs / "pool")
    before = data(root)
    shutil.rmtree(inputs)
    monkeypatch.setattr(thumbnails, "MOST_BYTES", 5000)
    assert cli("report", root).returncode == 0
    assert data(root) == before


def test_a_picture_is_whole_and_as_large_as_its_bytes_allow():
    rng = np.random.default_rng(0)
    for size in [(900, 300), (200, 700), (20_000, 2), (1, 1), *rng.integers(1, 500, (12, 2)).tolist()]:
        noise = Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8))
        limit = int(rng.choice([400, 3000, 30_000]))
        made = thumbnails.thumbnail(encoded(noise, "BMP"), None, limit)
        width, height = Image.open(io.BytesIO(made)).size
        assert len(made) <= limit and width <= size[0]
        assert abs(width * size[1] - height * size[0]) <= sum(size)
    smooth = encoded(picture(0, 0).resize((1600, 1200)), "JPEG")
    assert Image.open(io.BytesIO(thumbnails.thumbnail(smooth, None, thumbnails.MOST_BYTES))).width > 800


def test_a_boxed_image_has_its_box_and_its_whole(curate_run, tmp_path):
    wide = Image.new("RGB", (144, 48))
    wide.paste(picture(1, 7), (96, 0))
    write_folder(tmp_path / "pool", {"wide.png": encoded(wide)})
    (tmp_path / "boxes.csv").write_text("path,xmin,ymin,xmax,ymax\nwide.png,96,0,144,48\n")
    curate_run(PLAIN, pool=tmp_path / "pool", boxes=tmp_path / "boxes.csv", strategy="random")
    (card,) = cards(tmp_path / "run")
    assert difference(shown(tmp_path / "run", card["key"]), picture(1, 7)) < 4
    assert shown(tmp_path / "run", f"{card['key']}/whole").size == (144, 48)
    assert card["box"] == pytest.approx([2 / 3, 0, 1, 1])


def test_a_large_run_is_sampled_and_says_so(curate_run, monkeypatch, tmp_path):
    for module, limits in (
        (
            contents_module,
            {"PICKS": 10, "CONCEPTS": 2, "UNFILLED": 0, "PAGE_BYTES": 50_000, "MAP_SEED": 5, "MAP_PICKS": 4},
        ),
        (pool_stats, {"MAP_POOL": 7, "EXAMPLES": 2}),
    ):
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)
    curate_run(budget=80, strategy="random")
    root = tmp_path / "run"
    ids = column(root, "id")
    ranks = [pick["rank"] for pick in cards(root)]
    assert ranks[:5] == [0, 1, 2, 3, 4] and ranks[-1] == 79 and len(ranks) <= 10 + 2 * 4
    assert [pick["id"] for pick in cards(root)] == [ids[rank] for rank in ranks]
    assert f"Shown are {len(ranks)} of the 80" in words(root) and "Rest of the pool: 7 of 40" in words(root)
    assert 35_000 < len(json.dumps(contents(root) | {"refs": None})) <= 50_000


def test_report_refuses_a_run_without_picks(curate_run, cli, tmp_path):
    curate_run(until="score")
    result = cli("report", tmp_path / "run")
    assert result.returncode == 2 and "curate select" in result.stderr


def test_the_policy_allows_nothing_from_outside(mixed):
    assert "default-src 'none'; img-src data:;" in page(mixed) and "http" not in words(mixed)


def test_axes_hold_their_values():
    rng = np.random.default_rng(0)
    for _ in range(200):
        values = rng.normal(rng.choice([0, 5, -3]), rng.choice([0, 1e-3, 1]), rng.integers(2, 900))
        chart = charts.line(np.arange(1, len(values) + 1), values * 10.0 ** rng.integers(-6, 6))
        points = np.array([point.split(",") for point in chart["points"].split()], float)
        assert len(points) <= charts.LINE_POINTS and points.min() >= 0 and points.max() <= 100
        assert 2 <= len({label for _, label in chart["y"]}) == len(chart["y"]) <= 7
    assert charts.line([1, 2, 3], [None, None, 1]) is None


def test_histograms_show_shares():
    chart = charts.histograms(pool_stats.histogram(np.array([0.0, 0, 0, 1])), pool_stats.histogram(np.array([1.0])))
    assert (chart["bars"][0], chart["bars"][-1], chart["y"][-1]) == ([75, 0], [25, 100], (100, "100%"))
