"""From the locations that users give to work units."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...errors import InputError
from ..files import File, printable
from ..formats import suffix
from ..frame_sampling import EXCLUDED, Sampling, is_video
from ..locations import look_up
from ..samples import Skipped, Unit, Unread
from ..unread import counted_as, counts_in_words, ignored_counts, tally
from .base import Scan
from .embeddings import check_comparable
from .kinds import CONTAINERS, KINDS
from .leftovers import account_for, with_fields
from .listing import Found, Lister
from .path_lists import is_path_list, listed_files
from .roles import SetBuilder, units_by_role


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
    return units_by_role(
        sets, ignore, lambda role, taken: _ImageSet(taken, cache, EXCLUDED if role == "exclude" else sampling)
    )


class _ImageSet(SetBuilder):
    def __init__(self, taken: set[str], cache: str | None, sampling: Sampling | None) -> None:
        super().__init__(taken)
        self.cache = cache
        self.sampling = sampling
        self.units: list[Unit] = []

    def add(self, location: str, ignored: set[str]) -> None:
        lister = Lister(ignored)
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
                files.append(self.with_namesakes(item.file, self._telling_size(item.file)))
            else:
                others.append(item)
        self.seen.update(item.real for item in others)
        units, unopened = _units_of(files, [item.file for item in others], location, self.cache, self.sampling)
        said += unopened
        if not (units or repeated) and all(isinstance(item, Unread) for item in said):
            raise _nothing_found(location, said)
        self.units += units
        self.said += said

    def _telling_size(self, file: File) -> int:
        """Loose images of different sizes get different ids anyway. Containers of different sizes can hold the same."""
        return 0 if suffix(file.name) in CONTAINERS or (self.sampling and is_video(file.name)) else file.size

    def finish(self) -> list[Unit]:
        check_comparable(self.units)
        return self.units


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
