"""What a kind of input provides: the files that it claims, their work units, and a way to read an image again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from ... import storage
from ..files import File, Locator
from ..frame_sampling import Sampling
from ..samples import Skipped, Unit

T = TypeVar("T")

REQUESTS = 16
"""How many requests to a remote store are in flight at once."""

Content = tuple[bytes, dict[str, bytes]]
"""An image's bytes and its fields by name."""
FetchOne = Callable[[Locator, bool], Content]
"""Reads one image. The flag says whether its fields are wanted too."""
FetchMany = Callable[[Sequence[Locator], bool], Iterator[Content]]
"""Reads images of one file and yields them in the order given, which is that of `Locator.place[0]`."""


@dataclass(frozen=True)
class Scan:
    """One location that a user gave, while its files are turned into work units."""

    location: str
    containers: Sequence[File]
    """Its files that hold many samples each (tars, Parquet files and so on), of every kind."""
    cache: str | None
    """A folder in which units may keep what is slow to find out, such as the index of a tar."""
    sampling: Sampling | None = None
    """Which frames of its videos are read, if any."""
    text_columns: Sequence[str] = ()
    """The names that a table's column of text may have, where the samples are text."""

    def map(self, function: Callable[[File], Iterable[T]], files: Sequence[File]) -> list[T]:
        """Join what `function` gives for each file, in order. On a remote store, several files are read at once."""
        with ThreadPoolExecutor(REQUESTS if storage.is_remote(self.location) else 1) as threads:
            return [item for items in threads.map(function, files) for item in items]


@dataclass(frozen=True)
class Kind:
    """A kind of input. Its units name each image with `make_ref`, whose first argument chooses the fetch function."""

    name: str
    """In the plural, as messages use it."""
    extensions: tuple[str, ...]
    """The files that it claims, as `formats.suffix` spells them. Files that no kind claims are tried as images."""
    units: Callable[[Sequence[File], Scan], Iterable[Unit | Skipped]]
    """Cuts its files into work units, in a stable order. A file that cannot be opened gives a `Skipped`."""
    fetch_one: Mapping[str, FetchOne] = field(default_factory=dict)
    """By `Locator.kind`, for files in which any image can be read directly."""
    fetch_many: Mapping[str, FetchMany] = field(default_factory=dict)
    """By `Locator.kind`, for files that are costly to open or can only be read forward."""
    damage_errors: tuple[type[Exception], ...] = ()
    """What its fetch functions raise, besides ValueError, when a file is no longer what it was."""
    has_rows: bool = False
    """True if `Ref.member` is a row number. `Locator.place` is then where the image lies and, if known, its name."""
    only_embeddings: bool = False
    """True if it holds no images. Its files are then ignored in a location that has images."""
    extension: Callable[[Locator], str] | None = None
    """For samples that are no images: gives `Sample.extension`."""
    picture: Callable[[bytes], bytes] | None = None
    """For samples that are no images: makes an image file that shows one, or raises `BadImage`."""
    sampled: bool = False
    """True if its images are made by decoding, as frames are. It claims files only where a scan has a `sampling`, and
    its fetch functions check an image themselves."""
