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
        self._classes: list[str] = []
        self._read: tuple[dict[str, Stat], Given] | None = None

    def now(self) -> Given:
        """With what other tabs, servers and commands have written."""
        stamp = files_under(self.run.path(paths.ANSWERS))
        read = self._read
        if read is None or read[0] != stamp:
            labels = labels_of(self.run)
            classes = sorted({*self._classes, *labels.values()} - {NOT_MINE})
            given = Given(np.array([labels.get(image, "") for image in self.ids], object), classes)
            read = self._read = stamp, given
        return read[1]

    def record(self, answers: Mapping[str, str]) -> None:
        """The page has asked the user about any class that is new, so none is refused as a typo here."""
        with WRITING, locked(self.run.root):
            record_answers(Run.read(self.run.root), answers, new_classes=set(answers.values()) - {NOT_MINE, ""})
            self._read = None

    def catch_up(self) -> None:
        """Take in labels that were typed into `picks.csv`, and changes to the classes of other rounds."""
        if storage.exists(self.run.path(paths.PICKS_TABLE)):
            with suppress(InputError), WRITING, locked(self.run.root):  # a command that holds the lock has done it
                harvest(self.run)
        self._classes = class_names(self.run)
        self._read = None
