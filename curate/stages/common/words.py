"""A run's words: which of `--want` are no class, and the searches for them."""

import re
import shlex
from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...hashing import id_numbers, id_strings
from ...runfolder.answers import rows_of
from ...runfolder.embeddings import schema
from ...runfolder.labelling.spelling import folded, likely_typos
from ...runfolder.record import Run
from ...selection.pool import Columns
from ...selection.word_search import WordSearch, survey_size, typical_images
from ...workers import Workers
from .pool_files import PoolFiles
from .word_model import WordJudge, require_extra

LONGEST = 300
"""Characters. The model reads about that many, and would ignore the rest."""


def texts(typed: Iterable[str]) -> list[str]:
    """Without blanks, repeats and spare spaces."""
    tidy = [" ".join(text.split()) for text in typed]
    return list({folded(text): text for text in reversed(tidy) if text}.values())[::-1]


def wanted_words(run: Run, classes: list[str]) -> list[str]:
    """The texts of `--want` that name none of `classes`; without a seed set, all. A near miss is refused."""
    wanted = texts(run.settings.select.want)
    if not run.inputs.seed_set:
        return wanted
    words = [text for text in wanted if folded(text) not in set(map(folded, classes))]
    # What an earlier round searched for stays words, whatever its picks have since been called.
    carried = texts(run.carried.settings.get("select.want", ())) if run.carried else []
    for text in words:
        if text not in carried and (meant := _class_meant(text, classes)):
            raise InputError(
                f"Unknown class {text!r}. Did you mean {meant!r}? "
                f"To search by words, say more: --want {shlex.quote(f'a photo of {text}')}."
            )
    return words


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
    if "embed" not in run.stages and (avoided or (wanted and not may_be_classes)):
        require_extra()


class Words:
    """The searches in a run's pool. The model is loaded only if the run folder lacks a result of it."""

    def __init__(self, run: Run, workers: Workers) -> None:
        if not run.embedded.has_images:
            raise InputError(
                "Words need images, and the run started from stored embeddings. Here --want needs classes: "
                "give --seed-labels, or label some picks and start a round with --after."
            )
        self.run = run
        self.pool = PoolFiles(run, workers)
        self.judge = WordJudge(self.pool)
        self._searches: dict[str, WordSearch] = {}

    @cached_property
    def survey(self) -> Columns:
        """It is of the whole pool, so that vetoes, conditions and later rounds find its results still there."""
        size = survey_size(self.run.embedded.pool, self.run.settings.select.words_survey)
        return typical_images(self.pool, size)

    def search(self, text: str) -> WordSearch:
        if text not in self._searches:
            self._searches[text] = WordSearch(
                text, partial(self.judge.odds, text.replace("_", " ")), self.pool, self.survey
            )
        return self._searches[text]

    def examples(self, wanted: list[str], turned_down: Iterable[str]) -> pa.Table:
        """The embeddings rows that stand in for a seed set, sorted by id. If nothing fits, they are the closest."""
        searches = list(map(self.search, wanted))
        searches = [search for search in searches if search.is_found] or searches
        ids = np.concatenate([search.ids[search.examples] for search in searches])
        kept = np.setdiff1d(ids, id_numbers(turned_down))
        rows = rows_of(self.run, id_strings(kept if len(kept) else ids), schema(1).names)
        assert rows is not None
        return rows
