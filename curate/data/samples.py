"""What a source yields: images, stored embeddings, and the inputs that could not be read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Ref:
    """Enough to read one image again without scanning its source."""

    id: str
    """Sixteen hexadecimal digits: a hash of the image's place within its pool and of its bytes."""
    source: str
    """The folder, tar or Parquet file."""
    member: str
    """The path inside the folder, the name inside the tar, or the row number."""
    locator: str
    """JSON that says where the image and its fields lie, and holds its hash. Empty for a stored embedding."""


@dataclass(frozen=True)
class Sample:
    ref: Ref
    image: bytes
    """The file's bytes, unchanged."""
    fields: dict[str, bytes] = field(default_factory=dict)
    """Captions, labels and the like, by WebDataset field name: `txt`, `cls`, `json`."""
    in_between: bool = False
    """True for a frame that is read only so that its copies are found. The sample before it is much the same."""
    extension: str = ""
    """That of `image` where it is no image, such as `txt`. An image's goes by its content."""


@dataclass(frozen=True)
class Vectors:
    """A block of embeddings that the user made."""

    refs: list[Ref]
    embeddings: np.ndarray  # (N, D), finite and not zero, not normalised
    metadata: list[dict[str, str]] | None = None


@dataclass(frozen=True)
class Skipped:
    """An input that could not be read."""

    source: str
    member: str
    reason: str
    retry: bool = False
    """True when the bytes were out of reach, not bad: the run is then incomplete, and the next one tries again."""
    ignored: int = 0
    """If above zero, nothing failed: the record counts this many files that are no pictures, of the kind `member`."""

    @property
    def place(self) -> str:
        return f"{self.source}/{self.member}".rstrip("/")


class Unread(Skipped):
    """A file that is left out for what it is. One that is found while listing enters no key, as it shapes no result."""


class Unit(Protocol):
    """A bounded piece of an input set, small enough to send to a worker."""

    @property
    def key(self) -> str:
        """Sixteen hexadecimal digits that change whenever `read` might yield something else."""

    @property
    def span(self) -> tuple[str, str]:
        """The first and last name or position that it covers, as text that sorts.

        After an input has changed, only the old units whose spans overlap a new one are searched for its images.
        """

    @property
    def size(self) -> int:
        """About how many bytes it holds."""

    @property
    def stored(self) -> bool:
        """True if it yields `Vectors` rather than `Sample`s."""

    def read(self) -> Iterator[Sample | Vectors | Skipped]:
        """Everything in it, in a stable order."""
