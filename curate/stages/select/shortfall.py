"""Why there are fewer picks than the budget."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np

from ... import storage
from ...hashing import id_numbers
from ...runfolder import paths
from ...runfolder.answers import turned_down
from ...runfolder.embeddings import EmbeddingsFile, ids_of, map_bundles
from ...runfolder.record import Run
from ...runfolder.rounds import settled_before
from ...selection.pool import Choice
from ...selection.strategies import STRATEGIES
from ...storage.arrays import read_arrays
from ..score import scores_file
from .constraints import Constraints, rejected_ids
from .pool import StoredPool

FREE = "free"
Bar = tuple[str, str, np.ndarray]
"""A reason why images cannot be picked, a column, and the values in it to which the reason applies."""


def why_fewer(pool: StoredPool, constraints: Constraints, choice: Choice, held_back: Iterable[str]) -> str:
    """The note for the summary. It counts what stands in the way of each eligible image that was not picked."""
    run = pool.run
    settings = run.settings.select
    picks = choice.picks
    bars: list[Bar] = [
        ("vetoed", "id", id_numbers(rejected_ids(run))),
        ("answered as not mine", "id", id_numbers(turned_down(run))),
        ("picked or vetoed in earlier rounds", "id", ids_of(settled_before(run, pool.width))),
        ("held back by --avoid-text", "id", id_numbers(held_back)),
    ]
    if settings.where:
        bars.append((f"ruled out by --where {settings.where!r}", "allowed", np.array([False])))
    for (name, limit), column in zip(constraints.limits.items(), constraints.caps, strict=True):
        values, counts = np.unique(picks[column], return_counts=True)
        bars.append((f"over the cap --max-per {name}={limit}", column, values[(counts >= limit) & (values != 0)]))
    count_left = partial(_count_left, run, pool.constraints, picks["id"], bars)
    left = sum(map_bundles("Counting what is left", pool.workers, count_left, pool.files), Counter[tuple[str, bool]]())

    # Relevance is a cause only if some image that nothing else bars was passed over.
    passed_over = left[FREE, True] + left[FREE, False]
    by_relevance = passed_over and settings.stop_early and STRATEGIES[settings.strategy].stops_early and not run.rule
    barred = {why: left[why, True] + (0 if by_relevance else left[why, False]) for why, *_ in bars}
    causes = "; ".join(f"{count:,} {why}" for why, count in barred.items() if count)
    text = f"Picked {len(picks['id']):,} of a budget of {settings.budget:,}: "
    if causes:
        which = "the other images that look related to the seed set" if by_relevance else "the other eligible images"
        text += f"of {which}, there are {causes}."
    elif passed_over:
        text += f"{choice.stop_reason or 'the strategy chose no more'}."
    else:
        text += "the pool has no more eligible images."
    if by_relevance:
        text += " --set select.stop_early=false adds unrelated images."
    if screened_out := run.scored.screened_out:
        text += f" Another {screened_out:,} were screened out; --set embed.screen=false embeds them too."
    return text


def _count_left(
    run: Run, constraints: str | None, picked: np.ndarray, bars: list[Bar], bundle: list[EmbeddingsFile]
) -> Counter[tuple[str, bool]]:
    """The eligible images that were not picked, by the first reason that bars them and whether they are on target."""
    left = Counter[tuple[str, bool]]()
    for file in bundle:
        table = storage.read_table(scores_file(run, file), ["id", "on_target", "filtered"])
        columns = {"id": ids_of(table)}
        if constraints:
            columns |= read_arrays(storage.join(constraints, paths.constraints_name(file.name)))
        on_target = table["on_target"].to_numpy()
        rest = ~table["filtered"].to_numpy() & ~np.isin(columns["id"], picked)
        for why, column, values in (*bars, (FREE, "id", columns["id"])):
            applies = rest & np.isin(columns[column], values)
            left[why, True] += int((applies & on_target).sum())
            left[why, False] += int((applies & ~on_target).sum())
            rest &= ~applies
    return left
