"""The part of a selection that words decide, and what is said of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ...hashing import id_strings
from ...progress import log
from ...runfolder.answers import rows_of, turned_down
from ...runfolder.embeddings import read_all, vectors_of
from ...runfolder.object_files import has_objects
from ...runfolder.record import Run, StageState
from ...runfolder.rounds import settled_before
from ...selection.caps import top_up
from ...selection.pool import Choice, Columns
from ...selection.strategy import Request
from ...selection.wanted import with_more_of
from ...selection.word_picks import ByWords, without_avoided
from ...workers import Workers
from ..common.words import Words, refuse_slips, texts, wanted_words
from .constraints import Constraints, rejected_ids, wanted_classes
from .word_objects import best_objects, by_objects

Pick = Callable[[Request], Choice]


class Steering:
    """`--want` and `--avoid-text`, around any strategy."""

    def __init__(self, run: Run, workers: Workers) -> None:
        self.run = run
        self.workers = workers
        refuse_slips(run, run.scored.classes)
        self.wanted = wanted_words(run, run.scored.classes)
        self.classes = wanted_classes(run, self.wanted)
        self.avoided = texts(run.settings.select.avoid_text)
        self.held_back: dict[str, str] = {}
        """By image id, the text of `--avoid-text` that kept it from being picked."""

    @cached_property
    def words(self) -> Words:
        return Words.of(self.run, self.workers, self.wanted)

    def choose(self, pick: Pick, request: Request, constraints: Constraints, kept: Columns | None) -> Choice:
        """Picks that begin with `kept`. The words take their share first, and what they leave goes to `pick`."""
        if self.wanted:
            kept = self._by_words(request, constraints, kept)
        if kept is not None and not self.run.inputs.seed_set:
            return Choice(kept)
        if self.avoided:
            pick = partial(without_avoided, self._is_avoided, pick)
        return with_more_of(self.classes, pick, request, constraints.caps, kept)

    def _share(self, budget: int) -> int:
        """Half of the budget; a third beside wanted classes, which get as much; and all without a seed set."""
        return -(-budget // (3 if self.classes else 2)) if self.run.inputs.seed_set else budget

    def _by_words(self, request: Request, constraints: Constraints, kept: Columns | None) -> Columns | None:
        have = Counter(text for text in (kept or {}).get("words", ()) if text in self.wanted)
        others = len(kept["id"]) - have.total() if kept else 0
        budget = min(request.budget, others + self._share(request.budget))
        if kept and len(kept["id"]) >= budget:
            return kept
        log.info(f"Searching by words for {', '.join(map(repr, self.wanted))}.")
        strategy = ByWords(list(map(self.words.search, self.wanted)), have, self._is_avoided, self._unwanted())
        pick = partial(by_objects, strategy, self.words.pool) if has_objects(self.run) else strategy
        return top_up(pick, replace(request, budget=budget), constraints.caps, kept).picks

    def _is_avoided(self, images: Columns) -> np.ndarray:
        images = best_objects(images)
        avoided = np.zeros(len(images["id"]), bool)
        for text in self.avoided:
            fits = self.words.search(text).may_fit(images)
            self.held_back = dict.fromkeys(id_strings(images.get("image", images["id"])[fits]), text) | self.held_back
            avoided |= fits
        return avoided

    def _unwanted(self) -> np.ndarray:
        """The embeddings of the images to avoid, and of all that was vetoed or answered as not mine."""
        run = self.run
        width = self.words.pool.width
        before = settled_before(run, width)
        tables = [
            read_all(run, "avoid", ["embedding"]),
            before.filter(~before["owned"].to_numpy()),
            rows_of(run, {*rejected_ids(run), *turned_down(run)}, ["embedding"]),
        ]
        return np.concatenate([np.empty((0, width), np.float32), *(vectors_of(table) for table in tables if table)])

    def report(self, state: StageState, selection: pa.Table, budget: int) -> None:
        """Count each text's picks, and say where the pool had too little."""
        if self.wanted:
            picks = Counter(selection["words"].to_pylist() if "words" in selection.column_names else ())
            state.counts["words"] = {text: picks[text] for text in self.wanted}
        if "words" not in vars(self):  # no search was needed
            return
        state.counts["seen_for_words"] = len(self.words.judge.seen)
        if self.avoided:
            state.counts["held_back"] = len(self.held_back)
        for text, count in state.counts.get("words", {}).items():
            if self.run.inputs.seed_set and self.run.scored.classes:
                state.note(f"{text!r} is none of your classes, so it was searched for by words.")
            search = self.words.search(text)
            if not search.is_found:
                state.note(
                    f"The pool seems to have nothing like {text!r}, so nothing was picked for it. The model saw "
                    f"{len(search.ids):,} images, and the closest was {self.words.closest(text)}."
                )
            elif count < self._share(budget) // len(self.wanted):
                state.note(f"Picked {count:,} for {text!r}: no more images were found that fit it and may be picked.")
