"""The images on a page: what is said of each, and which seed images stand beside it."""

import copy
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.samples import Ref
from ..runfolder.boxes import box_of
from ..runfolder.embeddings import NAMED_COLUMNS, REF_COLUMNS, seed_or_examples, vectors_of
from ..runfolder.record import Run
from ..runfolder.texts import text_of
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import nearest, quantise
from .outcomes import SCORE_MEANINGS, STRAY, Concepts, Fate, Reasons, clipped
from .thumbnails import Wanted
from .wording import Wording

NAME_LENGTH = 100
TEXT_LENGTH = 400
NEAR = 3
"""The most seed images beside one image."""
LEADING_WEIGHT = 3
"""A leading image gets this many times the bytes of another, so that it stays sharp on a crowded page."""

Card = dict[str, Any]
"""An image's `id`, `name` and `reason`. Where they apply: its `box`, `concept` (null if it looks unrelated), `scores`,
`rank`, `suggested` label, the `words` that earned it, whether it is a `replacement`, whether it is `blank` since it
came as an embedding, the `text` that stands in place of a picture, and the keys of its `original` and of the seed
images `near` it."""


def short_name(source: str, member: str) -> str:
    return clipped(f"{source.rsplit('/', 1)[-1]}/{member}".rstrip("/"), NAME_LENGTH)


class Gallery:
    """Collects cards by key. A key is `ROLE/ID`, since a pool image and a seed image can have the same id."""

    def __init__(self, run: Run, concepts: Concepts) -> None:
        self.concepts = concepts
        self.reasons = Reasons(run, concepts)
        self.say = Wording(run, concepts.names)
        self.of_texts = run.settings.encoder.samples == "text"
        self.seed = seed_or_examples(run, [*NAMED_COLUMNS, "embedding"])
        self.seed_vectors = quantise(vectors_of(self.seed))
        self.cards: dict[str, Card] = {}
        self.wanted: dict[str, Wanted] = {}
        """The pictures to make. A boxed image has two: its box under its key, and all of it under `KEY/whole`."""
        self._seed_keys: dict[int, str] = {}
        self._to_place: dict[str, tuple[np.ndarray, int, bool]] = {}
        """For each pool image its embedding, the row of its nearest seed image, and whether it leads."""

    def emptied(self) -> "Gallery":
        """Another gallery without cards, for which the seed set need not be read again."""
        other = copy.copy(self)
        other.cards = {}
        other.wanted = {}
        other._seed_keys = {}
        other._to_place = {}
        return other

    def add(self, role: str, row: Mapping[str, Any], about: Card, *, leading: bool = False) -> str:
        """Add the image of a row of `NAMED_COLUMNS`, and return its key. What was said of it first stands."""
        ref = Ref(*(row[column] for column in REF_COLUMNS))
        key = f"{role}/{ref.id}"
        box = box_of(row["metadata"])
        card: Card = {"id": ref.id, "name": short_name(ref.source, ref.member)} | ({"box": box} if box else {})
        card |= {} if ref.locator else {"blank": True}
        self.cards[key] = card | about | {"reason": self.say(about["reason"])} | self.cards.get(key, {})
        if self.of_texts:
            self.cards[key]["text"] = text_of(row["metadata"], TEXT_LENGTH)
        elif leading or key not in self.wanted:
            weight = LEADING_WEIGHT if leading else 1
            self.wanted[key] = Wanted(ref, box, weight)
            if box:
                self.wanted[f"{key}/whole"] = Wanted(ref, None, weight)
        return key

    def add_seed(self, seed_row: int, *, leading: bool = False) -> str:
        (row,) = self.seed.select(NAMED_COLUMNS).slice(seed_row, 1).to_pylist()
        concept = int(self.concepts.of_seed[seed_row])
        if not self.reasons.run.inputs.seed_set:
            about: Card = {"reason": "A pool image that came closest to your words. It stands in for a seed image."}
        elif self.concepts.stray[seed_row]:
            about = {"reason": f"One of your own images. {STRAY}"}
        else:
            about = {
                "reason": f"One of your own images. It is in {self.concepts.described(concept)}.",
                "concept": concept,
            }
        self._seed_keys[seed_row] = self.add("seed", row, about, leading=leading)
        return self._seed_keys[seed_row]

    def add_pool(self, table: pa.Table, cards: Sequence[Card], nearest_seed: np.ndarray, leading: int = 0) -> list[str]:
        """Add rows with `NAMED_COLUMNS` and `embedding`, of which the first `leading` lead. Returns their keys."""
        keys = []
        rows = zip(table.select(NAMED_COLUMNS).to_pylist(), vectors_of(table), cards, nearest_seed, strict=True)
        for number, (row, vector, about, seed_row) in enumerate(rows):
            keys.append(self.add("pool", row, about, leading=number < leading))
            self._to_place.setdefault(keys[-1], (vector, int(seed_row), number < leading))
        return keys

    def scored(self, fate: Fate, scores: Mapping[str, Any]) -> Card:
        """What is said of a pool image that passed the filters."""
        return {
            "reason": self.reasons.of(fate, scores),
            "concept": int(scores["concept"]) if scores["on_target"] else None,
            "scores": {name: float(f"{scores[name]:.4g}") for name in SCORE_MEANINGS if scores.get(name) is not None},
        }

    def picked(self, ranks: np.ndarray, selection: pa.Table, first_replacement: int) -> list[Card]:
        """What is said of the picks with these ranks, from their rows of `selection.parquet`."""
        return [
            self.scored(Fate.PICKED, row)
            | {"rank": rank}
            | ({"suggested": row["suggested_label"]} if row.get("suggested_label") else {})
            | ({"words": row["words"]} if row.get("words") else {})
            | ({"replacement": True} if rank >= first_replacement else {})
            for rank, row in zip(ranks.tolist(), selection.to_pylist(), strict=True)
        ]

    def link_seed_images(self) -> None:
        """Give each card its `near`. All get their nearest seed image, and a leading image gets `NEAR` of them.

        Further ones are named only where the page has their pictures anyway, which bounds the number of pictures.
        """
        near: dict[str, list[int]] = {}
        self._link_seed_rows(near, adding=1)
        vectors = [vector for vector, _, _ in self._to_place.values()]
        for (key, (_, first, leading)), rows in zip(self._to_place.items(), self._nearest(vectors), strict=True):
            near[key] = list(dict.fromkeys([first, *rows]))[:NEAR]  # the search may be inexact, so the stored one leads
            for place, row in enumerate(near[key] if leading else [first]):
                self.add_seed(row, leading=leading and not place)
        self._link_seed_rows(near, adding=0)
        for key, rows in near.items():
            self.cards[key]["near"] = [self._seed_keys[row] for row in takewhile(self._seed_keys.__contains__, rows)]

    def _link_seed_rows(self, near: dict[str, list[int]], adding: int) -> None:
        """Put the seed images that have cards into `near`, and give the first `adding` of their neighbours cards."""
        own = [row for row, key in self._seed_keys.items() if key not in near]
        for row, rows in zip(own, self._nearest(list(self.seed_vectors[own])), strict=True):
            others = [other for other in rows if other != row][:NEAR]
            near[self._seed_keys[row]] = others
            for other in others[:adding]:
                self.add_seed(other)

    def _nearest(self, vectors: list[np.ndarray]) -> list[list[int]]:
        if not vectors:
            return []
        seed = self.seed_vectors
        _, rows = nearest(quantise(np.stack(vectors)), seed, min(NEAR + 1, len(seed)), build_ivf(seed, len(vectors)))
        return rows.tolist()
