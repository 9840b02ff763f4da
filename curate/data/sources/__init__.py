"""From the locations that users give to work units, and from refs back to images."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa

from ... import storage
from ...errors import InputError
from ..files import File, ProblemUnit, out_of_reach, printable, skipped
from ..formats import CONTAINERS, stem, suffix
from ..parquet import is_damage, open_parquet
from ..samples import Skipped, Unit
from .embeddings import VectorsUnit, column_units, embedding_column, npy_layout, npy_units
from .fetching import REQUESTS, fetch
from .folder import file_units, is_image
from .listing import Found, Lister, is_inside, look_up, real_location, root_of, split
from .parquet import image_column, row_units
from .path_lists import LISTS, listed_files
from .tar import tar_units

__all__ = ["fetch", "find_units"]

POOL = "pool"
MANY_SHARDS = 100
"""With this many remote tars there is work for everyone, so one of up to a gigabyte stays a single unit."""


def find_units(
    sets: Mapping[str, Sequence[str]], *, ignore: Sequence[str] = (), cache: str | None = None
) -> dict[str, list[Unit]]:
    """The work units of each role's locations, none of which lies in `ignore` or another run folder.

    A file counts once in a role, and is left out of `pool` if another role has it. Units of a tar that is read in
    several parts keep its index in the folder `cache`.
    """
    barred = {real_location(location) for location in ignore}
    units: dict[str, list[Unit]] = {}
    taken: set[str] = set()
    try:
        pools = {real_location(root_of(location)) for location in sets.get(POOL, ())}
        for role in sorted(sets, key=lambda role: role == POOL):
            builder = _SetBuilder(taken if role == POOL else set(), cache)
            for location in sets[role]:
                root = real_location(location)
                inner_pools = {pool for pool in pools if role != POOL and is_inside(pool, root)}
                builder.add(location, Lister(barred | inner_pools))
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
    """Gathers the units of one role, a location at a time."""

    def __init__(self, taken: set[str], cache: str | None) -> None:
        self.taken = taken
        self.cache = cache
        self.seen: set[str] = set()
        self.names: Counter[tuple[str, int]] = Counter()
        self.units: list[Unit] = []
        self.problems: dict[Skipped, None] = {}

    def add(self, location: str, lister: Lister) -> None:
        files = []
        problems = []
        repeated = False
        for item in _expand(location, lister):
            if isinstance(item, Skipped):
                problems.append(item)
            elif item.real in self.seen or item.real in self.taken:
                repeated = True
            else:
                self.seen.add(item.real)
                files.append(self._numbered(item.file))
        units, holds_inputs = self._units(files, problems, location)
        if not (holds_inputs or repeated or problems):
            raise InputError(
                f"Found no images, tars, image Parquet files or embeddings in {printable(location)}."
                if look_up(location)
                else f"No input matches {printable(location)}."
            )
        self.units += units
        self.problems |= dict.fromkeys(problems)

    def _numbered(self, file: File) -> File:
        # Loose files of different sizes differ in content, but two tars of different sizes can share a member.
        name = file.name, 0 if suffix(file.name) in CONTAINERS else file.size
        self.names[name] += 1
        return file._replace(namesakes=self.names[name] - 1) if self.names[name] > 1 else file

    def _units(self, files: list[File], problems: list[Skipped], location: str) -> tuple[list[Unit], bool]:
        loose = [file for file in files if suffix(file.name) not in CONTAINERS]
        packed = sorted(file._replace(row=None) for file in files if suffix(file.name) in CONTAINERS)
        tars = [file for file in packed if suffix(file.name) == "tar"]
        # A table beside a tar or a matrix only describes it.
        described = {stem(file.location) for file in packed if suffix(file.name) != "parquet"}
        tables = [file for file in packed if suffix(file.name) == "parquet" and stem(file.location) not in described]
        many = len(tars) >= MANY_SHARDS and storage.is_remote(tars[0].base)
        units: list[Unit] = [*file_units(loose)] if any(map(_may_be_image, loose)) else []
        with ThreadPoolExecutor(REQUESTS if storage.is_remote(location) else 1) as threads:
            for parts in threads.map(lambda f: tar_units(f, self.cache, whole=many and f.size <= 1 << 30), tars):
                units += parts
            for table_units in threads.map(_table_units, tables):
                units += [unit for unit in table_units if not isinstance(unit, Skipped)]
                problems += [unit for unit in table_units if isinstance(unit, Skipped)]
        if images := [unit for unit in units if not unit.stored]:
            return images, True
        units += _matrix_units([file for file in packed if suffix(file.name) == "npy"], problems, location)
        return units, bool(units)

    def finish(self) -> list[Unit]:
        vectors = [unit for unit in self.units if isinstance(unit, VectorsUnit)]
        if vectors and len(vectors) < len(self.units):
            raise InputError(
                f"{printable(vectors[0].file.location)} holds embeddings, but other inputs of its set are images. "
                "Give images alone or embeddings alone."
            )
        if odd := next((unit for unit in vectors if unit.width != vectors[0].width), None):
            raise InputError(
                f"The embeddings in {printable(vectors[0].file.location)} are {vectors[0].width} wide and those in "
                f"{printable(odd.file.location)} {odd.width}. Give only files from one model."
            )
        return self.units + ([ProblemUnit(tuple(self.problems), bool(vectors))] if self.problems else [])


def _expand(location: str, lister: Lister) -> Iterable[Found | Skipped]:
    entry = look_up(location)
    is_list = entry and not entry.is_folder and suffix(location) in LISTS
    if is_list and (suffix(location) != "parquet" or _is_plain_table(location)):
        return listed_files(location, lister)
    return lister.expand(location)


def _is_plain_table(location: str) -> bool:
    try:
        with open_parquet(location) as parquet:
            return not image_column(parquet.schema_arrow) and not embedding_column(parquet.schema_arrow)
    except (OSError, pa.ArrowException):
        return False  # reported with the other damaged files


def _may_be_image(file: File) -> bool:
    with suppress(OSError):
        return is_image(file)
    return True


def _table_units(file: File) -> Sequence[Unit | Skipped]:
    try:
        with open_parquet(file.location) as parquet:
            if column := image_column(parquet.schema_arrow):
                return row_units(file, parquet, column)
            if column := embedding_column(parquet.schema_arrow):
                return column_units(file, parquet, column)
            return []
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and not is_damage(error):
            return [out_of_reach(file.location, "", error)]
        return [skipped(file.location, "", "the Parquet file is cut short or damaged")]


def _matrix_units(files: list[File], problems: list[Skipped], location: str) -> Iterator[Unit]:
    for file in files:
        if file.location != location and re.fullmatch(r"text_emb_\d+\.npy", split(file.location)[1]):
            continue  # clip-retrieval's captions
        try:
            layout = npy_layout(file)
        except OSError as error:
            problems.append(out_of_reach(file.location, "", error))
        except ValueError as error:
            if file.location == location:
                raise InputError(f"Cannot take {printable(location)} as embeddings: {error}.") from error
            problems.append(skipped(file.location, "", f"not embeddings: {error}"))
        else:
            yield from npy_units(file, layout)
