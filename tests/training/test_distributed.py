import os
import socket
import subprocess
import sys
from pathlib import Path

import timm
import torch

from curate.training import distributed
from tests.training.two_processes import outcome


def in_two_processes(*arguments):
    """Run Python twice with the environment that torchrun gives, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": loopback}
    processes = [
        subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
            cwd=Path(__file__).parents[2],
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_train_as_one_does(tmp_path):
    in_two_processes("-m", "tests.training.two_processes", str(tmp_path))
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, outcome(), rtol=1e-6, atol=1e-6)


def test_sharing_batch_norm_between_gpus_keeps_the_networks_function(monkeypatch):
    torch.manual_seed(0)
    network, x = timm.create_model("test_efficientnet", num_classes=0).eval(), torch.randn(2, 3, 32, 32)
    before = network(x)
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    distributed.share_batch_norm(network, torch.device("cuda"))
    assert isinstance(network.bn1, torch.nn.SyncBatchNorm)
    torch.testing.assert_close(network(x), before, rtol=1e-5, atol=0)
