"""The screen in one part of a job array, which cannot wait for the others.

The part learns a screen from its own share, and embeds what passes that. This only works ahead: the command that ends
the stage learns the run's one screen, and finds most of what passes it embedded.
"""

import copy
from collections import Counter

from .... import storage
from ....runfolder import paths
from ....runfolder.record import Run
from ....settings.load import changed
from ....workers import Workers
from ..plan import EmbedPlan, Listed
from .chosen import Embeddings
from .step import passing_images


def embed_what_passes_in_part(
    run: Run, workers: Workers, plan: EmbedPlan, number: int, listed: Listed, passes: Counter[str]
) -> bool:
    """`listed` names the seed set's files and the part's own of the screen. False if a screen would not pay here."""
    assert plan.encoding
    own = copy.copy(run)
    own.diverted = {paths.WORK: f"{paths.JOB_ARRAY_WORK}/{number}"}
    own.encoder_passes = passes
    own.settings = changed(run.settings, {"select.want": [], "select.budget": None})  # those are for the whole pool
    storage.write_json(own.path(paths.EMBEDDINGS_LIST), listed)
    embeddings = Embeddings([own, *plan.reused_runs], workers, plan.encoding)
    passing = passing_images(embeddings)
    if passing:
        embeddings.complete(passing.rows, f"Embedding what passed the screen, part {number}")
    return bool(passing)
