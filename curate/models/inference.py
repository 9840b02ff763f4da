"""Running a frozen encoder as fast as the machine allows."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import CurateError
from ..progress import log
from .device import core_count, thread_safe
from .encoder import Encoder
from .gpu_errors import is_out_of_gpu_memory
from .openvino_net import openvino_net
from .patches import PatchMeans
from .streamline import streamline

T = TypeVar("T")
R = TypeVar("R")


class Embedder:
    """Takes over an encoder and runs it at one precision. Several threads may call it at once."""

    def __init__(self, encoder: Encoder, device: torch.device, precision: str) -> None:
        self.device = device
        self.dtype = getattr(torch, precision)
        self.encoder = encoder.eval().requires_grad_(False).to(device)
        # On a CPU, a batch's activations should stay in the core's cache; a GPU needs a large batch to be busy.
        pixels = 16 * 112**2 if device.type == "cpu" else 128 * 224**2
        self.batch_size = int(np.clip(pixels // encoder.image_size**2, 4, 64 if device.type == "cpu" else 256))
        # Threads queue their work on a GPU one at a time.
        self._gpu_lock = threading.Lock() if device.type == "cuda" else nullcontext()
        on_cpu = device.type == "cpu"
        self._openvino = openvino_net(self.encoder, self.batch_size, self.dtype) if on_cpu else None
        streamline(self.encoder.backbone, device, self.dtype)
        self._patches = PatchMeans(self.encoder.backbone)

    def __call__(self, images: Tensor) -> np.ndarray:
        """Features (B, F) in float32, not normalised, of images (B, 3, H, W): uint8, or floats in 0..1."""
        return self.with_patches(images)[0]

    def with_patches(self, images: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The features, and the `PatchMeans` (B, C) of the same pass."""
        with thread_safe(self.device):
            features, patches = zip(*self._batches(images), strict=True)
        return np.concatenate(features), np.concatenate(patches)

    def _batches(self, images: Tensor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The results batch by batch. When the GPU's memory runs out, the batch is halved for good."""
        while len(images):
            size = self.batch_size
            try:
                yield self._batch(images[:size], size)
                images = images[size:]
            except RuntimeError as error:
                if not is_out_of_gpu_memory(error) or size == 1:
                    raise
                if self.batch_size == size:  # or another thread has halved it already
                    self.batch_size = size // 2
                    log.warning(f"The GPU ran out of memory. Going on with {size // 2} images at a time.")

    def _batch(self, images: Tensor, size: int) -> tuple[np.ndarray, np.ndarray]:
        # A short batch is padded to the full size. Kernels are chosen by shape and round differently, so at varying
        # sizes an embedding would depend on how many images are embedded beside it.
        count = len(images)
        if count < size:
            images = torch.cat([images, images[:1].expand(size - count, -1, -1, -1)])
        features, patches = (each[:count] for each in (self._openvino or self._in_torch)(images))
        if not (np.isfinite(features).all() and np.isfinite(patches).all()):
            raise CurateError("The encoder gave values that are not finite. Try --set embed.precision=float32.")
        return features, patches

    def _in_torch(self, images: Tensor) -> tuple[np.ndarray, np.ndarray]:
        if self.device.type == "cuda" and not images.is_cuda:
            images = images.pin_memory()
        with torch.inference_mode():
            with self._gpu_lock:
                images = images.to(self.device, non_blocking=images.is_pinned())
                images = images / 255 if images.dtype == torch.uint8 else images
                output = self.encoder.backbone(
                    self.encoder.normalise(images).to(self.dtype, memory_format=torch.channels_last)
                )
            return self.encoder.pooled(output.float()).cpu().numpy(), self._patches.take(len(images)).cpu().numpy()


def pixels(images: Sequence[Image.Image]) -> Tensor:
    """RGB images of one size as a uint8 tensor (B, 3, H, W)."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


@contextmanager
def every_core() -> Iterator[Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]]:
    """Gives a `map` that runs one single-threaded call on each of this process's cores. All its uses share one pool.

    A batch on a core of its own waits at no barrier, and its sums are added in the same order however many cores
    there are.
    """
    threads = torch.get_num_threads()
    cores = core_count()
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))

    def each(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        yield each
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def on_every_core(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in order, with one single-threaded call on each core."""
    with every_core() as each:
        yield from each(function, items)
