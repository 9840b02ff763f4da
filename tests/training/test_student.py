"""Distilling the encoder into a student: targets, the guard, and every command that takes one."""

import copy
import json
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from sklearn.linear_model import Ridge

from curate.data.decode import padded, square
from curate.errors import InputError
from curate.models.encoder import build_encoder, save_encoder
from curate.models.inference import Embedder, pixels
from curate.runfolder.record import Run
from curate.scoring.neighbours.search import unit
from curate.settings import EncoderSettings, Retrain, Settings
from curate.settings.keys import hashed
from curate.settings.load import changed
from curate.stages.common.encoder import embedded_with, load_embedder
from curate.stages.evaluate.probe_sets import Probing
from curate.stages.retrain import training_key
from curate.stages.score import fitted_of
from curate.training import regimes
from curate.training.batches import TrainingSet, shuffled_passes
from curate.training.loop import Trainer
from curate.training.method import Batch
from curate.training.methods.distil import Distillation, aligned
from curate.training.student import keep_depthwise_in_float32
from curate.training.student_guard import StudentGuard, held_out_rows, neighbour_likeness, read_out
from curate.training.teacher import UPRIGHT, Teacher, centred
from curate.workers import Workers
from tests.pictures import pictures
from tests.training.helpers import CPU, RESNET, saved_vit, training_set, with_places
from tests.training.test_distributed import in_two_processes
from tests.training.test_measuring import compared, evaluated, label_table, result

IN_FLOAT32 = Retrain(precision="float32")


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    """A tiny network with batch norm and depthwise convolutions, which stands in for a pretrained one."""
    folder = tmp_path_factory.mktemp("student")
    torch.manual_seed(0)
    encoder = build_encoder(EncoderSettings(model="test_efficientnet", pretrained=False, image_size=32))
    torch.optim.swa_utils.update_bn([F.interpolate(torch.rand(64, 3, 3, 3), 32)], encoder)
    save_encoder(encoder, str(folder))
    return f"local-dir:{folder}"


def test_a_student_changes_the_defaults_and_no_old_key():
    distilling = changed(Settings(), {"retrain.student": "resnet18"})
    assert (distilling.retrain.method, distilling.retrain.blend) == ("distil", 1)
    assert changed(distilling, {"retrain.method": "simclr"}).retrain.blend == 0.5
    assert hashed(changed(distilling, {"retrain.student": ""}).retrain) == hashed(Retrain())
    assert "student" not in hashed(Retrain()) and hashed(Retrain())["method"] == "simclr"


def test_alignment_keeps_angles_and_undoes_a_rotation():
    torch.manual_seed(0)
    features = F.normalize(torch.randn(30, 8), dim=1)
    rotation = torch.linalg.qr(torch.randn(8, 8))[0]
    torch.testing.assert_close(aligned(features @ rotation, features), features)
    targets = F.normalize(torch.randn(30, 5), dim=1)
    moved = aligned(targets, features)
    torch.testing.assert_close(moved @ moved.T, targets @ targets.T)


@pytest.mark.parametrize(("count", "size"), [(2, 32), (7, 3), (100, 32)])
def test_shuffled_passes_are_whole_and_repeat_no_row_in_a_batch(count, size):
    batches = shuffled_passes(np.arange(count), size, 9, np.random.default_rng(0))
    assert len(batches) == 9 and all(2 <= len(set(rows)) == len(rows) <= size for rows in batches)
    assert sorted(np.concatenate(batches)[:count]) == list(range(count))


@pytest.mark.parametrize(("seed", "picks", "held"), [(450, 1000, (45, 0)), (20, 1000, (2, 30)), (5, 4, (0, 0))])
def test_held_out_images_are_from_the_seed_set_where_it_can_spare_them(seed, picks, held):
    rows = held_out_rows(np.arange(seed + picks) >= seed, 0)
    assert ((rows < seed).sum(), (rows >= seed).sum()) == held


