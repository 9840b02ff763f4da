"""To Label Studio and back.

`label_studio/` holds what Label Studio 1.23.2 exported for the run below. `tasks*` come from a project made of
`config.xml` and the exported tasks. In its editor, tasks 1, 2 and 7 were submitted as suggested, 3 turned down,
4 changed, 5 given a typed class, 6 skipped and 8 left alone. `uploaded*` come from a project with its own config, into
which four files of `picks/` were uploaded. The exports name images by a hash of their bytes, so `pool/` keeps those
very files: another Pillow writes other bytes for the same pixels.
"""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

import curate
from curate.data.annotations.label_studio import read_export
from curate.errors import InputError
from curate.runfolder.answers import labels_of
from curate.runfolder.record import Run
from tests.pictures import column, pictures, write_folder

FILES = Path(__file__).with_name("label_studio")
ODD = '$image <b>& "co"'
SUBMITTED = {"2_101": ODD, "0_100": "heron", "0_101": "not mine", "möwe 100": "heron", "0_102": "egret"}
SUBMITTED["möwe 101"] = "Möwe"
UPLOADED = {"0_100": "heron", "0_101": "not mine", "möwe 100": "Möwe"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tiny_settings):
    root = tmp_path_factory.mktemp("studio")
    seed = {f"{int(name[0])}/{name}": data for name, data in pictures([10, 6, 4]).items()}
    write_folder(root / "seed", seed)
    quoted = ["heron", "Möwe", '"{}"'.format(ODD.replace('"', '""'))]
    rows = "".join(f"{name},{quoted[int(name[0])]}\n" for name in seed)
    (root / "labels.csv").write_text(f"path,label\n{rows}", encoding="utf-8")
    write_folder(root / "pool", {file.name.replace("1_", "möwe "): file.read_bytes() for file in FILES.glob("pool/*")})
    settings = tiny_settings | {"export.format": "label-studio"}
    arguments = {"seed_labels": root / "labels.csv", "strategy": "random", "until": "export", "settings": settings}
    curate.run(root / "seed", root / "pool", 8, root / "run", **arguments)
    return root / "run"


@pytest.fixture
def run(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "run")


def answers(run):
    names = dict(zip(column(run, "id"), column(run, "member"), strict=True))
    return {names[image].removesuffix(".png"): label for image, label in labels_of(Run.read(str(run))).items()}


def rows_of(folder, content, name="export.json"):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return read_export(str(folder / name)).rows


def task(image, *labels, **more):
    results = ([{"from_name": "kind", "type": "choices", "value": {"choices": each}}] for each in labels)
    return {"id": 7, "data": {"image": image}, "annotations": [{"result": each} for each in results]} | more


def test_tasks_name_the_loose_picks_and_predict_the_suggestions(exported):
    tasks = json.loads((exported / "label-studio" / "tasks.json").read_bytes())
    assert [each["data"]["curate_id"] for each in tasks] == column(exported, "id")
    rows = zip(tasks, *(column(exported, name) for name in ("member", "suggested_label", "confidence")), strict=True)
    for each, member, label, confidence in rows:
        file = exported / unquote(each["data"]["image"].removeprefix("/data/local-files/?d="))
        assert file.read_bytes() == (exported.parent / "pool" / member).read_bytes()
        (prediction,) = each["predictions"]
        assert prediction["result"][0]["value"] == {"choices": [label]}
        assert prediction["score"] == pytest.approx(confidence, abs=1e-4)
    assert (exported / "label-studio" / "config.xml").read_bytes() == (FILES / "config.xml").read_bytes()


@pytest.mark.parametrize("name", sorted(path.name for path in FILES.iterdir() if path.suffix in (".csv", ".json")))
def test_real_exports_become_answers(run, cli, name):
    result = cli("label", run, FILES / name)
    assert result.returncode == 0, result.stderr
    assert answers(run) == (SUBMITTED if name.startswith("tasks") else UPLOADED)


def test_a_new_class_reaches_the_next_config_and_unsubmitted_tasks_take_nothing_back(run, cli):
    assert cli("label", run, FILES / "tasks.json").returncode == 0
    assert cli("label", run, FILES / "uploaded.csv").returncode == 0
    assert answers(run) == SUBMITTED | UPLOADED
    assert cli("export", run, "--format", "label-studio").returncode == 0
    assert "egret" in [each.get("value") for each in ElementTree.parse(run / "label-studio/config.xml").iter("Choice")]


def test_without_seed_labels_there_are_no_predictions(curate_run, cli, tmp_path):
    curate_run({"score.ecle": False})
    assert cli("export", tmp_path / "run", "--format", "label-studio").returncode == 0
    tasks = json.loads((tmp_path / "run" / "label-studio" / "tasks.json").read_bytes())
    assert len(tasks) == 12 and all(each.keys() == {"data"} for each in tasks)


def test_the_tasks_themselves_are_no_answers(run, cli):
    result = cli("label", run, run / "label-studio" / "tasks.json")
    assert result.returncode == 2 and "no submitted label" in result.stderr and answers(run) == {}


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/upload/12/0a1b2c3d-deadbeef-x.jpg", "deadbeef-x.jpg"),
        ("http://localhost:8080/data/upload/1/0a1b2c3d-caf%C3%A9.jpg", "café.jpg"),
        ("/storage-data/uploaded/?filepath=upload/3/0a1b2c3d-a.jpg", "a.jpg"),
        ("/data/local-files/?d=web%2Fa+b%20c.jpg", "web/a+b c.jpg"),
        ("https://host/web/a%20b.jpg?signature=1", "web/a b.jpg"),
        ("s3://bucket/deadbeef-a.jpg", "s3://bucket/deadbeef-a.jpg"),
    ],
)
def test_prefixes_are_taken_off(tmp_path, address, name):
    assert rows_of(tmp_path, [task(address, ["heron"])]) == [[name, "heron"]]


def test_two_labels_for_one_image_are_refused_unless_one_is_the_ground_truth(tmp_path):
    assert rows_of(tmp_path, [task("a.jpg", ["heron"], ["heron"])]) == [["a.jpg", "heron"]]
    flat = 'annotation_id,annotator,id,image,kind\n1,1,7,a.jpg,"{""choices"": [""heron"", ""wren""]}"\n'
    disputed = task("a.jpg", ["heron"], ["wren"])
    for content in ([disputed], [task("a.jpg", ["heron", "wren"])], flat):
        with pytest.raises(InputError, match="task 7: the image has the labels 'heron' and 'wren'"):
            rows_of(tmp_path, content, "export.csv" if content == flat else "export.json")
    disputed["annotations"][1]["ground_truth"] = True
    assert rows_of(tmp_path, [disputed]) == [["a.jpg", "wren"]]


def test_a_label_that_came_with_the_task_is_no_answer(tmp_path):
    given = task("a.jpg", ["wren"], data={"image": "a.jpg", "label": "heron"})
    assert rows_of(tmp_path, [given]) == [["a.jpg", "wren"]]
    flat = "Annotation ID,Annotator,Image,Label,Choice\n1,1,a.jpg,{},wren\n"
    assert rows_of(tmp_path, flat.format(""), "export.csv") == [["a.jpg", "wren"]]
    with pytest.raises(InputError, match="any of label, choice could hold the class"):
        rows_of(tmp_path, flat.format("heron"), "export.csv")


@pytest.mark.parametrize(
    ("content", "words"),
    [('[{"data": {"image": "a.j', "cut short"), ("[{}, 3]", "not as Label Studio"), ("[]", "no submitted label")],
)
def test_broken_files_are_named(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        rows_of(tmp_path, content)
