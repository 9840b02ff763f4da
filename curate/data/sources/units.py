"""From the locations that users give to work units."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...errors import InputError
from ..files import File, ProblemUnit, UnreadUnit, printable
from ..formats import suffix
from ..frame_sampling import EXCLUDED, Sampling, is_video
from ..locations import is_inside, look_up, real_location, root_of
from ..samples import Skipped, Unit, Unread
from ..unread import counted_as, counts_in_words, ignored_counts, tally
from .base import Scan
from .embeddings import check_comparable
from .kinds import CONTAINERS, KINDS
from .leftovers import account_for, with_fields
from .listing import Found, Lister
from .path_lists import is_path_list, listed_files

POOL = "pool"


def find_units(
    sets: Mapping[str, Sequence[str]],
    *,
    ignore: Sequence[str] = (),
    cache: str | None = None,
    sampling: Sampling | None = None,
) -> dict[str, list[Unit]]:
    """The work units of each role (`seed`, `pool` and so on), given its locations.

    A file counts once in a role, and is left out of `pool` if another role has it. Run folders and the folders in
    `ignore` are not entered. Units may keep files, such as the index of a large tar, in the folder `cache`.
    Videos are read under a `sampling`, and in full for the role `exclude`.
    """
    ignored = {real_location(location) for location in ignore}
    units: dict[str, list[Unit]] = {}
    taken: set[str] = set()
    try:
        pools = {real_location(root_of(location)) for location in sets.get(POOL, ())}
        # The pool goes last, since it yields to every other role.
        for role in sorted(sets, key=lambda role: role == POOL):
            builder = _SetBuilder(taken if role == POOL else set(), cache, EXCLUDED if role == "exclude" else sampling)
            for location in sets[role]:
                # A pool that lies inside another role's folder stays the pool.
                root = real_location(location)
                inner_pools = {pool for pool in pools if role != POOL and is_inside(pool, root)}
                builder.add(location, Lister(ignored | inner_pools))
            units[role] = builder.finish()
            taken |= builder.seen
            if sets[role] and not (builder.units or builder.problems):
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

    def __init__(self, taken: set[str], cache: str | None, sampling: Sampling | None) -> None:
        self.taken = taken
        self.cache = cache
        self.sampling = sampling
        self.seen: set[str] = set()
        self.names: Counter[tuple[str, int]] = Counter()
        self.units: list[Unit] = []
        self.problems: list[Skipped] = []
        self.unread: list[Skipped] = []

    def add(self, location: str, lister: Lister) -> None:
        listed = listed_files(location, lister) if is_path_list(location) else lister.expand(location)
        files = []
        others = []
        said = []
        repeated = False
        for item in _with_fields(map(_with_video_as_input, listed) if self.sampling else listed):
            if isinstance(item, Skipped):
                said.append(item)
            elif item.real in self.seen or item.real in self.taken:
                repeated |= item.may_be_input
            elif item.may_be_input:
                self.seen.add(item.real)
                files.append(self._with_namesakes(item.file))
            else:
                others.append(item)
        self.seen.update(item.real for item in others)
        units, unopened = _units_of(files, [item.file for item in others], location, self.cache, self.sampling)
        said += unopened
        problems = [item for item in said if not isinstance(item, Unread)]
        if not (units or repeated or problems):
            raise _nothing_found(location, said)
        self.units += units
        self.problems += problems
        self.unread += [item for item in said if isinstance(item, Unread)]

    def _with_namesakes(self, file: File) -> File:
        """Count the earlier files whose images could get the same ids, so that this file's get others."""
        # An id hashes name and content. Loose images of different sizes differ in content, but two containers of
        # different sizes can hold the same image.
        size = 0 if suffix(file.name) in CONTAINERS or (self.sampling and is_video(file.name)) else file.size
        earlier = self.names[file.name, size]
        self.names[file.name, size] += 1
        return file._replace(namesakes=earlier) if earlier else file

    def finish(self) -> list[Unit]:
        check_comparable(self.units)
        stored = any(unit.stored for unit in self.units)
        reports = [ProblemUnit(tuple(dict.fromkeys(self.problems)), stored), UnreadUnit(tuple(self.unread), stored)]
        return [*self.units, *(report for report in reports if report.problems)]


def _with_video_as_input(item: Found | Skipped) -> Found | Skipped:
    if isinstance(item, Found) and is_video(item.file.name):
        return Found(item.file._replace(sidecars=()), item.real)
    return item


def _with_fields(listed: Iterable[Found | Skipped]) -> Iterator[Found | Skipped]:
    """The listing of one location, with masks, sidecars and metadata files made part of their pictures."""
    by_base = defaultdict(list)
    for item in listed:
        if isinstance(item, Skipped):
            yield item
        else:
            by_base[item.file.base].append(item)
    for base, found in by_base.items():
        files, said = with_fields(base, found)
        yield from files
        yield from said


def _units_of(
    files: list[File], others: list[File], location: str, cache: str | None, sampling: Sampling | None
) -> tuple[list[Unit], list[Skipped]]:
    """The units of one location's files, and what is to be said of the rest and of `others`, which are no inputs.

    Images win over embeddings.
    """
    videos = sorted(file for file in files if sampling and is_video(file.name))
    loose = [file for file in files if not (suffix(file.name) in CONTAINERS or (sampling and is_video(file.name)))]
    # The other cells of a path list's row describe one image, so a container drops them.
    containers = sorted(file._replace(row=None) for file in files if suffix(file.name) in CONTAINERS)
    scan = Scan(location, containers, cache, sampling)
    units: list[Unit] = []
    said: list[Skipped] = []
    for kind in sorted(KINDS, key=lambda kind: kind.only_embeddings):
        claimed = [file for file in containers if suffix(file.name) in kind.extensions] if kind.extensions else loose
        claimed = videos if kind.sampled else claimed
        is_passed_over = kind.only_embeddings and any(not unit.stored for unit in units)
        found = [] if is_passed_over else list(kind.units(claimed, scan))
        if is_passed_over or not (found or kind.extensions):
            others = others + claimed
        said += [item for item in found if isinstance(item, Skipped)]
        units += [item for item in found if not isinstance(item, Skipped)]
    units = [unit for unit in units if not unit.stored] or units
    accounted = {item.source for item in said} | {
        printable(unit.file.location) for unit in units if hasattr(unit, "file")
    }
    accounted |= {printable(file.location) for file in others}
    said += tally(location, [counted_as(file.name) for file in containers if printable(file.location) not in accounted])
    return units, [*said, *account_for(others, scan)]


def _nothing_found(location: str, said: list[Skipped]) -> InputError:
    if first := next((item for item in said if not item.ignored), None):
        return InputError(f"Found nothing to read in {printable(location)}. {first.place}: {first.reason}.")
    if not look_up(location) and not said:
        return InputError(f"No input matches {printable(location)}.")
    *others, last = (kind.name for kind in KINDS)
    only = f" Not pictures: {counts_in_words(ignored_counts(said))}." if said else ""
    return InputError(f"Found no {', '.join(others)} or {last} in {printable(location)}.{only}")
