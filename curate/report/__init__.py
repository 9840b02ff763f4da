"""`report.html`: one self-contained page about a run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..stages.folder import Run
    from ..stages.workers import Workers


def write_report(run: "Run", workers: "Workers", *, afresh: bool = False) -> None:
    """Bring the page of a run with current picks up to date. `afresh` also looks again for images that were gone."""
    from .page import write_page

    write_page(run, workers, afresh)
