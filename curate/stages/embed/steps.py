"""The steps from a sample to its rows in an embeddings file: one that prepares the rows, then passes of models.

`stream.py` runs them, on threads or in other processes. So they are small and can be pickled, and only a pass's
`batch_size` and `forward` may load a model or import torch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ...data.decode import Box
from ...data.samples import Ref, Sample, Skipped

Known = Mapping[tuple[str, Box | None], tuple[np.ndarray, bytes | None]]
"""The embeddings and features in older files, by row id and box."""


@dataclass
class Row:
    """A row of an embeddings file, on its way through the models."""

    ref: Ref
    cells: dict[str, Any]
    """The columns besides the ref's and the embedding."""
    view: Any = None
    """What the models are to see, such as a square picture. None if no model is needed, or none any more."""
    embedding: np.ndarray | None = None
    new: bool = False
    """Whether the embedding was made just now."""
    borrows: bool = False
    """Whether it takes the embedding of the row before it, and so costs no model's time."""


class Prepare(Protocol):
    def __call__(self, sample: Sample, known: Known) -> list[Row | Skipped]:
        """A sample's rows, of which there may be any number, each with a known embedding or else a view."""


class Pass(Protocol):
    """One model's work on the rows that have a view. It keeps a row from later passes by dropping the view."""

    def batch_size(self) -> int: ...

    def inputs(self, rows: list[Row]) -> Any:
        """What `forward` takes, for at most one batch of rows. Arrays go between processes at the least cost."""

    def forward(self, inputs: Any) -> Any:
        """Run the model, in the process that owns the device. Any other work belongs in `inputs` or `store`."""

    def store(self, rows: list[Row], outputs: Any) -> None:
        """Put what `forward` gave into the rows."""


@dataclass(frozen=True)
class Steps:
    encoder: str
    """The key of the encoder, for the files' footers."""
    prepare: Prepare
    passes: tuple[Pass, ...]