def test_depthwise_layers_in_float32_compute_the_same(student):
    network, x = timm.create_model(student, pretrained=True).eval(), torch.rand(2, 3, 32, 32)
    before, names = network(x), list(network.state_dict())
    keep_depthwise_in_float32(network)
    assert torch.equal(network(x), before) and list(network.state_dict()) == names


def test_a_teacher_embeds_an_image_once_and_gives_the_same_targets_in_any_company(tmp_path, monkeypatch):
    data, embedded, embed = with_places(training_set(12)), [], Embedder.__call__
    fresh, shared = (Teacher.of(IN_FLOAT32, saved_vit(tmp_path), CPU) for _ in range(2))
    expected = fresh.lesson(data.images, data.places, pretrained=True)
    monkeypatch.setattr(Embedder, "__call__", lambda self, x: embedded.append(len(x)) or embed(self, x))
    shared.lesson(data.images[4:], data.places[4:], pretrained=True)
    found = shared.lesson(data.images, data.places, pretrained=True)
    torch.testing.assert_close((found.taught, found.start), (expected.taught, expected.start))
    assert embedded == [8, 8, 8, 4, 4, 4] and found.start.shape == (12, 64)


@pytest.mark.parametrize(("size", "close_size"), [(16, 32), (48, 48)])
@pytest.mark.parametrize("turned", [False, True])
def test_the_close_look_is_the_mean_over_views_at_the_pretrained_size_or_more(student, size, close_size, turned):
    data = with_places(training_set(12))
    teacher = Teacher.of(IN_FLOAT32, EncoderSettings(model=student, image_size=size), CPU)
    taught = teacher.lesson(data.images, data.places, pretrained=True, turned=turned).taught
    x = pixels([square(image, close_size) for image in data.images]) / 255
    views = [x, x.rot90(dims=(2, 3)), x.flip(2), x.mT.flip(2, 3)] if turned else [x, x.flip(3)]
    network = build_encoder(EncoderSettings(model=student, image_size=close_size))
    with torch.no_grad():
        close = centred(sum(F.normalize(network(view), dim=1) for view in views))
    expected = centred(torch.cat([centred(torch.tensor(data.places)), close], dim=1))
    torch.testing.assert_close(taught, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("pretrained", [False, True])
def test_a_large_teacher_sees_whole_images_and_adds_to_the_targets(pretrained, student, tmp_path):
    data = with_places(training_set(12))
    tall = [ImageOps.expand(image.resize((110, 222)), 1, "teal") for image in data.images]
    alone, joined = (
        Teacher.of(Retrain(teacher=name, precision="float32"), saved_vit(tmp_path), CPU) for name in (None, student)
    )
    parts = [centred(torch.tensor(data.places))]
    if pretrained:
        parts.append(centred(alone.close.features(tall, UPRIGHT)))
    with torch.no_grad():
        whole = pixels([ImageOps.expand(image, (56, 0), "teal") for image in tall]) / 255
        parts.append(2**0.5 * centred(build_encoder(EncoderSettings(model=student))(whole)))
    found = joined.lesson(tall, data.places, pretrained=pretrained).taught
    torch.testing.assert_close(found, centred(torch.cat(parts, dim=1)), atol=1e-3, rtol=0)
    assert alone.large is None


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 900), (50, 50)])
def test_an_image_of_any_shape_is_padded_without_a_visible_border(size):
    assert padded(Image.new("RGB", size, (9, 80, 200)), 32).getcolors() == [(32 * 32, (9, 80, 200))]


