"""Sentences and other short texts, and CALM's measures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ...data.samples import Ref, Sample, Unit
from ...data.sources import fetch
from ...data.sources.text.units import find_text_units
from ...errors import InputError
from ...models.text.names import require_extra
from ...progress import log, progress
from ...runfolder import paths
from ...runfolder.boxes import Boxes
from ...runfolder.embeddings import read_images
from ...runfolder.record import Run, StageState
from ...runfolder.texts import text_of
from ...settings import EncoderSettings
from ...training.methods.calm.concepts import Sentence, beginning, plain
from ..common.encoder import Encoding
from ..common.held_out import left_out_by
from ..common.medium import Figures, MeasuredMedium
from ..common.model_use import own_device
from ..embed.steps import Steps
from ..embed.text_steps import text_steps
from ..select.stage import picked_rows
from .for_images import refuse_what_is_for_images
from .trained_on import training_refs

if TYPE_CHECKING:
    from ...training.batches import TrainingSet


class Texts(MeasuredMedium):
    noun = "text"

    def check(self, run: Run) -> None:
        require_extra("sentence_transformers", "HanTa")
        settings = run.settings
        usual = EncoderSettings(samples="text", model=settings.encoder.model)
        own = {f"encoder.{name}": value != getattr(usual, name) for name, value in settings.encoder}
        refuse_what_is_for_images(run, own)

    def units(
        self, run: Run, sets: Mapping[str, Sequence[str]], ignore: Sequence[str], cache: str | None
    ) -> dict[str, list[Unit]]:
        return find_text_units(sets, ignore=ignore, columns=run.settings.embed.text_column)

    def steps(self, encoding: Encoding, boxes: Boxes | None) -> Steps:
        return text_steps(encoding)

    def copies(self, refs: Sequence[Ref], originals: Iterable[Sample]) -> list[str]:
        known = {_words(sample.image.decode()) for sample in originals}
        return [sample.ref.id for sample in fetch(refs, fields=False) if _words(sample.image.decode()) in known]

    @contextmanager
    def training_set(self, run: Run, labels: np.ndarray | None) -> Iterator["TrainingSet"]:
        from ...training.batches import TrainingSet

        seed, picks = training_refs(run)
        texts = []
        from_pool = []
        with progress("Finding concepts", len(seed) + len(picks), "texts") as advance:
            for number, sample in enumerate(fetch([*seed, *picks], fields=False)):
                sentence = Sentence.of(sample.image.decode())
                if sentence.concepts:
                    texts.append(sentence.text)
                    from_pool.append(number >= len(seed))
                advance(1)
        if len(texts) < 2:
            raise InputError("CALM needs at least two English sentences with a noun or a verb.")
        if left_out := len(seed) + len(picks) - len(texts):
            log.warning(f"{left_out:,} texts have no English noun or verb, and are not trained on.")
        yield TrainingSet(texts, np.array(from_pool), np.full(len(texts), -1))

    def measure(self, run: Run, test: Sequence[Sample], state: StageState, *, has_model: bool) -> Figures:
        from ...models.device import autocast, resolve_precision
        from ...models.text.t5 import load_t5
        from ...training.methods.calm.measures import MEASURES, measure

        texts = [sample.image.decode() for sample in test]
        learnt = _learnt(run) if has_model else set()
        unseen = [text for text in texts if _words(text) not in learnt]
        if len(unseen) < len(texts):
            state.note(f"{len(texts) - len(unseen):,} test texts were trained on, and so were left out.")
        sentences = [sentence for sentence in map(Sentence.of, unseen) if sentence.concepts]
        if not sentences:
            raise InputError("--eval-test holds no English sentence that was not trained on. Give a separate set.")
        state.counts["test"] = len(sentences)
        settings = run.settings
        models = {"start": settings.retrain.language_model}
        if has_model:
            models["retrained"] = run.path(paths.MODEL)
        device = own_device(run, "evaluate")
        figures: Figures = {name: {} for name in MEASURES}
        for model, location in models.items():
            t5, tokenizer = load_t5(location)
            with autocast(device, resolve_precision(settings.retrain.precision, device)):
                found = measure(t5.to(device).eval(), tokenizer, sentences, settings.run.random_seed)
            for name, values in found.items():
                if not np.isnan(values).all():
                    figures[name][model] = round(100 * float(np.nanmean(values)), 2)
        return figures


def _words(text: str) -> str:
    """What two texts share if they teach the same. One without any word stands for itself."""
    return plain(beginning(text)) or text


def _learnt(run: Run) -> set[str]:
    """The `_words` of all that `model/` may have been trained on."""
    left_out = left_out_by(run, "retrain")
    tables = read_images(run, "seed", ["id", "metadata"]), picked_rows(run, ["id", "metadata"])
    rows = (row for table in tables for row in table.to_pylist() if row["id"] not in left_out)
    return {_words(text_of(row["metadata"])) for row in rows}


MEDIUM = Texts()
