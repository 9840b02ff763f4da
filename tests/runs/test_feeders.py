"""Feeders: processes that decode for the one that runs the models."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from operator import length_hint

import fsspec
import numpy as np
import psutil
import pytest
import torch

from curate.errors import CurateError, InputError
from curate.models import device
from curate.runfolder.record import Run
from curate.scoring.neighbours.search import unit
from curate.stages.common import images
from curate.stages.common.encoder import embedded_with, load_embedder
from curate.stages.embed import feeding, stream
from curate.stages.embed.feeding import FeederChoice
from curate.stages.select import ecle_model
from curate.training.augment import make_views
from curate.workers import Workers
from curate.workers import feeders as module
from curate.workers.feeders import ask, can_send, feeders
from tests.cluster.servers import is_running, wait_until
from tests.pictures import pictures, write_folder, write_tar


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(device, "_allowed_cores", lambda: 2)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def test_feeders_write_the_files_that_threads_write(curate_run, tmp_path, monkeypatch, two_cores):
    for number in range(3):
        write_tar(tmp_path / f"pool/{number}.tar", pictures([70], start=100 * (number + 1)) | {"broken.jpg": b"no"})
    write_folder(tmp_path / "pool/loose", pictures([5], start=900))

    def files(name):
        curate_run(pool=tmp_path / "pool", out=tmp_path / name, until="embed")
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("embeddings/*/*")}

    with monkeypatch.context() as patch:
        patch.setattr(stream, "_fed", lambda *_: pytest.fail("a small run started feeders"))
        on_threads = files("threads")
    monkeypatch.setattr(FeederChoice, "pays", lambda _, samples, size, following: length_hint(following) == 4)
    monkeypatch.setattr(stream.Draft, "finish", lambda *_: pytest.fail("written by the owner"))
    assert files("feeders") == on_threads
    assert len(on_threads) == 5


@pytest.mark.parametrize(
    ("cores", "units", "model", "pays"),
    [
        (2, 20, 0, True),
        (16, 20, 0, True),
        (2, 20, 40, False),
        (16, 2, 0, False),
        (1, 20, 0, False),
        (64, 10, 40, False),
    ],
)
def test_feeders_are_for_fast_models_and_many_units(cores, units, model, pays):
    choice = FeederChoice(None, cores)
    choice._decoding, choice._models = 0.003, (model / 1000, 0)
    sample = feeding.Sample(None, bytes(50_000))
    assert choice.pays([sample], 1000 * 50_000, iter(range(units - 1))) == pays


def test_a_feeder_asks_its_owner_is_used_again_and_hands_on_errors():
    def fail():
        raise InputError("Too wide.")

    with feeders() as call:
        first = call(os.getpid)
        assert call(lambda x: print("noise") or ask(x, 3) + 1, 2, serve=pow) == 9
        assert not call(lambda: "torch" in sys.modules)
    with feeders() as call:
        assert call(os.getpid) == first != os.getpid()
        with pytest.raises(InputError, match="Too wide"):
            call(fail)
        with pytest.raises(CurateError, match="ended with status 7"):
            call(os._exit, 7)
    assert not psutil.pid_exists(first)


def test_busy_feeders_end_with_the_work_and_idle_ones_soon_after(monkeypatch):
    monkeypatch.setattr(module, "IDLE_SECONDS", 0.01)
    heard = []
    with ThreadPoolExecutor(1) as thread:
        with feeders() as call:
            busy = thread.submit(call, lambda: (ask(os.getpid()), time.sleep(600)), serve=heard.append)
            wait_until(lambda: heard)
            idle = call(os.getpid)
        assert isinstance(busy.exception(), CurateError)
    wait_until(lambda: not any(map(psutil.pid_exists, [*heard, idle])))


def test_a_store_that_only_this_process_has_is_kept_from_feeders():
    fsspec.register_implementation("homemade", fsspec.get_filesystem_class("memory"), clobber=True)
    sendable = {name: can_send([f"{name}://bucket/a.tar"]) for name in ("memory", "homemade", "s3", "https")}
    assert sendable == {"memory": False, "homemade": False, "s3": True, "https": True}


UNGUARDED = """
import multiprocessing, os, signal, time
from curate.workers.feeders import ask, feeders
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it as ignored
multiprocessing.current_process().daemon = True
with feeders() as call:
    call(lambda: (ask(os.getpid()), time.sleep(600)), serve=lambda pid: print(pid, flush=True))
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_feeder_outlives_a_script(tmp_path, number):
    (tmp_path / "script.py").write_text(UNGUARDED)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as script:
        feeder = psutil.Process(int(script.stdout.readline()))
        script.send_signal(number)
    wait_until(lambda: not is_running(feeder), 30)


def test_views_and_training_sets_from_feeders_are_those_from_threads(curate_run, tmp_path, monkeypatch, two_cores):
    curate_run(until="embed")
    run = Run.read(str(tmp_path / "run"))
    crops, encoding = images.seed_crops(run), embedded_with(run, Workers())
    pictures = [images.picture(data, box, 32) for data, box in images.read_crops(crops)]
    rngs = [np.random.default_rng([5, int(ref.id, 16)]) for ref, _ in crops]
    expected = [unit(load_embedder(encoding)(view)) for view in make_views(pictures, rngs, "mak", 32, 2)]

    monkeypatch.setattr(ecle_model, "feeders_pay", lambda *_: True)
    monkeypatch.setattr(images, "MANY_IMAGES", 1)
    monkeypatch.setattr(images, "picture", lambda *_: pytest.fail("decoded by the owner"))
    np.testing.assert_allclose(ecle_model.EcleModel(encoding, 2, 5, 0.1).encode(crops)["h"], expected, atol=1e-6)
    with images.training_set(32, crops) as data:
        assert [data.images[row].tobytes() for row in range(len(data))] == [each.tobytes() for each in pictures]