def test_a_teacher_and_its_weights_shape_a_distillation_and_no_other_training(curate_run, cli, student, tmp_path):
    def retrained(*options):
        done = cli("retrain", tmp_path / "run", *options)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "run/model/model.safetensors").read_bytes()

    def save_teacher(rng_seed):
        torch.manual_seed(rng_seed)
        save_encoder(build_encoder(RESNET), str(tmp_path / "teacher"))
        (tmp_path / "teacher/model.safetensors").replace(tmp_path / "teacher/open_clip_model.safetensors")

    curate_run({"retrain.student": student, "retrain.epochs": 1, "retrain.guard": 0}, until="retrain")
    students = {(tmp_path / "run/model/model.safetensors").read_bytes()}
    save_teacher(0)
    students.add(retrained("--teacher", f"local-dir:{tmp_path}/teacher"))
    save_teacher(1)
    students.add(retrained())
    assert len(students) == 3
    run = Run.read(str(tmp_path / "run"))
    keys = set()
    for teacher in ("", "resnet18"):
        with run.trying(changed(run.settings, {"retrain.method": "simclr", "retrain.teacher": teacher})):
            keys.add(training_key(run, None))
    assert len(keys) == 1


def test_the_loss_joins_what_is_taught_its_neighbours_and_the_untrained_features_of_the_view(student, tmp_path):
    data, settings = with_places(training_set(12)), Retrain(student=student, precision="float32")
    method, _ = regimes.prepare(settings, saved_vit(tmp_path), data, CPU)
    untrained = copy.deepcopy(method.encoder).eval()
    teacher = Teacher.of(settings, saved_vit(tmp_path), CPU)
    regimes.teach(method, teacher, data, 0, guarded=False)
    view, index = F.interpolate(torch.rand(6, 3, 3, 3), 32), torch.arange(3, 9)
    with torch.no_grad():
        method.encoder.backbone.conv_stem.weight.neg_()
        target = centred(method.taught[index]) + 0.25 * centred(untrained(view))
        features = centred(method.eval().encoder(view))
        expected = 1 - F.cosine_similarity(features, centred(target))
        for row, image in enumerate(index):
            others = method.taught[torch.arange(12) != image]
            taught, learnt = ((others @ each / 0.1).softmax(dim=0) for each in (method.taught[image], features[row]))
            expected[row] += 0.15 * (taught * (taught / learnt).log()).sum()
        found = method.loss(Batch([view], index, index < 0, index, {})).per_image
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_each_training_image_is_given_its_own_place(curate_run, student, tmp_path, monkeypatch):
    given, lesson = [], Teacher.lesson

    def noted(self, images, places, **keywords):
        given.append(([square(images[row], 32) for row in range(len(images))], places))
        return lesson(self, images, places, **keywords)

    monkeypatch.setattr(Teacher, "lesson", noted)
    curate_run({"retrain.student": student, "embed.features": ["none"], "encoder.crop": 1}, until="retrain")
    run = Run.read(str(tmp_path / "run"))
    ((views, places),) = given
    fitted = fitted_of(run)
    anew = fitted.space.project(unit(load_embedder(embedded_with(run, Workers()))(pixels(views))))
    around = [fitted.landmarks[np.argsort(-fitted.landmarks @ place)[1:4]].mean(axis=0) for place in anew]
    assert len(places) == 40 and (unit(anew + unit(around)) * places).sum(axis=1).min() > 0.95


def test_a_student_keeps_its_batch_norm_statistics_and_its_depthwise_filters(student, tmp_path):
    settings = Retrain(student=student, epochs=1, guard=0, precision="float32")
    trained = regimes.train(settings, saved_vit(tmp_path), with_places(training_set(12)), CPU).method.encoder.backbone
    start = timm.create_model(student, pretrained=True).state_dict()
    moved = [name for name, value in trained.state_dict().items() if not torch.equal(value, start[name])]
    assert "conv_head.weight" in moved and not [name for name in moved if "running" in name or "conv_dw" in name]


def arrows(directions):
    """Noisy pictures of a bright bar along one edge, which each of `directions` turns by so many quarters."""
    rng = np.random.default_rng(0)
    pictures = rng.integers(0, 30, (len(directions), 32, 32, 3), np.uint8)
    pictures[:, :8] += 200
    return [Image.fromarray(np.rot90(picture, turns)) for picture, turns in zip(pictures, directions, strict=True)]


