"""Which device runs a model, and at what precision."""

import os
import platform
import re
import shutil
import subprocess
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import joblib
import torch

from ..errors import InputError

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_MPS_LOCK = threading.Lock()
_LEAST_DRIVER = {"11": 450, "12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA."""


def resolve_device(name: str) -> torch.device:
    if name in ("auto", "cuda") and torch.cuda.is_available() and _has_kernels():
        # cuDNN would otherwise round float32 to ten bits, and might add in another order each time.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.deterministic = True
        return torch.device("cuda")
    if name in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if name in ("auto", "cpu"):
        return torch.device("cpu")
    cause = _why_no_cuda() if name == "cuda" else None
    raise InputError(f"The device {name} is not available here. {cause or 'Use --device auto or --device cpu.'}")


def core_count() -> int:
    """The cores for this process: torch's threads, within a container's quota. Under torchrun, an equal share."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if ranks > 1:  # torchrun has set torch's threads to one
        return max(1, _allowed_cores() // ranks)
    return min(torch.get_num_threads(), _allowed_cores())


@cache
def _allowed_cores() -> int:
    return joblib.cpu_count()


def describe_device(name: str) -> tuple[str, str | None]:
    """What `name` comes to here, in words; and a warning if `auto` had to pass over a GPU."""
    device = resolve_device(name)
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name()})", None
    cause = _why_no_cuda() if name == "auto" else None
    return device.type, cause and f"A GPU goes unused, and models run on the {device.type.upper()}. {cause}"


def _has_kernels() -> bool:
    """Whether torch was built for the GPU. Machine code runs within one major version, and PTX on any later GPU."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # AMD's GPUs have other names
        return True
    own = torch.cuda.get_device_capability()
    return any(
        (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0]) for kind, major, minor in built
    )


def _why_no_cuda() -> str | None:
    """The likely reason why torch cannot use this machine's NVIDIA GPU, with the way out. None if there is none."""
    other_build = "Install a build that fits, from pytorch.org."
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        return f"This torch has no kernels for the {torch.cuda.get_device_name()} (sm_{major}{minor}). {other_build}"
    program = shutil.which("nvidia-smi")
    if not program:
        return None
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return "nvidia-smi does not answer. Check NVIDIA's driver."
    line = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    if not line or line.startswith("No devices"):
        return None
    if answer.returncode:
        return f"NVIDIA's driver does not work ({line.rstrip('.')}). After an upgrade it needs a restart."
    gpu, _, driver = line.rpartition(", ")
    if torch.version.cuda is None:
        return f"This torch was built without CUDA, so it cannot use the {gpu}. {other_build}"
    least = _LEAST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)
    release = driver.partition(".")[0]
    if release.isdecimal() and int(release) < least:
        return (
            f"The {gpu} has driver {driver}, and this torch, built for CUDA {torch.version.cuda}, needs {least} or "
            "newer. Upgrade the driver, or install a torch for an older CUDA from pytorch.org."
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES={visible!r} may hide the {gpu}. Unset it, or give --device cpu."
    return (
        f"CUDA does not start on the {gpu} (driver {driver}). `python -c 'import torch; torch.cuda.init()'` says why."
    )


def resolve_precision(name: str, device: torch.device) -> str:
    """`auto` becomes the fastest precision that the hardware has instructions for."""
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if device.type == "mps":
        return "float16"
    # Without these instructions bfloat16 is emulated, and slower than float32. The capability check honours
    # ATEN_CPU_CAPABILITY, which holds a newer processor to AVX2.
    native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Mixed precision at a resolved `precision`; it does nothing at float32."""
    mixed = precision != "float32"
    return torch.autocast(device.type, getattr(torch, precision) if mixed else None, enabled=mixed)


def thread_safe(device: torch.device) -> AbstractContextManager:
    """A lock to hold while using a device that threads share: on MPS, two at once crash. It cannot be nested."""
    return _MPS_LOCK if device.type == "mps" else nullcontext()
