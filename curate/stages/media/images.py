"""Images, and the frames of videos."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np

from ...data.decode import why_undecodable
from ...data.files import printable
from ...data.samples import Sample, Unit
from ...data.sources import find_units
from ...data.sources.text.units import with_sentences
from ...errors import InputError
from ...runfolder.boxes import Boxes
from ...runfolder.frames import sampling_of
from ...runfolder.record import Run
from ..common.encoder import Encoding
from ..common.images import exported_picks, training_seed, training_set
from ..common.medium import Medium
from ..embed.image_steps import image_steps
from ..embed.steps import Steps

if TYPE_CHECKING:
    from ...training.batches import TrainingSet


class Images(Medium):
    noun = "image"

    def units(
        self, run: Run, sets: Mapping[str, Sequence[str]], ignore: Sequence[str], cache: str | None
    ) -> dict[str, list[Unit]]:
        try:
            return find_units(sets, ignore=ignore, cache=cache, sampling=sampling_of(run))
        except InputError as error:
            if location := with_sentences(location for locations in sets.values() for location in locations):
                raise InputError(
                    f"{printable(location)} seems to hold sentences, and this run's samples are images. To pick texts, "
                    f"give --recipe calm or --set encoder.samples=text. As images, it fails so: {error}"
                ) from error
            raise

    def why_unreadable(self, sample: Sample) -> str | None:
        return why_undecodable(sample.image)

    def steps(self, encoding: Encoding, boxes: Boxes | None) -> Steps:
        return image_steps(encoding, boxes)

    def training_set(self, run: Run, labels: np.ndarray | None) -> AbstractContextManager["TrainingSet"]:
        seed, labels = training_seed(run, labels)
        picks = (image for _, image in exported_picks(run))
        return training_set(run.settings.encoder.image_size, seed, picks, run.selected.picks, labels)


MEDIUM = Images()
