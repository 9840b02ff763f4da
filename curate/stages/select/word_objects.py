"""Words in a pool whose images hold several objects: the search is for objects, and their images are picked."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from ...runfolder.boxes import box_column
from ...runfolder.object_rows import object_ids
from ...selection.pool import Choice, Columns, Keep, Measure, Pool, among, take
from ...selection.strategy import Request
from ...selection.word_picks import ByWords
from ..common.pool_files import PoolFiles


@dataclass(frozen=True)
class _OpenObjects:
    """The objects of the images that may be picked."""

    objects: PoolFiles
    images: Pool

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        found = self.objects.scan(keep, measure)
        return take(found, np.isin(found["image"], self.images.scan(partial(among, found["image"]))["id"]))

    def embeddings(self, objects: Columns) -> np.ndarray:
        return self.objects.embeddings(objects)


def by_objects(strategy: ByWords, objects: PoolFiles, request: Request) -> Choice:
    """Its picks have the column "object_box", with the object that fits the words."""
    standing_for: dict[int, int] = {}

    def is_out(found: Columns) -> np.ndarray:
        """An image is picked once, for the first of its objects that was found to fit."""
        out = strategy.is_avoided(found)
        for row in np.flatnonzero(~out):
            out[row] = standing_for.setdefault(int(found["image"][row]), int(found["id"][row])) != int(found["id"][row])
        return out

    pool = cast(Pool, _OpenObjects(objects, request.pool))  # `ByWords` only scans, and asks for embeddings
    picks = replace(strategy, is_avoided=is_out)(replace(request, pool=pool)).picks
    images = request.pool.scan(partial(among, picks["image"]))
    images = take(images, np.searchsorted(images["id"], picks["image"]))
    images |= {name: picks[name] for name in ("words", "match", "diversity")}
    return Choice(images | {"object_box": np.array(box_column(objects.rows(picks, ["metadata"])), object)})


def best_objects(images: Columns) -> Columns:
    """From rows of a scan of images to those of their most valuable objects. Other rows stay as they are."""
    if "object" not in images:
        return images
    ids = object_ids(images["id"], images["object"])
    return {"id": ids, "image": images["id"], "file": images["file"], "row": images["first_object"] + images["object"]}
