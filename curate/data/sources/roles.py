"""The walk over a run's inputs, which is the same for images, texts and clips: which role a file belongs to."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from ...errors import InputError
from ..files import File, ProblemUnit, UnreadUnit, printable
from ..locations import is_inside, real_location, root_of
from ..samples import Skipped, Unit, Unread

POOL = "pool"


class SetBuilder(ABC):
    """Gathers the units of one role, a location at a time. It leaves out the real locations in `taken`."""

    def __init__(self, taken: set[str]) -> None:
        self.taken = taken
        self.seen: set[str] = set()
        """The real locations of this role's files."""
        self.said: list[Skipped] = []
        """What there is to say of the files that are not read."""
        self._names: Counter[tuple[str, int]] = Counter()

    def with_namesakes(self, file: File, size: int = 0) -> File:
        """Count the earlier files of its name and this `size`, so that its samples get other ids than theirs."""
        earlier = self._names[file.name, size]
        self._names[file.name, size] += 1
        return file._replace(namesakes=earlier) if earlier else file

    @abstractmethod
    def add(self, location: str, ignored: set[str]) -> None:
        """Take a location's files, without entering the `ignored` folders. One that holds nothing is refused."""

    @abstractmethod
    def finish(self) -> list[Unit]:
        """The units of all that was added."""


def units_by_role(
    sets: Mapping[str, Sequence[str]], ignore: Sequence[str], builder_for: Callable[[str, set[str]], SetBuilder]
) -> dict[str, list[Unit]]:
    """Each role's units, and after them its reports. `builder_for` takes a role and the files that are taken."""
    ignored = {real_location(location) for location in ignore}
    units: dict[str, list[Unit]] = {}
    taken: set[str] = set()
    try:
        pools = {real_location(root_of(location)) for location in sets.get(POOL, ())}
        # The pool goes last, since it yields to every other role.
        for role in sorted(sets, key=lambda role: role == POOL):
            builder = builder_for(role, taken if role == POOL else set())
            for location in sets[role]:
                # A pool that lies inside another role's folder stays the pool.
                root = real_location(location)
                builder.add(location, ignored | {pool for pool in pools if role != POOL and is_inside(pool, root)})
            units[role] = _with_reports(builder.finish(), builder.said)
            taken |= builder.seen
            if role == POOL and sets[role] and all(isinstance(unit, UnreadUnit) for unit in units[role]):
                raise InputError(
                    f"Every file of {printable(', '.join(sets[role]))} belongs to the seed set or another input "
                    "or holds nothing, which leaves the pool empty."
                )
    except PermissionError as error:
        raise InputError(
            f"Cannot read {printable(str(error.filename or 'an input'))}: {error.strerror or error}"
        ) from error
    return {role: units[role] for role in sets}


def _with_reports(units: list[Unit], said: list[Skipped]) -> list[Unit]:
    stored = any(unit.stored for unit in units)
    problems = ProblemUnit(tuple(dict.fromkeys(item for item in said if not isinstance(item, Unread))), stored)
    unread = UnreadUnit(tuple(item for item in said if isinstance(item, Unread)), stored)
    return [*units, *(report for report in (problems, unread) if report.problems)]
