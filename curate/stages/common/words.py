"""A run's words: which of `--want` are no class, and the searches for them."""

import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ... import storage
from ...errors import InputError
from ...hashing import id_numbers
from ...runfolder.embeddings import SCREEN, schema
from ...runfolder.labelling.spelling import folded, likely_typos
from ...runfolder.object_rows import OBJECTS
from ...runfolder.record import Run
from ...runfolder.settled import asks_for_other_picks
from ...selection.pool import Columns, among, take
from ...selection.word_search import WordSearch, survey_size, typical_images
from ...workers import Workers
from .medium import require_images
from .pool_files import PoolFiles
from .word_model import WordJudge, require_extra

LEAST_PASSING = 256
"""For each text, at least this many of the likeliest images pass the screen."""
LONGEST = 300
"""Characters. The model reads about that many, and would ignore the rest."""


def texts(typed: Iterable[str]) -> list[str]:
    """Without blanks, repeats and spare spaces."""
    tidy = [" ".join(text.split()) for text in typed]
    return list({folded(text): text for text in reversed(tidy) if text}.values())[::-1]


def wanted_words(run: Run, classes: list[str]) -> list[str]:
    """The texts of `--want` that neither name one of `classes` nor nearly do. Without a seed set, all of them."""
    return [text for text, meant in _not_classes(run, classes).items() if meant is None]


def refuse_slips(run: Run, classes: list[str]) -> None:
    """A mistyped class must not turn into a search."""
    for text, meant in _not_classes(run, classes).items():
        if meant:
            raise InputError(
                f"Unknown class {text!r}. Did you mean {meant!r}? "
                f"To search by words, say more: --want {shlex.quote(f'a photo of {text}')}."
            )


def _not_classes(run: Run, classes: list[str]) -> dict[str, str | None]:
    """The texts of `--want` that are no class, each with the class that it may be a slip for."""
    classes = classes if run.inputs.seed_set else []
    names = set(map(folded, classes))
    # What an earlier round searched for is no slip, whatever its picks have since been called.
    carried = texts(run.carried.settings.get("select.want", ())) if run.carried else []
    others = (text for text in texts(run.settings.select.want) if folded(text) not in names)
    return {text: None if text in carried else _class_meant(text, classes) for text in others}


def _class_meant(text: str, classes: list[str]) -> str | None:
    """The class that differs from `text` by a slip, by one letter, or only in a number."""
    typed = folded(text)
    for name in classes:
        known = folded(name)
        one_letter = len(typed) == len(known) and sum(map(str.__ne__, typed, known)) == 1
        if one_letter or re.sub(r"\d", "", typed) == re.sub(r"\d", "", known):
            return name
    meant = likely_typos([text], classes).get(text)
    return meant if meant in classes else None


def check_words(run: Run) -> None:
    """Refuse what is wrong with the words, as far as that shows before any image is embedded."""
    settings = run.settings.select
    wanted = texts(settings.want)
    avoided = texts(settings.avoid_text)
    if both := [text for text in wanted if folded(text) in map(folded, avoided)]:
        raise InputError(f"{both[0]!r} is given to both --want and --avoid-text. Keep one.")
    if long := [text for text in (*wanted, *avoided) if len(text) > LONGEST]:
        raise InputError(f"The words {long[0][:40]!r}… are too long. Use at most {LONGEST} characters.")
    may_be_classes = run.inputs.seed_set and (run.inputs.seed_labels or run.inputs.after)
    if (avoided or (wanted and not may_be_classes)) and asks_for_other_picks(run):
        require_extra()


def passing_for_words(run: Run, workers: Workers, wanted: list[str], count: int) -> np.ndarray:
    """The ids that must pass the screen: all that the model saw, and about `count` that it is likely to want next."""
    words = Words(PoolFiles(run, workers, role=SCREEN), WordJudge(run, workers))
    searches = list(map(words.search, wanted))
    each = max(LEAST_PASSING, count // len(wanted))
    likely = [search.shortlist(words.pool, each)[0]["id"] for search in searches]
    return np.unique(np.concatenate([*likely, *(search.ids for search in searches)]))


@dataclass
class Words:
    """The searches in a pool. The model is loaded only if the run folder lacks a result of it."""

    pool: PoolFiles
    judge: WordJudge
    screen: "Words | None" = None
    """The same for all of a screened pool. These searches go on from what those saw, which has passed the screen."""
    screened_for: Collection[str] = ()
    _searches: dict[str, WordSearch] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run, workers: Workers, wanted: Collection[str] = ()) -> "Words":
        """For an embedded run, whose screen, if any, was made for the `wanted` texts."""
        require_images(run, "Searching by words that are no class")
        if not run.embedded.has_images:
            raise InputError(
                "Words need images, and the run started from stored embeddings. Here --want needs classes: "
                "give --seed-labels, or label some picks and start a round with --after."
            )
        judge = WordJudge(run, workers)
        screen = cls(PoolFiles(run, workers, role=SCREEN), judge) if wanted and run.embedded.screened_out else None
        return cls(PoolFiles.of_objects(run, workers), judge, screen, wanted)

    @cached_property
    def survey(self) -> Columns:
        """It ignores the filters, so that vetoes, conditions and later rounds find its results still there."""
        if self.screen:
            return self.pool.scan(partial(among, self.screen.survey["id"]))
        images = sum(file.rows * file.per_row for file in self.pool.files)
        return typical_images(self.pool, survey_size(images, self.pool.run.settings.select.words_survey))

    def search(self, text: str) -> WordSearch:
        if text not in self._searches:
            start = self.survey
            if self.screen and text in self.screened_for:
                start = self.pool.scan(partial(among, self.screen.search(text).ids))
            judge = partial(self.judge.odds, self.pool, text.replace("_", " "))
            self._searches[text] = WordSearch(text, judge, self.pool, start)
        return self._searches[text]

    def examples(self, wanted: list[str], turned_down: Iterable[str]) -> pa.Table:
        """The embeddings rows that stand in for a seed set, sorted by id. If nothing fits, they are the closest."""
        searches = list(map(self.search, wanted))
        searches = [search for search in searches if search.is_found] or searches
        ids = np.concatenate([search.ids[search.examples] for search in searches])
        found = self.pool.scan(partial(among, ids))
        kept = take(found, ~np.isin(found.get("image", found["id"]), id_numbers(turned_down)))
        layout = schema(self.pool.width)
        rows = self.pool.rows(kept if len(kept["id"]) else found, [name for name in layout.names if name != "objects"])
        return rows.append_column("objects", pa.nulls(len(rows), OBJECTS)).select(layout.names)

    def closest(self, text: str) -> str:
        """Where the image lies that fits a text best."""
        best = self.pool.scan(partial(among, id_numbers([self.search(text).closest])))
        (row,) = self.pool.rows(best, ["source", "member"]).to_pylist()
        return storage.join(row["source"], row["member"])
