"""The answers to a run's picks: written at once under the run's lock, and read again only once the file changes."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .. import storage
from ..errors import InputError
from ..runfolder import paths
from ..runfolder.answers import NOT_MINE, class_names, harvest, labels_of, record_answers
from ..runfolder.record import Run
from ..storage.lock import locked
from ..storage.tree import Stat, files_under

WRITING = threading.Lock()
"""The server's threads take turns, since the run's lock refuses a second holder instead of waiting."""


@dataclass(frozen=True)
class Given:
    """The answers at one moment."""

    by_rank: np.ndarray
    """For each pick a class, `NOT_MINE`, or "" while it has no answer."""
    classes: list[str]


class Answers:
    def __init__(self, run: Run, ids: list[str]) -> None:
        self.run = run
        self.ids = ids
        self._read: tuple[dict[str, Stat], Given] | None = None

    def now(self) -> Given:
        """With what other tabs, servers and commands have written."""
        stamp = files_under(self.run.path(paths.ANSWERS))
        read = self._read
        if read is None or read[0] != stamp:
            labels = labels_of(self.run)
            given = Given(np.array([labels.get(image, "") for image in self.ids], object), class_names(self.run))
            read = self._read = stamp, given
        return read[1]

    def record(self, answers: Mapping[str, str]) -> None:
        """The page has asked the user about any class that is new, so none is refused as a typo here."""
        with WRITING, locked(self.run.root):
            new_classes = set(answers.values()) - {*self.now().classes, NOT_MINE, ""}
            record_answers(Run.read(self.run.root), answers, new_classes)
            self._read = None

    def take_typed(self) -> None:
        """Keep the labels that were typed into `picks.csv`. A command that holds the lock has just done so."""
        if storage.exists(self.run.path(paths.PICKS_TABLE)):
            with suppress(InputError), WRITING, locked(self.run.root):
                harvest(self.run)
