"""What a stage is. `order.py` lists the stages, and `curate/pipeline.py` runs them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .. import storage
from ..runfolder.record import Run, StageState
from ..selection.strategy import Rule
from ..workers import Workers


@dataclass(frozen=True)
class Command:
    """What one command asks for besides the run's settings and inputs, which are stored."""

    rule: Rule | None = None
    """The user's own strategy. The run stores only its name."""
    vetoes: tuple[str, ...] = ()
    """The locations of lists of images never to pick."""
    picks_anew: bool = False
    """Whether it asks for the picks that the inputs give today, in place of settled ones that were held."""
    trial: Mapping[str, Any] = field(default_factory=dict)
    """For `evaluate` and `compare`: settings, by `table.key`, that hold for this measurement alone."""
    rescan: bool = False
    """Whether to list the inputs again even though they were embedded, and so notice new or changed files."""
    images_needed: bool = True
    """False ends a run quietly at the first stage that needs images, if it has only stored embeddings."""
    pick_lists: tuple[str, ...] = ()
    """For `compare`: picks made elsewhere, each `FILE` or `NAME=FILE`."""
    pool_labels: str | None = None
    """For `compare`: a table of labels, or the location of a pool that carries its own."""


class Stage(ABC):
    """One step of a run. An instance is made once the stages before it have finished. Only `work` writes results."""

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """The earlier stages whose results it reads. When one of them works again, this one is out of date."""
    outputs: ClassVar[tuple[str, ...]] = ()
    """The files and folders that `curate status` lists as its results."""
    refuses_late: ClassVar[bool] = False
    """Whether `work` may still find wrong input, before it writes anything. The old result then stands."""
    in_run: ClassVar[bool] = True
    """False for a stage that `curate run` never reaches, and only its own command starts."""
    catches_up: ClassVar[tuple[str, ...] | None] = None
    """The stages that its own command brings up to date first. None is all those before it."""

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        self.run = run
        self.workers = workers
        self.command = command

    @classmethod
    def kind_in(cls, run: Run) -> type["Stage"]:
        """The class that checks and does this stage's work, where a run's samples call for another."""
        return cls

    @classmethod
    def needs_in(cls, run: Run) -> tuple[str, ...]:
        """`needs`, where a run's settings change them."""
        return cls.needs

    @staticmethod  # noqa: B027 - optional
    def check_given(run: Run) -> None:
        """Refuse wrong settings or tables of this stage before any work, even if the command stops short of it."""

    @staticmethod  # noqa: B027 - optional
    def check(run: Run) -> None:
        """Refuse, before any stage starts, a run that lacks what this stage needs."""

    @staticmethod
    def has_the_images(run: Run) -> bool:
        """False if it needs images where the run has only stored embeddings."""
        return True

    @abstractmethod
    def key(self) -> str:
        """A hash of all that the result depends on. Settings enter it through `settings.keys.hashed`."""

    def is_intact(self) -> bool:
        """Whether the result that was made under the present key is still whole."""
        return self.exists(*self.outputs)

    @abstractmethod
    def work(self, state: StageState) -> None:
        """Write the result, and put its counts and notes in `state`."""

    def skip(self) -> None:  # noqa: B027 - optional
        """Called instead of `work` when the result is current."""

    def tidy(self) -> None:  # noqa: B027 - optional
        """Called once `work` is recorded as finished: delete what only resuming it needed."""

    @staticmethod
    def describe(run: Run) -> str:
        """The finished stage's counts, for its line in `curate status`."""
        return ""

    def exists(self, *paths: str) -> bool:
        return all(storage.exists(self.run.path(path)) for path in paths)


def mentioned(counts: dict[str, int | None]) -> str:
    """For `describe`: ", 3 vetoed" for each of these words whose count is above zero."""
    return "".join(f", {count:,} {words}" for words, count in counts.items() if count)
