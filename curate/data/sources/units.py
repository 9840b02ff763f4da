"""From the locations that users give to work units."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ...errors import InputError
from ..files import File, ProblemUnit, printable
from ..formats import suffix
from ..locations import is_inside, look_up, real_location, root_of
from ..samples import Skipped, Unit
from .base import Scan
from .embeddings import check_comparable
from .kinds import CONTAINERS, KINDS
from .listing import Lister
from .path_lists import is_path_list, listed_files

POOL = "pool"


def find_units(
    sets: Mapping[str, Sequence[str]], *, ignore: Sequence[str] = (), cache: str | None = None
) -> dict[str, list[Unit]]:
    """The work units of each role (`seed`, `pool` and so on), given its locations.

    A file counts once in a role, and is left out of `pool` if another role has it. Run folders and the folders in
    `ignore` are not entered. Units may keep files, such as the index of a large tar, in the folder `cache`.
    """
    ignored = {real_location(location) for location in ignore}
    units: dict[str, list[Unit]] = {}
    taken: set[str] = set()
    try:
        pools = {real_location(root_of(location)) for location in sets.get(POOL, ())}
        # The pool goes last, since it yields to every other role.
        for role in sorted(sets, key=lambda role: role == POOL):
            builder = _SetBuilder(taken if role == POOL else set(), cache)
            for location in sets[role]:
                # A pool that lies inside another role's folder stays the pool.
                root = real_location(location)
                inner_pools = {pool for pool in pools if role != POOL and is_inside(pool, root)}
                builder.add(location, Lister(ignored | inner_pools))
            units[role] = builder.finish()
            taken |= builder.seen
            if sets[role] and not units[role]:
                raise InputError(
                    f"Every file of {printable(', '.join(sets[role]))} belongs to the seed set or another input, "
                    "which leaves the pool empty."
                )
    except PermissionError as error:
        raise InputError(
            f"Cannot read {printable(str(error.filename or 'an input'))}: {error.strerror or error}"
        ) from error
    return {role: units[role] for role in sets}


class _SetBuilder:
    """Gathers the units of one role, a location at a time. It leaves out the real locations in `taken`."""

    def __init__(self, taken: set[str], cache: str | None) -> None:
        self.taken = taken
        self.cache = cache
        self.seen: set[str] = set()
        self.names: Counter[tuple[str, int]] = Counter()
        self.units: list[Unit] = []
        self.problems: list[Skipped] = []

    def add(self, location: str, lister: Lister) -> None:
        listed = listed_files(location, lister) if is_path_list(location) else lister.expand(location)
        files = []
        problems = []
        repeated = False
        for item in listed:
            if isinstance(item, Skipped):
                problems.append(item)
            elif item.real in self.seen or item.real in self.taken:
                repeated = True
            else:
                self.seen.add(item.real)
                files.append(self._with_namesakes(item.file))
        units, unopened = _units_of(files, location, self.cache)
        problems += unopened
        if not (units or repeated or problems):
            raise _nothing_found(location)
        self.units += units
        self.problems += problems

    def _with_namesakes(self, file: File) -> File:
        """Count the earlier files whose images could get the same ids, so that this file's get others."""
        # An id hashes name and content. Loose images of different sizes differ in content, but two containers of
        # different sizes can hold the same image.
        size = 0 if suffix(file.name) in CONTAINERS else file.size
        earlier = self.names[file.name, size]
        self.names[file.name, size] += 1
        return file._replace(namesakes=earlier) if earlier else file

    def finish(self) -> list[Unit]:
        check_comparable(self.units)
        if not self.problems:
            return self.units
        distinct = tuple(dict.fromkeys(self.problems))
        return [*self.units, ProblemUnit(distinct, stored=any(unit.stored for unit in self.units))]


def _units_of(files: list[File], location: str, cache: str | None) -> tuple[list[Unit], list[Skipped]]:
    """The units of one location's files, and the files that could not be opened. Images win over embeddings."""
    loose = [file for file in files if suffix(file.name) not in CONTAINERS]
    # The other cells of a path list's row describe one image, so a container drops them.
    containers = sorted(file._replace(row=None) for file in files if suffix(file.name) in CONTAINERS)
    scan = Scan(location, containers, cache)
    units: list[Unit] = []
    problems: list[Skipped] = []
    for kind in sorted(KINDS, key=lambda kind: kind.only_embeddings):
        if kind.only_embeddings and any(not unit.stored for unit in units):
            break
        claimed = [file for file in containers if suffix(file.name) in kind.extensions]
        for item in kind.units(claimed if kind.extensions else loose, scan):
            if isinstance(item, Skipped):
                problems.append(item)
            else:
                units.append(item)
    image_units = [unit for unit in units if not unit.stored]
    return image_units or units, problems


def _nothing_found(location: str) -> InputError:
    if not look_up(location):
        return InputError(f"No input matches {printable(location)}.")
    *others, last = (kind.name for kind in KINDS)
    return InputError(f"Found no {', '.join(others)} or {last} in {printable(location)}.")
