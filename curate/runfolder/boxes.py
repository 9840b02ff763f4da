"""Crop boxes in a run: the user's table on every worker, and each image's box in its metadata."""

import json
from dataclasses import dataclass
from functools import lru_cache

from ..data.annotations.boxes import BoxTable
from ..data.decode import Box
from ..storage import file_hash

COLUMN = "curate.box"
"""No column of a user's table is spelt like this."""


@dataclass(frozen=True)
class Boxes:
    location: str
    key: str

    @classmethod
    def checked(cls, location: str) -> "Boxes":
        boxes = cls(location, file_hash(location))
        boxes.table()
        return boxes

    @lru_cache(maxsize=1)  # noqa: B019 - one table a process is what is wanted
    def table(self) -> BoxTable:
        return BoxTable(self.location)


def box_text(box: Box | None) -> dict[str, str]:
    return {} if box is None else {COLUMN: ",".join(map(str, box))}


def box_of(metadata: str | None) -> Box | None:
    """The box in an embeddings file's `metadata` cell."""
    if metadata is None or COLUMN not in metadata or COLUMN not in (values := json.loads(metadata)):
        return None
    left, top, right, bottom = map(float, values[COLUMN].split(","))
    return left, top, right, bottom
