"""One encoder's pass over the work units of a plan, or over a job array's share of them."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from ...data.samples import Unit
from ...progress import progress
from ...runfolder.embeddings import SCREEN
from ...runfolder.record import Run
from ...workers import Counted, Workers
from .plan import EmbedPlan, jobs_of
from .prefetch import downloaded_ahead
from .screen.small_encoder import screen_units
from .stream import embed_units
from .unit_file import Summary


def embedded_units(
    run: Run, workers: Workers, plan: EmbedPlan, first: int = 0, step: int = 1
) -> Iterator[tuple[str, str, Unit, Summary]]:
    """Write the file of every `step`-th unit from `first` on. Yields each one's role, file name, unit and summary."""
    is_small = SCREEN in plan.roles
    units = [(role, name, unit) for role, named in plan.units.items() for name, unit in named.items()][first::step]
    jobs = Counted(downloaded_ahead(islice(jobs_of(run, workers, plan), first, None, step)), len(units))
    summaries = workers.stream(partial(screen_units if is_small else embed_units, plan.encoding, plan.boxes), jobs)
    size = sum(unit.size for *_, unit in units) or 1
    what = "Running the small encoder" if is_small else "Embedding"
    with progress(what if step == 1 else f"{what}, part {first + 1}") as advance:
        for (role, name, unit), summary in zip(units, summaries, strict=True):
            yield role, name, unit, summary
            advance(summary.rows, unit.size / size)
