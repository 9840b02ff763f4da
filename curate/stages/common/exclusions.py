"""The excluded and test sets as they are today, which may not be as they were embedded."""

from collections.abc import Iterable, Sequence

from ... import storage
from ...data.files import UnreadUnit
from ...data.locations import is_inside, real_location, root_of
from ...data.samples import Sample, Unit, Vectors
from ...runfolder import paths
from ...runfolder.embeddings import read_all
from ...runfolder.record import Run
from .medium import medium_of


def units_today(run: Run, locations: Sequence[str]) -> list[Unit]:
    """The work units of those locations that still exist."""
    present = [location for location in locations if not is_gone(location)]
    if not present:
        return []
    pools = [real_location(root_of(pool)) for pool in run.inputs.pools]
    inner_pools = [pool for pool in pools if any(is_inside(pool, real_location(each)) for each in present)]
    ignore = [run.root, *inner_pools]
    medium = medium_of(run.settings.encoder)
    units = medium.units(run, {"exclude": present}, ignore, run.path(paths.TAR_INDEXES))["exclude"]
    # A count of files that are no pictures, such as a README, changes nothing.
    return [unit for unit in units if not (isinstance(unit, UnreadUnit) and all(p.ignored for p in unit.problems))]


def is_gone(location: str) -> bool:
    return not storage.exists(root_of(location))


def remember_exclusions(run: Run, units: Iterable[Unit]) -> None:
    """Record the excluded units that are embedded."""
    storage.write_json(run.path(paths.EXCLUDED_UNITS), [unit.key for unit in units])


def has_new_exclusions(run: Run) -> bool:
    """Whether an excluded set has gained or changed a file since it was embedded. One that is gone stays excluded."""
    units = units_today(run, run.inputs.exclude)
    if not units:
        return False
    record = run.path(paths.EXCLUDED_UNITS)
    if storage.exists(record):
        return not {unit.key for unit in units} <= set(storage.read_json(record))
    if not storage.exists(run.path(paths.EMBEDDINGS_LIST)):
        return True
    embedded = set(read_all(run, "exclude", ["id"])["id"].to_pylist())
    medium = medium_of(run.settings.encoder)
    for item in (item for unit in units for item in unit.read()):
        if isinstance(item, Vectors) and not embedded.issuperset(ref.id for ref in item.refs):
            return True
        if isinstance(item, Sample) and item.ref.id not in embedded and not medium.why_unreadable(item):
            return True
    remember_exclusions(run, units)
    return False
