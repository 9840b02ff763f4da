"""The training set, and its batches of views."""

import io
import math
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .augment import Views
from .distributed import own_rows, world_size
from .method import Batch, Collator


class Images(Protocol):
    """Decoded RGB images by row, such as a list or a `Spool`; or the samples that a `Standalone` method takes."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


class Spool:
    """Images in one local file, as `crops.packed` gives them. Epochs then read no source again."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.byte_ranges: list[tuple[int, int]] = []

    def append(self, packed: bytes) -> None:
        with open(self.path, "ab") as file:
            start = file.tell()
            length = file.write(packed)
            self.byte_ranges.append((start, length))

    def __len__(self) -> int:
        return len(self.byte_ranges)

    def __getitem__(self, row: int) -> Image.Image:
        start, length = self.byte_ranges[row]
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
    budget: int | None = None
    """Set where the pool images are only candidates: the method draws so many of them at a time."""
    targets: sp.csr_array | None = None
    """(N, C + 1) for a classifier: each image's shares in the classes and, last, in "not mine"."""
    places: np.ndarray | None = None
    """For a classifier or a student: where the first images lie in the fit's space, as unit rows."""
    embeddings: np.ndarray | None = None
    """Unit rows for the first images, under the network that is to be trained, if the run has stored them."""

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1 if self.targets is None else self.targets.shape[1] - 1

    @classmethod
    def unlabelled(cls, images: Images) -> "TrainingSet":
        return cls(images, np.zeros(len(images), bool), np.full(len(images), -1))

    def labelled(self) -> "TrainingSet":
        rows = np.flatnonzero(self.labels >= 0)
        return TrainingSet(_Subset(self.images, rows), self.from_pool[rows], self.labels[rows])

    def __len__(self) -> int:
        return len(self.images)

    @property
    def size_in_use(self) -> int:
        """The images of one epoch."""
        return len(self) if self.budget is None else min(len(self), int((~self.from_pool).sum()) + self.budget)


def shuffled_passes(rows: np.ndarray, batch_size: int, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """`count` batches, from as many shuffled passes over `rows` as that takes. Each process gets two rows at least."""
    parts = max(1, min(math.ceil(len(rows) / batch_size), len(rows) // (2 * world_size())))
    passes = (np.array_split(rng.permutation(rows), parts) for _ in range(math.ceil(count / parts)))
    return [batch for batches in passes for batch in batches][:count]


class BatchShare(NamedTuple):
    """One process's share of a step's batch."""

    step: int
    places: np.ndarray
    """Its images' places in the whole batch."""
    rows: np.ndarray
    """Their rows in the training set."""


class _Crops(Dataset):
    """Cuts the crops of a whole `BatchShare` at once, perhaps in a loader process."""

    def __init__(self, images: Images, views: Collator, rng_seed: int) -> None:
        self.images = images
        self.views = views
        self.rng_seed = rng_seed

    def __getitem__(self, share: BatchShare) -> tuple[list[Tensor], dict[str, Tensor]]:
        step, places, rows = share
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
    """Turns rows into batches. Views depend on the step and the place in the batch, not on the process."""

    def __init__(
        self, data: TrainingSet, views: Collator, device: torch.device, rng_seed: int, loaders: int | None
    ) -> None:
        self.data = data
        self.views = views
        self.device = device
        self.shares: list[BatchShare] = []
        self.loader = DataLoader(
            _Crops(data.images, views, rng_seed),
            batch_size=None,
            sampler=self.shares,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
            **_loader_processes(loaders, device),
        )

    def of(self, batches: Sequence[np.ndarray], first_step: int) -> Iterator[Batch]:
        """This process's share of each batch of rows."""
        self.shares.clear()  # in place, since the loader holds this list as its sampler
        for step, rows in enumerate(batches, first_step):
            places = np.arange(len(rows))[own_rows(len(rows))]
            self.shares.append(BatchShare(step, places, rows[places]))
        for (_, _, rows), (crops, extras) in zip(self.shares, self.loader, strict=True):
            index = self._send(torch.from_numpy(rows))
            from_pool = self._send(torch.from_numpy(self.data.from_pool[rows]))
            labels = self._send(torch.from_numpy(self.data.labels[rows]))
            views = [self._send(view) for view in crops]
            if isinstance(self.views, Views):
                views = self.views.finish(views, extras["draws"])
            extras = {name: value if name == "draws" else self._send(value) for name, value in extras.items()}
            yield Batch(views, index, from_pool, labels, extras)

    def _send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")
