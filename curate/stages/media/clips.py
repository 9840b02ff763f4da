"""Whole clips with their captions, and retrieval between the two."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from ...data.files import Locator
from ...data.samples import Ref, Sample, Unit
from ...data.sources.video.clip_sets import find_clip_units
from ...data.sources.video.clips import ClipsUnit, captions_of, spread_frames
from ...errors import InputError
from ...hashing import key_of
from ...progress import log
from ...runfolder.boxes import Boxes
from ...runfolder.record import Run, StageState
from ...training.methods.support_set.captions import with_held_out
from ..common.encoder import Encoding
from ..common.medium import Figures, MeasuredMedium
from ..embed.steps import Steps
from .clip_frames import with_frames
from .for_images import refuse_what_is_for_images
from .trained_on import training_refs

if TYPE_CHECKING:
    from ...training.batches import TrainingSet

HOW_TO_CAPTION = (
    "Give a table with the columns `path` and `caption`, or put a.txt, with one caption a line, beside a.mp4."
)


class Clips(MeasuredMedium):
    noun = "clip"

    def check(self, run: Run) -> None:
        if not find_spec("av"):
            raise InputError(
                "Clips need an extra, and training on them two: pip install 'open-world-curate[video,text]'."
            )
        settings = run.settings
        own = {
            "encoder.pretrained=false": not settings.encoder.pretrained,
            "embed.frame_rate": bool(settings.embed.frame_rate),
        }
        refuse_what_is_for_images(run, own)

    def units(
        self, run: Run, sets: Mapping[str, Sequence[str]], ignore: Sequence[str], cache: str | None
    ) -> dict[str, list[Unit]]:
        units = find_clip_units(sets, ignore=ignore, columns=run.settings.embed.text_column)
        seed, excluded = (_locations(units.get(role, [])) for role in ("seed", "exclude"))
        if seed and seed <= excluded:
            raise InputError(
                "Every seed clip is an excluded or test clip, and those are never trained on. To measure on other "
                "captions of the training clips, give all captions together, and --set retrain.held_out_captions=0.25."
            )
        return units

    def why_unreadable(self, sample: Sample) -> str | None:
        from ...data.sources.video.decoder import BadVideo

        try:
            list(spread_frames(sample.image, 1))
        except BadVideo as error:
            return str(error)
        return None

    def steps(self, encoding: Encoding, boxes: Boxes | None) -> Steps:
        from ..embed.clip_steps import clip_steps

        return clip_steps(encoding)

    def copies(self, refs: Sequence[Ref], originals: Iterable[Sample]) -> list[str]:
        known = {Locator.of(sample.ref).digest for sample in originals}
        return [ref.id for ref in refs if Locator.of(ref).digest in known]

    def training_key(self, run: Run) -> str:
        return key_of([captions_of(ref) for refs in training_refs(run) for ref in refs])

    def measures_without_test_set(self, run: Run) -> bool:
        return run.settings.retrain.held_out_captions > 0

    @contextmanager
    def training_set(self, run: Run, labels: np.ndarray | None) -> Iterator["TrainingSet"]:
        from ...training.batches import TrainingSet

        everything = training_refs(run)
        seed, picks = (list(filter(captions_of, refs)) for refs in everything)
        count = len(seed) + len(picks)
        if count < 2:
            raise InputError(
                f"Training needs clips with captions, and the seed set and the picks have {count}. {HOW_TO_CAPTION}"
            )
        if left_out := sum(map(len, everything)) - count:
            log.warning(f"{left_out:,} clips have no caption, and are not trained on.")
        share = run.settings.retrain.held_out_captions
        clips = with_held_out(with_frames(run, [*seed, *picks]), share, run.settings.run.random_seed)
        if share and not any(clip.held_out for clip in clips):
            raise InputError(
                "retrain.held_out_captions found no caption to hold out, since every clip keeps one. "
                "Give clips with several captions, or unset it and measure on other clips with --eval-test."
            )
        yield TrainingSet(clips, np.arange(count) >= len(seed), np.full(count, -1))

    def measure(self, run: Run, test: Sequence[Sample], state: StageState, *, has_model: bool) -> Figures:
        from .clip_measures import retrieval_figures

        if test and not any(captions_of(sample.ref) for sample in test):
            raise InputError(f"The clips of --eval-test have no captions. {HOW_TO_CAPTION}")
        return retrieval_figures(run, [sample.ref for sample in test], state, has_model=has_model)


def _locations(units: Sequence[Unit]) -> set[str]:
    return {file.location for unit in units if isinstance(unit, ClipsUnit) for file in unit.files}


MEDIUM = Clips()
