"""The one place where stages ask what a run's samples are. Each value of `encoder.samples` is a file in `media/`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ...data.samples import Ref, Sample, Unit
from ...errors import InputError
from ...runfolder.boxes import Boxes
from ...runfolder.record import Run, StageState
from ...settings import EncoderSettings

if TYPE_CHECKING:
    from ...training.batches import TrainingSet

Figures = dict[str, dict[str, float]]
"""By the name of a measure, and then by model: `start` or `retrained`."""


class Medium(ABC):
    """A kind of sample: how it is found, embedded, trained on and measured. Scores and picks need only embeddings.

    It has no state, so that workers can make their own.
    """

    noun: ClassVar[str]
    """One sample, as messages call it."""

    def check(self, run: Run) -> None:  # noqa: B027 - optional
        """Refuse, before any work, the inputs and settings that make no sense for such samples."""

    @abstractmethod
    def units(
        self, run: Run, sets: Mapping[str, Sequence[str]], ignore: Sequence[str], cache: str | None
    ) -> dict[str, list[Unit]]:
        """The work units of each role, as `find_units` gives them for images."""

    def why_unreadable(self, sample: Sample) -> str | None:
        """Why a sample that a unit has yielded cannot be embedded, if there is a reason."""
        return None

    @abstractmethod
    def steps(self, encoding: Any, boxes: Boxes | None) -> Any:
        """The `Steps` of `embed/steps.py` for an `Encoding`. This runs on the workers."""

    def copies(self, refs: Sequence[Ref], originals: Iterable[Sample]) -> list[str]:
        """The ids of those that copy an original, where pixels cannot show it. The originals may not be embedded."""
        return []

    def training_key(self, run: Run) -> str | None:
        """A hash of what is trained on besides the samples' own bytes, such as captions."""
        return None

    def measures_without_test_set(self, run: Run) -> bool:
        """Whether training keeps something back for `evaluate`."""
        return False

    @abstractmethod
    def training_set(self, run: Run, labels: np.ndarray | None) -> AbstractContextManager["TrainingSet"]:
        """The seed set and then the exported picks, without those that are held out."""


class MeasuredMedium(Medium):
    """One whose method is a `Standalone` and has measures of its own, which `evaluate` gives in place of probes."""

    @abstractmethod
    def measure(self, run: Run, test: Sequence[Sample], state: StageState, *, has_model: bool) -> Figures:
        """Figures on the samples of `--eval-test`: of the start and, if the run `has_model`, of `model/`."""


def medium_of(settings: EncoderSettings) -> Medium:
    return resolve_name(f"curate.stages.media.{settings.samples}:MEDIUM")


def require_images(run: Run, what: str) -> None:
    """Refuse a command or an option that only a run of images has."""
    if (samples := run.settings.encoder.samples) != "images":
        raise InputError(f"{what} is for images, and this run's samples are {samples}.")
