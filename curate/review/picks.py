"""Every pick of a run, however many: which of them fit what the page asks for, and their cards."""

import re
import unicodedata
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from .. import storage
from ..errors import InputError
from ..report.gallery import Gallery
from ..report.outcomes import SCORE_MEANINGS, Concepts
from ..report.thumbnails import Wanted
from ..runfolder import paths
from ..runfolder.boxes import box_of
from ..runfolder.embeddings import NAMED_COLUMNS, refs_of
from ..runfolder.record import Run
from ..runfolder.texts import text_of
from ..stages.select.stage import picked_rows

ID_PREFIX = 6
"""A search of at least this many characters also finds the ids that start with it."""


class Query(pydantic.BaseModel, frozen=True):
    """The controls above the list of picks."""

    search: str = ""
    filter: str = "all"
    sort: str = "rank"
    reverse: bool = False


class Picks:
    """The picks as they were when this was made. It keeps them in memory, and so outlasts a change to the run."""

    def __init__(self, run: Run, concepts: Concepts) -> None:
        self.concepts = concepts
        self.gallery = Gallery(run, concepts)
        self.rows = picked_rows(run, [*NAMED_COLUMNS, "embedding"]).combine_chunks()
        self.selection = storage.read_table(run.path(paths.SELECTION)).combine_chunks()
        self.ids: list[str] = self.selection["id"].to_pylist()
        self.rank_of = {image: rank for rank, image in enumerate(self.ids)}
        self.first_replacement = len(self.ids) - run.selected.replacements
        self.concept = np.where(self.selection["on_target"].to_numpy(), self.selection["concept"].to_numpy(), -1)
        self.suggested = np.full(len(self.ids), "", object)
        if "suggested_label" in self.selection.column_names:
            self.suggested[:] = self.selection["suggested_label"].fill_null("").to_pylist()

    def fitting(self, query: Query, answers: np.ndarray) -> np.ndarray:
        """The ranks of the picks that fit, in the query's order. `answers` has each pick's answer, or ""."""
        ranks = np.flatnonzero(self._filtered(query.filter, answers) & self._found(query.search))
        if query.sort in SCORE_MEANINGS and query.sort in self.selection.column_names:
            ranks = ranks[np.argsort(-self.selection[query.sort].to_numpy()[ranks], kind="stable")]
        return ranks[::-1] if query.reverse else ranks

    def cards(self, ranks: np.ndarray) -> Gallery:
        """A gallery of these picks and their nearest seed images."""
        gallery = self.gallery.emptied()
        if len(ranks):
            selection = self.selection.take(ranks)
            cards = gallery.picked(ranks, selection, self.first_replacement)
            nearest_seed = pc.index_in(selection["nearest_seed_id"], gallery.seed["id"]).to_numpy()
            gallery.add_pool(self.rows.take(ranks), cards, nearest_seed, leading=len(ranks))
            gallery.link_seed_images()
        return gallery

    def image(self, key: str) -> Wanted | None:
        """The pick or seed image with this key."""
        role, _, image = key.partition("/")
        table, row_of = {"pool": (self.rows, self.rank_of), "seed": (self.gallery.seed, self._seed_row_of)}.get(
            role, (self.rows, {})
        )
        if image not in row_of:
            return None
        row = table.slice(row_of[image], 1)
        return Wanted(refs_of(row)[0], box_of(row["metadata"][0].as_py()), 1)

    @cached_property
    def _seed_row_of(self) -> dict[str, int]:
        return {image: row for row, image in enumerate(self.gallery.seed["id"].to_pylist())}

    def _filtered(self, name: str, answers: np.ndarray) -> np.ndarray:
        match name.split(":", 1):
            case ["all"]:
                return np.ones(len(self.ids), bool)
            case ["rare"]:
                return np.isin(self.concept, np.flatnonzero(self.concepts.rare))
            case ["unrelated"]:
                return self.concept < 0
            case ["replacements"]:
                return np.arange(len(self.ids)) >= self.first_replacement
            case ["open"]:
                return answers == ""
            case ["answer", label]:
                return answers == label
            case ["suggested", label]:
                return self.suggested == label
            case ["words", text] if "words" in self.selection.column_names:
                return self.selection["words"].to_numpy() == text
            case [number] if number.isdecimal():
                return self.concept == int(number)
        raise InputError(f"The picks have no filter {name!r}.")

    def _found(self, search: str) -> np.ndarray:
        """The same picks as `searchTest` finds in the offline page: by file name, text, id or concept."""
        text = _plain(search).strip()
        if not text:
            return np.ones(len(self.ids), bool)
        # A concept's name must match to the end of a number, so that "Concept 1" does not find Concept 10.
        before = r"(?<!\d)" if text[0].isdecimal() else ""
        after = r"(?!\d)" if text[-1].isdecimal() else ""
        pattern = re.compile(before + re.escape(text) + after)
        named = [number for number, name in enumerate(self.concepts.names) if pattern.search(_plain(name))]
        found = np.isin(self.concept, named) | pc.match_substring(self._names, text).to_numpy(zero_copy_only=False)
        if len(text) >= ID_PREFIX:
            found |= pc.starts_with(self.selection["id"], text).to_numpy()
        return found

    @cached_property
    def _names(self) -> pa.Array:
        places = zip(self.selection["source"].to_pylist(), self.selection["member"].to_pylist(), strict=True)
        names = [f"{source.rsplit('/', 1)[-1]}/{member}" for source, member in places]
        if self.gallery.of_texts:
            texts = map(text_of, self.rows["metadata"].to_pylist())
            names = [f"{name}\0{text}" for name, text in zip(names, texts, strict=True)]
        return pa.array(map(_plain, names), pa.string())


def _plain(text: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text).lower())
