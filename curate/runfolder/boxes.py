"""Crop boxes in a run: the user's table on every worker, and each image's box in its metadata."""

import json
from dataclasses import dataclass
from functools import lru_cache

from ..data.annotations.boxes import BoxTable
from ..data.decode import Box
from ..storage import file_hash

COLUMN = "curate.box"
"""The key of an image's box in its metadata. The prefix keeps it apart from the user's own columns."""


@dataclass(frozen=True)
class Boxes:
    """The user's table of boxes by location and content hash, which is small enough to send to every worker."""

    location: str
    key: str

    @classmethod
    def checked(cls, location: str) -> "Boxes":
        """Read the table now, so that a wrong one is refused before any work."""
        boxes = cls(location, file_hash(location))
        boxes.table()
        return boxes

    @lru_cache(maxsize=1)  # noqa: B019 - one table a process is what is wanted
    def table(self) -> BoxTable:
        return BoxTable(self.location)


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
