"""How many images the model for words would see, and how long that would take."""

import math
from functools import partial

from ..runfolder.embeddings import NAMED_COLUMNS
from ..runfolder.record import Run
from ..selection.word_picks import CHOICE
from ..selection.word_search import DRY_SPELL, STEP, survey_size
from ..stages.common.images import crops_of
from ..stages.common.word_model import WordModel, embed_crops, load
from ..stages.common.words import Words, texts
from .trial import Trial, timed

SEEN_FOR_A_TEXT = 3 * STEP + DRY_SPELL
"""To find examples, and later to learn that there are no more."""


def images_seen(run: Run, pool: int, picks: int) -> int:
    """0 for a run without words. The trial knows no classes, so beside seed labels a single word is taken for one."""
    settings = run.settings.select
    wanted = [text for text in texts(settings.want) if " " in text or not run.inputs.seed_labels]
    avoided = texts(settings.avoid_text)
    if not (wanted or avoided):
        return 0
    by_words = 0 if not wanted else picks // 2 if run.inputs.seed_set else picks
    seen = survey_size(pool, settings.words_survey) + SEEN_FOR_A_TEXT * len([*wanted, *avoided])
    return min(pool, seen + math.ceil(CHOICE * by_words) + (picks - by_words if avoided else 0))


def seconds_for(trial: Trial, images: int) -> float:
    """To show the model so many images."""
    import torch

    some = Words.of(trial.run, trial.workers).pool.files[0].read(NAMED_COLUMNS)
    model = WordModel.of(trial.run)
    crops = crops_of(some.slice(0, torch.get_num_threads() * load(model).batch_size))
    return images * min(timed(partial(embed_crops, model, crops)) for _ in range(2)) / len(crops)
