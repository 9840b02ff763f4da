"""Which samples a run trains on."""

from ...data.samples import Ref
from ...runfolder import paths
from ...runfolder.answers import turned_down
from ...runfolder.embeddings import REF_COLUMNS, read_rows, refs_of
from ...runfolder.record import Run
from ..common.held_out import held_out_picks
from ..common.images import training_seed


def training_refs(run: Run) -> tuple[list[Ref], list[Ref]]:
    """The seed set and the picks, each sorted by id, without those that are held out or were answered `not mine`."""
    left_out = held_out_picks(run) | turned_down(run)
    picks = refs_of(read_rows(run.path(paths.SETTLED), REF_COLUMNS).slice(0, run.selected.picks).sort_by("id"))
    return [ref for ref, _ in training_seed(run, None)[0]], [ref for ref in picks if ref.id not in left_out]