@pytest.mark.parametrize(
    ("directions", "teacher_sees", "turned"),
    [
        (np.arange(96) // 24, "colour", True),
        (np.arange(96) // 24, "direction", False),
        (np.zeros(96, int), "colour", False),
        (np.arange(96) // 72, "colour", False),
        (np.arange(32) // 8, "colour", False),
    ],
)
def test_views_are_turned_only_where_that_gives_images_of_the_same_kind(directions, teacher_sees, turned, tmp_path):
    colours = np.arange(len(directions)) % 2
    images = [ImageOps.invert(each) if dark else each for each, dark in zip(arrows(directions), colours, strict=True)]
    places = np.eye(4, dtype=np.float32)[colours if teacher_sees == "colour" else directions]
    data = replace(TrainingSet.unlabelled(images), places=places)
    method, _ = regimes.prepare(Retrain(method="distil", precision="float32"), saved_vit(tmp_path), data, CPU)
    teacher = Teacher.of(IN_FLOAT32, saved_vit(tmp_path), CPU)
    teacher.start.features = lambda images: torch.tensor(
        np.float32([np.ravel(images[row].resize((8, 8))) for row in range(len(images))])
    )
    guard = regimes.teach(method, teacher, data, 0, guarded=False)
    assert bool(method.views.augmentations[0].turn_p) == guard.turned == turned


def test_a_checkpoint_in_which_other_weights_learnt_is_set_aside(student, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("curate.training.loop.CHECKPOINT_SECONDS", 0)
    settings = Retrain(student=student, epochs=1, guard=0, precision="float32")
    train = partial(regimes.train, settings, saved_vit(tmp_path), with_places(training_set(12)), CPU)
    with monkeypatch.context() as patch:
        patch.setattr(regimes, "hold_steady", lambda encoder: None)
        train(checkpoint=str(tmp_path / "checkpoint.pt"))
    assert train(checkpoint=str(tmp_path / "checkpoint.pt")).history == train().history
    assert "starts again" in caplog.text


def test_a_student_learns_without_seeing_the_images_that_judge_it(student, tmp_path, monkeypatch):
    seen, data = set(), with_places(training_set(120))
    monkeypatch.setattr(Distillation, "after_step", lambda self, context, batch: seen.update(batch.index.tolist()))
    settings = Retrain(student=student, epochs=4, precision="float32")
    trained = regimes.train(settings, saved_vit(tmp_path), data, CPU)
    assert set(range(120)) - seen == set(held_out_rows(data.from_pool, 0)) and len(seen) == 108
    assert np.mean(trained.history["loss"][-4:]) < 0.8 * np.mean(trained.history["loss"][:4])


def test_the_guard_keeps_a_student_that_beats_its_start(tmp_path):
    data = training_set(60)
    method, plan = regimes.prepare(Retrain(method="distil", precision="float32"), saved_vit(tmp_path), data, CPU)
    trainer, encoder = Trainer(method, data, plan, CPU), method.encoder
    start = centred(trainer.embed(encoder))
    guard = StudentGuard(encoder, start, np.arange(20))
    with torch.no_grad():
        encoder.backbone.patch_embed.proj.weight.normal_()
    moved = copy.deepcopy(encoder.state_dict())
    guard.taught = centred(trainer.embed(encoder))  # a teacher whom the trained student matches exactly
    kept = guard.blend(trainer, 1.0, 0.6)
    assert kept.weight == 1 and kept.agreement[1] > kept.agreement[0]
    torch.testing.assert_close(encoder.state_dict(), moved)
    guard.taught = start  # and one whom only the start does
    assert guard.blend(trainer, 1.0, 0.6).weight == 0 and torch.equal(centred(trainer.embed(encoder)), start)


@pytest.mark.parametrize(
    ("noise", "kept"),
    [((1, 1, 1), 1), ((2, 1, 1), 0.5), ((2, 1.4, 0.5), 0.25), ((4, 4, 1), 0.25), ((1, 2, 2), 1), ((4, 3, 3), 0)],
)
def test_the_guard_moves_back_while_that_is_clearly_better(noise, kept):
    """The start's features are the teacher's with a noise of 3, and the shares 1, 0.5 and 0.25 have these."""
    torch.manual_seed(0)
    taught, error = centred(torch.randn(300, 8)), centred(torch.randn(300, 8))
    levels = zip((0, 1, 0.5, 0.25), (3, *noise), strict=True)
    assert share_kept(taught, {share: taught + level * error for share, level in levels}) == kept


def share_kept(taught, features):
    """By the guard, of a student that has `features[share]`, with 100 images held out."""
    network = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(network.weight)
    guard = StudentGuard(network, taught, np.arange(100))
    torch.nn.init.ones_(network.weight)
    trainer = SimpleNamespace(
        data=taught,
        context=lambda purpose: SimpleNamespace(rng=np.random.default_rng(0)),
        embed=lambda function, rows: features[network.weight.item()][rows],
    )
    kept = guard.blend(trainer, 1.0, 0.6).weight
    assert kept == network.weight.item()
    return kept


def test_the_guard_moves_back_a_student_that_has_better_neighbours_but_forgot_something():
    torch.manual_seed(0)
    taught, noise = centred(torch.randn(600, 8)), torch.randn(600, 8)
    forgot, skewed = taught * (torch.arange(8) > 0), taught * torch.tensor([5, 5, 1, 1, 1, 1, 1, 1])
    assert neighbour_likeness(taught, forgot, 100).mean() > neighbour_likeness(taught, skewed, 100).mean()
    assert share_kept(taught, {0: noise, 1: forgot, 0.5: skewed, 0.25: noise}) == 0.5
    unit = centred(skewed)
    predicted = Ridge(fit_intercept=False).fit(unit[100:], taught[100:]).predict(unit[:100])
    expected = torch.cosine_similarity(torch.tensor(predicted).float(), taught[:100])
    torch.testing.assert_close(read_out(taught, skewed, 100), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("turned", [False, True])
def test_the_guard_gives_the_start_no_credit_for_errors_that_the_teacher_took_from_it(turned):
    """The student sees each image's kind. The start sees it with an error that changes when the image is turned."""
    torch.manual_seed(0)
    kinds, errors = torch.randn(10, 8).repeat(30, 1), torch.randn(300, 8, 2, 2)

    class Network(torch.nn.Linear):
        def forward(self, views):
            return views[:, :8, 0, 0] + (1 - self.weight) * views[:, 8:, 0, 0]

    views = torch.cat([kinds[..., None, None].expand(-1, -1, 2, 2), errors], dim=1)
    network = Network(1, 1)
    torch.nn.init.zeros_(network.weight)
    guard = StudentGuard(network, centred(network(views).detach()), np.arange(60), turned=turned)
    torch.nn.init.ones_(network.weight)
    trainer = SimpleNamespace(
        data=views,
        context=lambda purpose: SimpleNamespace(rng=np.random.default_rng(0)),
        embed=lambda function, rows: function(views[rows]),
    )
    assert (guard.blend(trainer, 1.0, 0.6).weight > 0) == turned


def test_a_ruined_student_is_handed_back_as_it_began(curate_run, student, tmp_path, monkeypatch):
    def silence(self, context, batch):
        self.encoder.backbone.bn1.running_mean.fill_(1e9)

    monkeypatch.setattr(Distillation, "after_step", silence)
    curate_run({"retrain.student": student}, until="retrain")
    saved = safetensors.torch.load_file(tmp_path / "run/model/model.safetensors")
    start = timm.create_model(student, pretrained=True).state_dict()
    assert all(torch.equal(saved[name], value) for name, value in start.items() if value.is_floating_point())
    assert "is the starting student" in Run.read(str(tmp_path / "run")).stages["retrain"].notes[0]


def test_the_command_writes_a_student_that_timm_loads_also_from_two_processes(curate_run, cli, tmp_path):
    save_encoder(build_encoder(RESNET), str(tmp_path / "student"))
    student = f"local-dir:{tmp_path}/student"
    run, two = tmp_path / "run", tmp_path / "two"
    curate_run({"retrain.precision": "float32", "retrain.method": "moco", "retrain.guard": 0}, until="export")
    shutil.copytree(run, two)
    done = cli("retrain", run, "--student", student)
    assert done.returncode == 0 and f"distil of {student} on 40 images" in done.stdout
    model = timm.create_model(f"local-dir:{run}/model", pretrained=True).eval()
    assert model.pretrained_cfg["architecture"] == "test_resnet"
    assert model(torch.zeros(1, *model.pretrained_cfg["input_size"])).shape == (1, 96)
    in_two_processes("-m", "curate_cli", "retrain", str(two), "--student", student)
    losses = [json.loads((folder / "training.json").read_text())["log"]["loss"] for folder in (run, two)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


def test_wrong_students_and_teachers_are_refused_before_any_work(curate_run, tmp_path):
    for name, message in [
        ("mobilenetv4_conv_smal", "mobilenetv4_conv_small"),
        (f"local-dir:{tmp_path}", "no config.json"),
        (f"local-dir:{tmp_path}/run/model", "would overwrite"),
    ]:
        with pytest.raises(InputError, match=message):
            curate_run({"retrain.student": name}, until="retrain")
        with pytest.raises(InputError, match=message):
            curate_run({"retrain.student": "resnet18", "retrain.teacher": name}, until="retrain")
    for settings in ({"retrain.method": "distil"}, {"retrain.teacher": "resnet18"}):
        with pytest.raises(InputError, match="needs a student"):
            curate_run(settings)
    with pytest.raises(InputError, match="cannot score a pool"):
        curate_run({"scorer.method": "distil"})
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_student_is_measured_against_its_own_start_and_beside_colt(
    curate_run, student, labelled, tmp_path, monkeypatch
):
    settings = {"retrain.student": student, "score.ecle": False, "retrain.epochs": 2, "compare.colt": True}
    settings |= {"compare.strategies": ["fill"], "compare.repeats": 2}
    curate_run(settings, until="retrain", eval_train=labelled / "train", eval_test=labelled / "test")
    run = Run.read(str(tmp_path / "run"))
    trainings, train, measured, hits = [], regimes.train, [], Probing.hits

    def counted(settings, *arguments, **keywords):
        trained = train(settings, *arguments, **keywords)
        trainings.append((settings.method, trained.plan.steps, trained.plan.batch_size, keywords["teacher"]))
        return trained

    monkeypatch.setattr(regimes, "train", counted)
    monkeypatch.setattr(
        Probing, "hits", lambda self, encoder=None: measured.append(encoder.width) or hits(self, encoder)
    )
    evaluated(run)
    pool = [name for start in (100, 200, 300) for name in pictures([8] * 5, start)]
    compared(run, pool_labels=label_table(tmp_path / "all.csv", [*pictures([20, 6, 2]), *pool]))
    assert measured == [256] * 11  # the student's width, and never the encoder's
    assert [method for method, *_ in trainings] == ["distil", "distil", "distil", "colt"] * 2
    assert len({(steps, batch, id(teacher)) for _, steps, batch, teacher in trainings}) == 1
    assert len(trainings[0][3].start.known) <= 28 + 4 * 12
    record = result(run, "comparison.json")
    assert record["measures"]["knn"]["start"] == result(run, "evaluation.json")["measures"]["knn"]["start"]
    assert record["picks"]["colt training"] == [12, 12] and "colt training" in record["measures"]["labelled"]
