import json
import shutil

import numpy as np
import pytest

from curate.errors import InputError
from curate.pipeline import bring_up_to_date
from curate.runfolder.record import Run
from curate.settings.load import changed
from curate.stages.base import Command
from curate.stages.compare import stage as compare
from curate.stages.evaluate import probe_sets
from curate.stages.evaluate import stage as evaluate
from curate.training import regimes
from curate.workers import Workers
from tests.pictures import column, pictures, write_folder


def evaluated(run):
    bring_up_to_date(evaluate.Evaluate(run, Workers(), Command()))


def compared(run, picks=(), pool_labels=None):
    bring_up_to_date(compare.Compare(run, Workers(), Command(pick_lists=tuple(picks), pool_labels=pool_labels)))


@pytest.fixture
def run(curate_run, labelled, tmp_path):
    curate_run({"score.ecle": False}, eval_train=labelled / "train", eval_test=labelled / "test")
    return Run.read(str(tmp_path / "run"))


def result(run, name):
    with open(run.path(name)) as file:
        return json.load(file)


def with_inputs(run, **inputs):
    run.inputs = run.inputs.model_copy(update={name: value and str(value) for name, value in inputs.items()})
    return run


def label_table(path, names):
    path.write_text("path,label\n" + "".join(f"{name},kind{name[0]}\n" for name in names))
    return str(path)


def test_evaluate_measures_both_encoders(curate_run, labelled, tmp_path):
    curate_run(until="evaluate", eval_train=labelled / "train", eval_test=labelled / "test")
    run = Run.read(str(tmp_path / "run"))
    record = result(run, "evaluation.json")
    assert record["groups"]["seed_images"] == {"kind0": 20, "kind1": 6, "kind2": 2}
    for probe in ("linear", "few_shot", "knn"):
        start, retrained = (record["measures"][probe][name] for name in ("start", "retrained"))
        assert start["all"] > 80 and None not in start.values()
        assert retrained["against"]["start"]["mean"] == pytest.approx(retrained["all"] - start["all"], abs=0.02)
    assert "the probe's predictions" in evaluate.summary_lines(run)[-1]


def test_evaluate_embeds_only_what_the_run_lacks(run, monkeypatch):
    read, real = [], probe_sets.read_crops
    monkeypatch.setattr(probe_sets, "read_crops", lambda crops: read.extend(crops) or real(crops))
    probing = probe_sets.Probing(run, Workers())
    _, reused = probing.start
    assert read == probing.sets.train.crops
    shutil.rmtree(run.path("work", "probes"))
    monkeypatch.setattr(probe_sets, "_embedded", lambda run: {})
    np.testing.assert_allclose(probe_sets.Probing(run, Workers()).start[1].x, reused.x, atol=1e-3)


def test_evaluate_takes_tables_and_needs_no_retraining(run, tmp_path):
    train, test = pictures([4] * 3, 1000), pictures([4] * 4, 2000)
    write_folder(tmp_path / "a", train | {"0_2000.png": test["0_2000.png"], "0_0.png": b"broken"})
    write_folder(tmp_path / "b", test)
    table = tmp_path / "labels.csv"
    rows = [f"{file.parent.name}/{file.name},kind{file.name[0]}\n" for file in tmp_path.glob("[ab]/*")]
    table.write_text("path,label\n" + "".join(rows))
    seed_labels = label_table(tmp_path / "seed.csv", pictures([3, 6, 2]))
    with_inputs(run, eval_train=tmp_path / "a", eval_test=tmp_path / "b", eval_labels=table, seed_labels=seed_labels)
    evaluated(run)
    record = result(run, "evaluation.json")
    assert (record["train"], record["test"], list(record["measures"]["linear"])) == (12, 12, ["start"])
    assert record["groups"]["from"] == "the seed labels" and record["groups"]["seed_images"]["kind0"] == 3
    assert len(run.stages["evaluate"].notes) == 3  # the broken image, the copy of a test image, the unknown class


