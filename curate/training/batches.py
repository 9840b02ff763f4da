"""The training set, and its batches of views."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .augment import Views
from .distributed import own_rows, world_size
from .method import Batch

RAW_PIXELS = 160 * 160
"""Larger images are kept as JPEG: smaller ones would spend longer in its decoder than they save on disk."""


class Images(Protocol):
    """Decoded RGB images by row, such as a list or a `Spool`."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Image.Image: ...


class Spool:
    """Images in one local file, shrunk once to what views of `size` need. Epochs then read no source again."""

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size
        self.places: list[tuple[int, int]] = []

    def pack(self, image: Image.Image) -> bytes:
        """What `append` takes. Several threads may pack at once."""
        if (scale := 2 * self.size / min(image.size)) < 1:
            image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
        raw = image.width * image.height <= RAW_PIXELS or max(image.size) > 65_000  # the limit of JPEG
        data = io.BytesIO()
        image.save(data, "PPM" if raw else "JPEG", quality=95, subsampling=0)
        return data.getvalue()

    def append(self, packed: bytes) -> None:
        with open(self.path, "ab") as file:
            self.places.append((file.tell(), file.write(packed)))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, row: int) -> Image.Image:
        start, length = self.places[row]
        with open(self.path, "rb", buffering=0) as file:
            file.seek(start)
            return Image.open(io.BytesIO(file.read(length)), formats=["PPM", "JPEG"])


@dataclass(frozen=True)
class _Subset:
    images: Images
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> Image.Image:
        return self.images[int(self.rows[row])]


@dataclass(frozen=True)
class TrainingSet:
    images: Images
    from_pool: np.ndarray  # (N,) bool
    labels: np.ndarray  # (N,) class numbers from 0, or -1

    @classmethod
    def unlabelled(cls, images: Images) -> "TrainingSet":
        return cls(images, np.zeros(len(images), bool), np.full(len(images), -1))

    def labelled(self) -> "TrainingSet":
        rows = np.flatnonzero(self.labels >= 0)
        return TrainingSet(_Subset(self.images, rows), self.from_pool[rows], self.labels[rows])

    def __len__(self) -> int:
        return len(self.images)


Job = tuple[int, np.ndarray, np.ndarray]
"""A step's number, its images' places in the whole batch, and their rows."""


class _Cutter(Dataset):
    def __init__(self, images: Images, views: Views, rng_seed: int) -> None:
        self.images = images
        self.views = views
        self.rng_seed = rng_seed

    def __getitem__(self, job: Job) -> tuple[list[Tensor], dict[str, Tensor]]:
        step, places, rows = job
        rngs = [np.random.default_rng([self.rng_seed, 0, step, place]) for place in places.tolist()]
        return self.views.collate([self.images[row] for row in rows.tolist()], rngs)


def _loader_processes(count: int | None, device: torch.device) -> dict[str, Any]:
    """Arguments of a `DataLoader`."""
    # A process that is not forked runs the user's script again, and forking is safe on Linux alone.
    start = "fork" if sys.platform == "linux" else None
    if count is None:  # on a CPU the model already uses every core
        count = min(8, len(os.sched_getaffinity(0)) // world_size() - 1) if start and device.type != "cpu" else 0
    if count < 1:
        return {}
    return {"num_workers": count, "persistent_workers": True, "multiprocessing_context": start}


class Batches:
    """Turns rows into batches. Views depend on the step and the place in the batch, never on who cuts them."""

    def __init__(
        self, data: TrainingSet, views: Views, device: torch.device, rng_seed: int, loaders: int | None
    ) -> None:
        self.data = data
        self.views = views
        self.device = device
        self.jobs: list[Job] = []
        self.loader = DataLoader(
            _Cutter(data.images, views, rng_seed),
            batch_size=None,
            sampler=self.jobs,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
            **_loader_processes(loaders, device),
        )

    def of(self, batches: Sequence[np.ndarray], first_step: int) -> Iterator[Batch]:
        """This process's share of each batch of rows."""
        shares = [np.arange(len(rows))[own_rows(len(rows))] for rows in batches]
        self.jobs[:] = [(first_step + i, places, batches[i][places]) for i, places in enumerate(shares)]
        for (_, _, rows), (crops, extras) in zip(self.jobs, self.loader, strict=True):
            draws = extras.pop("draws")
            index, from_pool, labels = (
                self._send(torch.from_numpy(each)) for each in (rows, self.data.from_pool[rows], self.data.labels[rows])
            )
            views = self.views.finish([self._send(pixels) for pixels in crops], draws)
            extras = {name: self._send(value) for name, value in extras.items()}
            yield Batch(views, index, from_pool, labels, extras | {"draws": draws})

    def _send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")
