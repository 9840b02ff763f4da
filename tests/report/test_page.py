import base64
import json
import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from curate.report import charts, pool_stats, thumbnails
from curate.report import contents as contents_module
from curate.report.page import write_report
from curate.runfolder.record import Run
from curate.selection.strategies import STRATEGIES
from curate.workers import Workers
from tests.pictures import column, encoded, picture, pictures, write_folder
from tests.report.helpers import LABEL, contents, data, page, shown, words

PLAIN = {"score.ecle": False}


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b.resize(a.size), float)).mean()


def test_every_pool_image_is_counted_once(mixed):
    found, scores = contents(mixed), pq.read_table(mixed / "scores").to_pylist()
    assert sum(found["fates"].values()) == len(scores) == 58
    assert [found["fates"][name] for name in ("picked", "filtered", "fails_condition")] == [12, 4, 1]
    related = Counter(row["concept"] for row in scores if row["on_target"] and not row["filtered"])
    assert {each["number"]: each["supply"] for each in found["concepts"] if each["supply"]} == related
    assert "12 images picked from a pool of 58" in words(mixed)
    assert "1 input skipped" in words(mixed) and "pool/broken.png" in words(mixed)


def test_concepts_go_from_common_to_rare_and_name_what_the_pool_lacks(mixed):
    found = contents(mixed)
    sizes = [concept["size"] for concept in found["concepts"]]
    assert sizes == sorted(sizes, reverse=True) and sum(sizes) == 45
    names = {"0": "heron", "1": LABEL, "2": "wren"}
    for concept in found["concepts"]:
        assert concept["name"].startswith(names[concept["seed"][0]["name"].removeprefix("seed/")[0]])
    assert [concept["name"] for concept in found["unfilled"] if concept["name"].startswith("wren")]
    assert all(concept["rare"] and not concept["supply"] for concept in found["unfilled"])


def test_pictures_are_those_of_their_names(mixed):
    found = contents(mixed)
    assert [pick["seed"]["name"] for pick in found["picks"]] == [
        f"seed/{member}" for member in column(mixed, "nearest_seed_member")
    ]
    for image in (each for pick in found["picks"] for each in (pick, pick["seed"])):
        assert difference(shown(mixed, image), Image.open(mixed.parent / image["name"])) < 4
    originals = {group["reason"]: group["examples"][0].get("original", {}).get("name") for group in found["filtered"]}
    assert originals.pop("copy") in ("pool/a/0_100.png", "pool/copy.jpg")
    assert originals == {"seed copy": "seed/0_1.png", "excluded copy": "test.tar/0_900.png", "junk: flat": None}


@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if name != "fill"])
def test_each_strategy_gives_its_own_reasons(copied, cli, strategy):
    assert cli("select", copied, "--strategy", strategy, "--set", "score.views=2").returncode == 0
    picks = data(copied)["picks"]
    assert [pick["id"] for pick in picks] == column(copied, "id")
    assert all(pick["reason"].startswith(STRATEGIES[strategy].why_picked) for pick in picks)
    assert STRATEGIES[strategy].why_passed_over in words(copied)


def test_only_a_gain_that_is_a_worth_is_plotted_as_one(copied, cli):
    assert "Gain against budget" in words(copied)
    assert cli("select", copied, "--strategy", "mak", "--set", "score.views=2").returncode == 0
    assert "Score against budget" in words(copied) and "Gain against budget" not in words(copied)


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
        write_report(run, Workers())
        assert "A later note." in words(copied) and data(copied) == before
    assert cli("report", copied).stdout.strip() == str(copied / "report.html")
    assert data(copied) == before


def test_results_show_only_while_they_are_current(curate_run, cli, tmp_path):
    for name, start in (("train", 1000), ("test", 2000)):
        write_folder(tmp_path / name, {f"k{file[0]}/{file}": data for file, data in pictures([6] * 3, start).items()})
    root, settings = tmp_path / "run", PLAIN | {"retrain.epochs": 2, "compare.repeats": 2, "compare.strategies": "fill"}
    curate_run(settings, until="evaluate", eval_train=tmp_path / "train", eval_test=tmp_path / "test")
    assert cli("compare", root).returncode == 0
    linear = json.loads((root / "evaluation.json").read_text())["measures"]["linear"]
    (verdict,) = json.loads((root / "comparison.json").read_text())["verdicts"]
    results = [f"from {linear['start']['all']:.1f}% to {linear['retrained']['all']:.1f}%", verdict, "Loss It should"]
    assert all(text in words(root) for text in results)
    assert cli("select", root, "--budget", 5).returncode == 0
    assert (root / "evaluation.json").exists()
    assert not any(text in words(root) for text in results) and "Not measured yet" in words(root)


def test_images_that_are_gone_become_placeholders_until_they_are_back(curate_run, task, cli, tmp_path):
    inputs, root = shutil.copytree(task, tmp_path / "inputs"), tmp_path / "run"
    curate_run(PLAIN, seed_set=inputs / "seed", pool=inputs / "pool")
    whole = data(root)
    shutil.rmtree(root / "work" / "report")
    (inputs / "pool").rename(inputs / "moved")
    seed = inputs / whole["picks"][0]["seed"]["name"]
    seed.write_bytes((original := seed.read_bytes()) + b"changed")
    assert cli("report", root).returncode == 0
    gone = {number for number, picture in enumerate(data(root)["pictures"]) if picture is None}
    assert {pick["picture"] for pick in whole["picks"]} <= gone
    assert {pick["seed"]["name"] for pick in whole["picks"] if pick["seed"]["picture"] in gone} == {f"seed/{seed.name}"}
    assert f"{len(gone)} images had moved" in words(root)
    (inputs / "moved").rename(inputs / "pool")
    seed.write_bytes(original)
    assert cli("report", root).returncode == 0
    assert data(root) == whole and "had moved" not in words(root)


def test_a_boxed_image_shows_its_box(curate_run, tmp_path):
    wide = Image.new("RGB", (144, 48))
    wide.paste(picture(1, 7), (96, 0))
    write_folder(tmp_path / "pool", {"wide.png": encoded(wide)})
    (tmp_path / "boxes.csv").write_text("path,xmin,ymin,xmax,ymax\nwide.png,96,0,144,48\n")
    curate_run(PLAIN, pool=tmp_path / "pool", boxes=tmp_path / "boxes.csv", strategy="random")
    assert difference(shown(tmp_path / "run", data(tmp_path / "run")["picks"][0]), picture(1, 7)) < 4


def test_a_large_run_is_sampled_and_says_so(curate_run, monkeypatch, tmp_path):
    for module, limits in (
        (contents_module, {"PICKS": 10, "CONCEPTS": 2, "MAP_SEED": 5, "MAP_PICKS": 4}),
        (pool_stats, {"MAP_POOL": 7, "EXAMPLES": 2}),
        (thumbnails, {"ALL_BYTES": 6000}),
    ):
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)
    curate_run(budget=80, strategy="random")
    root = tmp_path / "run"
    found, ids = contents(root), column(root, "id")
    ranks = [pick["rank"] for pick in found["picks"]]
    assert ranks[:5] == [0, 1, 2, 3, 4] and ranks[-1] == 79 and len(ranks) <= 10 + 2 * 4
    assert [pick["id"] for pick in found["picks"]] == [ids[rank] for rank in ranks]
    assert f"Shown are {len(ranks)} of the 80" in words(root) and "Rest of the pool: 7 of 40" in words(root)
    assert 3000 < sum(len(base64.b64decode(picture)) for picture in found["pictures"]) <= 6000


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