def test_evaluate_refuses_sets_that_cannot_be_probed(run, labelled, task, tmp_path):
    shutil.copytree(labelled / "train/kind0", tmp_path / "other/cat")
    shutil.copytree(labelled / "train/kind1", tmp_path / "other/dog")
    for train, message in [
        (None, "--eval-train"),
        (labelled / "test", "two separate sets"),
        (task / "seed", "no labelled image"),
        (tmp_path / "other", "none in common"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluated(with_inputs(run, eval_train=train))


def test_compare_trains_all_alike_and_resumes(run, monkeypatch):
    trainings, train = [], regimes.train

    def counted(settings, encoder, data, *arguments, **keywords):
        trained = train(settings, encoder, data, *arguments, **keywords)
        trainings.append((len(data), len(trained.history["loss"]), trained.plan.learning_rate))
        return trained

    monkeypatch.setattr(regimes, "train", counted)
    run.settings = changed(run.settings, {"compare.strategies": ["random"], "compare.repeats": 2})
    compared(run)
    assert [images for images, *_ in trainings] == [28, 40, 40] * 2 and len({each[1:] for each in trainings}) == 1
    assert "random again has no measurable gain over random picks" in compare.summary_lines(run)[-1]
    compared(run, picks=[f"mine={run.path('selection.parquet')}"])
    assert len(trainings) == 8
    assert list(result(run, "comparison.json")["measures"]["knn"])[1:] == [
        "seed only",
        "random",
        "random again",
        "mine",
    ]


def test_compare_sets_each_arm_against_the_start_and_says_when_the_guard_held_back(run):
    changes = {"compare.strategies": ["fill"], "compare.repeats": 2, "retrain.learning_rate": 10.0}
    run.settings = changed(run.settings, changes)
    compared(run)
    linear = result(run, "comparison.json")["measures"]["linear"]
    assert [list(linear[name].get("against", ())) for name in linear] == [
        ["start", "seed only", "random"][:count] for count in range(4)
    ]
    gain = linear["fill"]["all"] - linear["start"]["all"]
    assert linear["fill"]["against"]["start"]["mean"] == pytest.approx(gain, abs=0.02)
    assert "The guard lowered the trained weights' share in 2 of fill's trainings." in run.stages["compare"].notes


def test_trained_and_rehearsed_figures_share_one_table(run, tmp_path):
    pool = [name for start in (100, 200, 300) for name in pictures([8] * 5, start)]
    run.settings = changed(run.settings, {"compare.strategies": ["fill"], "compare.repeats": 2})
    compared(run, pool_labels=label_table(tmp_path / "all.csv", [*pictures([20, 6, 2]), *pool]))
    rows = [line for line in compare.summary_lines(run) if line.startswith("  fill")]
    assert [row.count("[") for row in rows] == [3, 3, 3, 2]
    assert len(set(map(len, rows))) == 1


def test_the_rehearsal_rewards_picks_of_a_missing_class(run, labelled, tmp_path):
    # The test gains a class that the seed set lacks, so only picks of that class can help.
    shutil.copytree(labelled / "test", tmp_path / "test")
    write_folder(tmp_path / "test/kind3", pictures([0, 0, 0, 12], 2000))
    pool = [name for start in (100, 200, 300) for name in pictures([8] * 5, start)]
    table = label_table(tmp_path / "all.csv", [*pictures([20, 6, 2]), *pool])
    for kind in "34":
        (tmp_path / f"kind{kind}.txt").write_text("\n".join(name for name in pool if name[0] == kind))
    run.settings = changed(run.settings, {"compare.strategies": ["fill"], "compare.train": False})
    lists = [str(tmp_path / "kind3.txt"), str(tmp_path / "kind4.txt")]
    compared(with_inputs(run, eval_train=None, eval_test=tmp_path / "test"), lists, table)
    record = result(run, "comparison.json")
    figures = record["measures"]["labelled"]
    assert record["picks"]["kind3"] == record["picks"]["fill"] == [len(column(run.root, "id"))] * 3
    assert figures["kind3"]["against"]["seed only"]["verdict"] == "better"
    assert figures["kind4"]["all"] == figures["seed only"]["all"] <= 75
    with pytest.raises(InputError, match="Two contenders"):
        compared(run, [f"fill={lists[0]}"], table)
