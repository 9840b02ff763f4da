"""Which device is used and what is said of it. The GPUs here are mocks."""

import subprocess

import pytest
import torch

from curate.errors import InputError
from curate.models import device
from curate.runfolder.record import Run
from curate.stages.common import model_use


@pytest.fixture
def machine(monkeypatch):
    def set_up(smi="Tesla V100, 580.65.06", status=0, cuda="13.0", capability=None, built="sm_75 sm_80 compute_120"):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Some GPU")
        monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
        monkeypatch.setattr(device.shutil, "which", lambda name: smi and name)
        answer = subprocess.CompletedProcess([], status, smi, "")
        monkeypatch.setattr(device.subprocess, "run", lambda *_, **__: answer)

    return set_up


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"smi": "NVIDIA A10, 535.104.05"}, "driver 535.104.05, and this torch, built for CUDA 13.0, needs 580"),
        ({"cuda": None}, "built without CUDA"),
        ({"capability": (7, 0)}, r"no kernels for the Some GPU \(sm_70\)"),
        ({"smi": "Failed to initialize NVML: Driver/library version mismatch", "status": 18}, "version mismatch"),
        ({}, "CUDA does not start"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_explained(machine, facts, cause):
    machine(**facts)
    name, warning = device.describe_device("auto")
    assert name == "cpu"
    with pytest.raises(InputError, match=cause) as refused:
        device.resolve_device("cuda")
    assert warning.endswith(str(refused.value).partition("here. ")[2])
    assert device.describe_device("cpu") == ("cpu", None)


def test_a_usable_gpu_is_named_and_a_missing_one_is_not_missed(machine, monkeypatch):
    for facts in ({"capability": (8, 6)}, {"capability": (13, 0)}, {"capability": (9, 4), "built": "gfx942"}):
        machine(**facts)
        assert device.describe_device("auto") == ("cuda (Some GPU)", None)
    machine(smi=None)
    assert device.describe_device("auto") == ("cpu", None)
    machine()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES" in device.describe_device("auto")[1]


def test_a_command_names_and_records_its_devices(cli, machine, task, tiny_flags, tmp_path):
    machine(smi="NVIDIA A10, 535.104.05")
    model_use._warn_once.cache_clear()
    done = cli(
        "run", "--seed-set", task / "seed", "--pool", task / "pool", "--budget", 4, "--out", tmp_path, *tiny_flags
    )
    resolved = Run.read(str(tmp_path)).resolved
    for work in ("embed", "select", "retrain"):
        assert f"Device for {work}: cpu." in done.stderr
        assert resolved[f"device.{work}"] == "cpu"
    assert done.stderr.count("A GPU goes unused") == 1
    assert "needs 580" in resolved["unused_gpu"]


def test_the_devices_of_all_parts_are_recorded(curate_run, monkeypatch, tmp_path):
    for part, name in (("1/2", "cuda (A)"), ("2/2", "cuda (B)"), (None, "cpu")):
        monkeypatch.setattr(device, "describe_device", lambda _, name=name: (name, None))
        curate_run(until="embed", part=part)
    assert Run.read(str(tmp_path / "run")).resolved["device.embed"] == "cpu; cuda (A); cuda (B)"
