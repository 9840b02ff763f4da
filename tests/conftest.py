"""A tiny encoder and a tiny task, so that whole runs take about a second and download nothing."""

import subprocess
import sys

import pytest

import curate
from tests.pictures import pictures, write_folder, write_tar


@pytest.fixture(scope="session")
def tiny_settings(tmp_path_factory):
    """Settings by `table.key` for a small vision transformer with random weights in a local file."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("encoder") / "tiny.safetensors"
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), weights)
    return {
        "encoder.model": "test_vit",
        "encoder.weights": str(weights),
        "encoder.image_size": 32,
        "retrain.epochs": 1,
        "select.stop_early": False,
    }


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    """`seed/`, a long-tailed folder of 28 images of kinds 0-2, and `pool/`, three tars with 120 of kinds 0-4."""
    root = tmp_path_factory.mktemp("task")
    write_folder(root / "seed", pictures([20, 6, 2]))
    for number in range(3):
        write_tar(root / "pool" / f"{number}.tar", pictures([8] * 5, start=100 * (number + 1)))
    return root


@pytest.fixture
def curate_run(task, tiny_settings, tmp_path):
    """`curate.run` on the task into `tmp_path / "run"`, until select. Keywords replace its arguments."""

    def run(settings=None, **arguments):
        usual = {
            "seed_set": task / "seed",
            "pool": task / "pool",
            "budget": 12,
            "out": tmp_path / "run",
            "until": "select",
        }
        return curate.run(**usual | arguments, settings=tiny_settings | (settings or {}))

    return run


@pytest.fixture(scope="session")
def tiny_flags(tiny_settings):
    return [word for name, value in tiny_settings.items() for word in ("--set", f"{name}={value}")]


@pytest.fixture
def cli(capsys, monkeypatch):
    """The `curate` command in this process, which saves importing torch again. Gives a `CompletedProcess`."""
    import logging
    import signal

    from curate_cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["curate", *map(str, arguments)])
        log, handler = logging.getLogger("curate"), signal.getsignal(signal.SIGTERM)
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as ended:
                main()
        finally:
            log.handlers, log.level, log.propagate = [], logging.NOTSET, True
            signal.signal(signal.SIGTERM, handler)
        return subprocess.CompletedProcess(arguments, ended.value.code or 0, *capsys.readouterr())

    return run
