"""One selection under review: its page, its lists of picks, its pictures and its answers."""

import shlex
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from .. import storage
from ..data.samples import Ref
from ..errors import InputError
from ..report.outcomes import Concepts, labels_if_there
from ..report.page import has_current_contents, served_page, write_report
from ..report.thumbnails import Wanted
from ..runfolder import paths
from ..runfolder.damage import glance, inspect, record_derived, refuse_damaged
from ..runfolder.record import Run
from ..runfolder.session import opened
from ..workers import Workers
from .answers import WRITING, Answers
from .next_round import is_in_use, next_folder
from .picks import Picks, Query
from .pictures import Picture, picture_of

KEPT_LISTS = 32


class Reviewed:
    """Reads a run with current picks. It takes the lock only if the run's report has to be made first."""

    def __init__(self, root: str) -> None:
        run = Run.read(root)
        glance(run)
        refuse_damaged(run)
        self.key = run.result("select")
        if not has_current_contents(run):
            _write_report(root)
        self.run = run
        self.contents = storage.read_json(run.path(paths.REPORT_CONTENTS))
        self.picks = Picks(run, Concepts.of(run, labels_if_there(run)))
        self.answers = Answers(run, self.picks.ids)
        self.listed = lru_cache(KEPT_LISTS)(self._listed)

    def _listed(self, query: Query, name: str) -> np.ndarray:
        """The ranks in a list that a tab has named. It is kept, so that no answer shifts the places in it."""
        return self.picks.fitting(query, self.answers.now().by_rank)

    def key_now(self) -> str:
        """The key of the picks in the run folder, which another command may have changed. Unfinished ones have none."""
        with suppress(InputError):
            return Run.read(self.run.root).result("select")
        return self.key

    def page(self) -> str:
        self.answers.catch_up()
        run = Run.read(self.run.root)
        if not (run.is_done("select") and run.result("select") == self.key):
            run = self.run
        concepts = self.picks.concepts
        picked = set(self.picks.concept.tolist())
        order = [number for number in np.argsort(concepts.sizes, kind="stable").tolist() if concepts.sizes[number]]
        following = next_folder(run.root)
        for_all_picks = {
            "concept_names": {str(number): concepts.names[number] for number in order},
            "rare": np.flatnonzero(concepts.rare).tolist(),
            "picked_concepts": [number for number in order if number in picked],
            "suggestions": sorted(set(self.picks.suggested) - {""}),
            "next_folder": following,
            "next_in_use": is_in_use(following),
        }
        return served_page(run, self.contents | for_all_picks)

    def block(self, ranks: np.ndarray) -> dict[str, Any]:
        """What the page needs to show these picks."""
        given = self.answers.now().by_rank
        ids = [self.picks.ids[rank] for rank in ranks]
        return {
            "keys": [f"pool/{image}" for image in ids],
            "cards": self.picks.cards(ranks).cards,
            "answers": dict(zip(ids, given[ranks].tolist(), strict=True)),
        }

    def unanswered(self, ranks: np.ndarray) -> np.ndarray:
        return ranks[self.answers.now().by_rank[ranks] == ""]

    def record(self, answers: dict[str, str]) -> None:
        for image in answers.keys() - self.picks.rank_of.keys():
            raise InputError(f"{image!r} is no pick of {shlex.quote(self.run.root)}.")
        self.answers.record(answers)

    def picture(self, key: str, *, whole: bool) -> Picture | None:
        """Only of a pick, a seed image, or an example on the page."""
        image = self.picks.image(key)
        if image is None and key in self.contents["refs"]:
            box = self.contents["images"][key].get("box")
            image = Wanted(Ref(*self.contents["refs"][key]), box and tuple(box), 1)
        if image is None:
            return None
        stored = self.contents["pictures"].get(f"{key}/whole" if whole and image.box else key)
        return picture_of(image, stored, whole=whole)


def _write_report(root: str) -> None:
    workers = Workers()
    with WRITING, opened(root) as run:
        inspect(run, workers)
        refuse_damaged(run)
        write_report(run, workers)
        record_derived(run, workers)
