"""Boxes in a run: the user's files on every worker, and each image's boxes in its row of an embeddings file."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import pyarrow as pa

from ..data.annotations.boxes import Region
from ..data.boxes.annotation import Annotation, ImageBoxes
from ..data.boxes.index import BoxIndex, Homes
from ..data.boxes.tiles import MOST_OBJECTS, tiles
from ..data.decode import Box
from ..data.samples import Ref
from ..hashing import key_of
from ..storage import file_hash
from .record import Run

COLUMN = "curate.box"
"""The key of an image's box in its metadata. The prefix keeps it apart from the user's own columns."""


@dataclass(frozen=True)
class Boxes:
    """Which parts of an image are its objects. It names the user's files, and is small enough to send to a worker."""

    locations: tuple[str, ...]
    hashes: tuple[str, ...]
    min_confidence: float
    tile: int | None = None
    one_box: bool = False
    """Whether an image is its leading box and nothing else, as in releases up to 0.3.0."""
    homes: Homes = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, run: Run, locations: Sequence[str] | None = None) -> "Boxes | None":
        """The run's own, or those of other files. They are read now, so that a wrong one is refused before any work."""
        settings = run.settings.embed
        given = tuple(run.inputs.listed("boxes") if locations is None else locations)
        if not (given or settings.tile):
            return None
        boxes = cls(given, tuple(map(_hash_of, given)), settings.min_confidence, settings.tile)
        is_one_table = len(given) == 1 and boxes.index().files[0].index is not None
        if run.one_box and is_one_table and not {"tile", "min_confidence"} & settings.model_fields_set:
            return replace(boxes, min_confidence=-math.inf, one_box=True)
        boxes.index().refuse_centres()
        return boxes

    @property
    def key(self) -> str:
        return self.hashes[0] if self.one_box else key_of(self.hashes, self.min_confidence, self.tile, self.homes)

    @lru_cache(maxsize=1)  # noqa: B019 - one index a process is what is wanted
    def index(self) -> BoxIndex:
        from ..data.boxes.formats import read_boxes  # here, since most runs need none of its libraries

        return BoxIndex(read_boxes(self.locations), self.min_confidence)

    def among(self, images: Iterable[tuple[Ref, int]]) -> "Boxes":
        """The same boxes, with each name that fits several of these loose files settled. Each comes with its size."""
        return replace(self, homes=self.index().homes(images)) if self.locations and not self.one_box else self

    def lookup(self, ref: Ref) -> ImageBoxes | Region | None:
        """Either decodes the image for its leading box."""
        found = self.index().lookup(ref, self.homes) if self.locations else None
        if found and self.one_box:
            leading = max(found.boxes, key=lambda box: box.rank, default=None)
            return Region(leading.corners, found.in_pixels) if leading else None
        return found

    def objects(self, annotations: Sequence[Annotation], width: int, height: int) -> list[Box]:
        """An image's tiles, or else its boxes with the leading one first."""
        if self.tile:
            return tiles(width, height, self.tile)
        ranked = sorted(annotations, key=lambda box: box.rank, reverse=True)
        return list(dict.fromkeys(box.corners for box in ranked))[:MOST_OBJECTS]


def _hash_of(location: str) -> str:
    """Of all that a `--boxes` location holds."""
    from ..data.boxes.formats import listed

    listing = listed(location)
    if listing.files == [location]:
        return file_hash(location)
    names = listing.names_file and file_hash(listing.names_file)
    return key_of([(file.removeprefix(location), file_hash(file)) for file in listing.files], names)


def box_text(box: Box | None) -> dict[str, str]:
    """A box as an entry of an image's metadata. `box_of` reads it back."""
    return {} if box is None else {COLUMN: ",".join(map(str, box))}


def box_of(metadata: str | None) -> Box | None:
    """The box in an embeddings file's `metadata` cell."""
    if metadata is None or COLUMN not in metadata:  # searching the text saves parsing most cells
        return None
    values = json.loads(metadata)
    if COLUMN not in values:
        return None
    left, top, right, bottom = map(float, values[COLUMN].split(","))
    return left, top, right, bottom


def rounded(box: Box | None) -> str | None:
    """A box as `object_box` gives it to the user."""
    return box and " ".join(f"{edge:.4f}" for edge in box)


def box_column(rows: pa.Table) -> list[str | None]:
    """The `object_box` of rows with `metadata`."""
    return [rounded(box_of(cell)) for cell in rows["metadata"].to_pylist()]


def annotations_text(annotations: Sequence[Annotation] | None) -> str | None:
    """An `annotations` cell. It is null for an image that no file names, and an empty list for one with no box."""
    if annotations is None:
        return None
    return json.dumps([[box.corners, box.label, box.confidence, box.coco] for box in annotations])


def annotations_of(cell: str | None) -> list[Annotation]:
    return [Annotation(tuple(corners), *rest) for corners, *rest in json.loads(cell or "[]")]
