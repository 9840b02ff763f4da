"""Which device runs a model, and at what precision."""

import threading
from contextlib import AbstractContextManager, nullcontext

import torch

from ..errors import InputError

_MPS_LOCK = threading.Lock()


def resolve_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, is_present in present.items() if is_present))
    if not present[name]:
        raise InputError(f"The device {name} is not available here. Use --device auto or --device cpu.")
    return torch.device(name)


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
