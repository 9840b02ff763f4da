"""Downloading the next work units from a store while the present ones are embedded."""

from collections.abc import Iterable, Iterator

from ...storage.inputs import Extent, prefetched
from .unit_file import UnitJob


def downloaded_ahead(jobs: Iterable[UnitJob]) -> Iterator[UnitJob]:
    return prefetched(jobs, _to_download)


def _to_download(job: UnitJob) -> Extent | None:
    """Nothing for a unit whose file exists, which is seldom read again."""
    return None if job.same_file else getattr(job.unit, "extent", None)
