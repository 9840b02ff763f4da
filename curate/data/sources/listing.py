"""From locations to files: folders, links, globs, braces and path lists, on a disk or a store."""

import errno
import fnmatch
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from fsspec.utils import glob_translate

from ... import storage
from ...errors import InputError
from ...storage import ahead
from ...storage.web import is_web
from ..files import File, out_of_reach, printable
from ..formats import IMAGES, NEVER_IMAGES, SIDECARS, stem, suffix
from ..locations import (
    Listing,
    Stat,
    is_inside,
    list_folder,
    look_up,
    may_hold_files,
    neighbours_in,
    real_location,
    root_of,
    split,
)
from ..membership import is_housekeeping
from ..samples import Skipped
from ..unread import HIDDEN, PLACEHOLDER, is_placeholder, tally, unread
from .braces import brace_names
from .kinds import CONTAINERS

FOLDERS_AT_ONCE = 32


class Found(NamedTuple):
    """A file that was listed."""

    file: File
    real: str
    """Its location with links resolved, by which a file that is reached twice is known."""
    may_be_input: bool = True
    """False if its name shows that it is neither an image nor a container that is read."""


def file_in(listing: Listing, base: str, name: str, entry: Stat) -> File:
    """The file `name` below `base`, with the sidecars (such as `a.txt` for `a.jpg`) in its folder's `listing`."""
    leaf = split(name)[1]
    sidecars = []
    if suffix(leaf) not in CONTAINERS:
        leaf_stem = stem(leaf)
        for extension in sorted(SIDECARS):
            for candidate in (f"{leaf}.{extension}", f"{leaf_stem}.{extension}", f"{leaf_stem}.{extension.upper()}"):
                sidecar = listing.get(candidate)
                if isinstance(sidecar, Stat) and not sidecar.is_folder:
                    sidecars.append((candidate[len(leaf_stem) :], sidecar.size, sidecar.stamp))
                    break
    return File(base, name, entry.size, entry.stamp, sidecars=tuple(sidecars))


def _is_run_folder(folder: str, listing: Listing) -> bool:
    entry = listing.get("run.json")
    if isinstance(entry, Stat) and not entry.is_folder:
        with suppress(OSError, ValueError, TypeError):
            return "curate_format" in storage.read_json(storage.join(folder, "run.json"))
    return False


def _may_be_input(name: str) -> bool:
    """An unknown extension passes too, since images are also recognised by their first bytes."""
    extension = suffix(name)
    return extension in IMAGES or extension in CONTAINERS or extension not in NEVER_IMAGES


def _always(name: str) -> bool:
    return True


