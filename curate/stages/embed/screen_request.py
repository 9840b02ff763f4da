"""What a run asks of the screen, and whether the screen that it has still serves. None of this looks at the pool."""

from ...hashing import key_of
from ...runfolder.answers import NOT_MINE
from ...runfolder.labelling.history import earlier_rounds, lessons_in
from ...runfolder.record import Run
from ...selection.strategies import STRATEGIES

PASSING_PER_PICK = 3
"""At least about this many times the budget pass."""
_FOR_WANTED = {"want", "budget", "words_model", "words_survey"}


def screen_request(run: Run) -> str:
    """A hash of what shapes the screen besides the images. Empty where the run needs its whole pool embedded."""
    settings = run.settings
    if settings.embed.screen == "false" or not run.inputs.seed_set or _needs_whole_pool(run):
        return ""
    lessons = {image: label == NOT_MINE for image, label in lessons_in(earlier_rounds(run)).items()}
    wanted = settings.select.want and (settings.select.model_dump(include=_FOR_WANTED), run.inputs.seed_labels)
    return key_of(settings.embed.screen, lessons, wanted)


def least_passing(run: Run) -> int:
    return PASSING_PER_PICK * (run.settings.select.budget or 0)


def screen_serves(run: Run) -> bool:
    """Whether the finished embed stage has given an embedding to all that the run now needs."""
    counts = run.embedded
    request = screen_request(run)
    if not counts.screened_out:
        return run.settings.embed.screen != "true" or request in ("", counts.screen_request)
    has_same_line = max(least_passing(run), counts.usual_passing) == max(counts.least_passing, counts.usual_passing)
    return request == counts.screen_request and has_same_line


def _needs_whole_pool(run: Run) -> bool:
    """Whether the picks may well be images that look unrelated to the seed set at one glance."""
    if run.settings.encoder.samples != "images":  # the small encoder sees images
        return True
    if run.inputs.boxes or run.settings.embed.tile:  # the screen sees one view of an image, and not its rare object
        return True
    select = run.settings.select
    if run.settings.embed.screen == "true":  # the user has chosen, but a random draw among the best would be none
        return select.strategy == "random" and not run.rule
    if run.rule or not STRATEGIES[select.strategy].stops_early:
        return True
    return not select.stop_early and bool(select.where or select.max_per)