class Lister:
    """Finds files. It keeps out of the `ignored` folders (given with links resolved) unless it starts inside one."""

    def __init__(self, ignored: Collection[str], may_be_input: Callable[[str], bool] = _may_be_input) -> None:
        self.ignored = ignored
        self.may_be_input = may_be_input
        self._parents: dict[str, tuple[Listing, str]] = {}
        self._looked_up: dict[str, Stat | None] = {}

    def look_ahead(self, locations: Iterable[str]) -> None:
        """Ask a store at once for what `named` will need to know of these. It meets any error again."""

        def ask(request: tuple[Callable[[str], object], str]) -> None:
            with suppress(OSError, InputError):
                request[0](request[1])

        requests = dict.fromkeys(
            (self._look_up, each) if suffix(each) in CONTAINERS or is_web(each) else (self._parent, split(each)[0])
            for each in locations
            if storage.take_many_requests([each])
        )
        list(ahead.map_ahead(ask, requests))

    def _look_up(self, location: str) -> Stat | None:
        if not storage.is_remote(location):
            return look_up(location)
        if location not in self._looked_up:
            self._looked_up[location] = look_up(location)
        return self._looked_up[location]

    def expand(self, location: str) -> Iterator[Found | Skipped]:
        """The files that a location names."""
        if entry := look_up(location):
            yield from self.walk(location) if entry.is_folder else self.named(*split(location))
            return
        base = root_of(location)
        if base == location or not may_hold_files(base):
            raise InputError(f"There is no file or folder {printable(base)}.")
        names = iter(brace_names(location[len(base) :].strip("/")))
        while some := list(islice(names, 4 * ahead.REQUESTS)):
            if storage.take_many_requests([base]):
                list(ahead.map_ahead(self._look_up, [storage.join(base, name) for name in some]))
            for name in some:
                member = storage.join(base, name)
                if self._look_up(member):
                    yield from self.named(base, name)
                elif not re.search(r"[*?\[]", name):
                    raise InputError(f"There is no {printable(member)}, which {printable(location)} names.")
                else:
                    yield from self._glob(base, name)

    def named(self, base: str, name: str) -> Iterator[Found | Skipped]:
        """One file, or all of one folder, below `base`."""
        parent, leaf = split(storage.join(base, name))
        # The folder is listed to find sidecars, which only loose images have.
        listing, real_parent = ({}, "") if suffix(leaf) in CONTAINERS else self._parent(parent)
        # macOS may store accents apart from their letters, in the folder or in a list that names its files.
        spellings = (leaf, unicodedata.normalize("NFC", leaf), unicodedata.normalize("NFD", leaf))
        spelling = next((each for each in spellings if each in listing), leaf)
        name = name.removesuffix(leaf) + spelling
        leaf = spelling
        location = storage.join(base, name)
        try:
            listed = listing.get(leaf)
            entry = listed if isinstance(listed, Stat) else self._look_up(location)
            if entry is None:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        except OSError as error:
            yield out_of_reach(base, name, error)
            return
        if entry.is_folder:
            yield from self.walk(base, name)
        else:
            real = storage.join(real_parent, leaf) if entry is listed and not entry.is_link else real_location(location)
            yield Found(file_in(listing, base, name, entry), real)

    def _parent(self, folder: str) -> tuple[Listing, str]:
        """A folder's listing and real location, cached because a path list names many files in one folder."""
        if folder not in self._parents:
            try:
                self._parents[folder] = neighbours_in(folder), real_location(folder)
            except OSError:  # a folder can be passed through without being listable
                self._parents[folder] = {}, ""
        return self._parents[folder]

    def _glob(self, base: str, pattern: str) -> Iterator[Found | Skipped]:
        # fsspec takes `**` only as a whole step: `**.jpg` becomes `**/*.jpg`, and `a**b` becomes `a*b`.
        pattern = re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", pattern.replace("/**.", "/**/*."))
        whole = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}")
        steps = list(takewhile(lambda step: step != "**", pattern.split("/")))
        return self.walk(
            base,
            enter=lambda name: all(map(fnmatch.fnmatchcase, name.split("/"), steps)),
            keep=lambda name: whole.match(name) is not None,
        )

    def walk(
        self, base: str, start: str = "", enter: Callable[[str], bool] = _always, keep: Callable[[str], bool] = _always
    ) -> Iterator[Found | Skipped]:
        """Every file below the folder `start` of `base`. `enter` filters folders and `keep` files, by name.

        Links come last. A file that is reached twice keeps its first name, so a new link changes no image's id.
        """
        top = real_location(storage.join(base, start) if start else base)
        ignored = {place for place in self.ignored if place != top and not is_inside(top, place)}
        folders = deque([(start, top)])
        seen = set()
        links: list[Found] = []
        hidden = 0
        at_once = storage.take_many_requests([base])
        asked: dict[str, ahead.Request[Listing]] = {}
        while folders:
            for path, _ in islice(folders, FOLDERS_AT_ONCE if at_once else 0):
                if path not in asked:
                    asked[path] = ahead.ask(list_folder, storage.join(base, path) if path else base)
            path, real_folder = folders.popleft()
            if real_folder in seen:
                continue
            seen.add(real_folder)
            folder = storage.join(base, path) if path else base
            try:
                listing = asked.pop(path).result() if at_once else list_folder(folder)
            except OSError as error:
                yield out_of_reach(base, path, error)
                continue
            if _is_run_folder(folder, listing):
                if path != start:
                    continue
                if enter is _always:
                    raise InputError(f"{printable(folder)} is a run folder. For its picks, give its `shards` folder.")
            for leaf, entry in sorted(listing.items()):
                name = f"{path}/{leaf}" if path else leaf
                if is_housekeeping(leaf):
                    if is_placeholder(leaf) and keep(name):
                        yield unread(base, name, PLACEHOLDER)
                    else:
                        hidden += keep(name)
                    continue
                may_be_input = self.may_be_input(leaf) and keep(name)
                if isinstance(entry, OSError):
                    if may_be_input:
                        yield out_of_reach(base, name, entry)
                    continue
                real = real_location(storage.join(folder, leaf)) if entry.is_link else storage.join(real_folder, leaf)
                if real in ignored:
                    continue
                if not entry.is_folder:
                    if may_be_input and entry.is_link:
                        links.append(Found(file_in(listing, base, name, entry), real))
                    elif may_be_input:
                        yield Found(file_in(listing, base, name, entry), real)
                    elif keep(name):
                        yield Found(File(base, name, entry.size, entry.stamp), real, may_be_input=False)
                elif not enter(name):
                    continue
                elif at_once:  # level by level, so that many folders are known and can be listed at once
                    folders.append((name, real))
                elif not entry.is_link:
                    folders.appendleft((name, real))
                # A link to a folder above would draw in the input's neighbours, such as a test set.
                elif not is_inside(top, real) and not any(is_inside(real, place) for place in ignored):
                    folders.append((name, real))
        yield from links
        yield from tally(base, {HIDDEN: hidden})
