"""Reading chosen images again, without scanning their sources."""

import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO

from ... import storage
from ...errors import CurateError
from ...storage import ahead
from ..files import Locator, digest
from ..samples import Ref, Sample
from .base import Content
from .kinds import BY_LOCATOR

FILES_AT_ONCE = 4
"""How many remote files are read at once while the size of their images is unknown, or if each is read through."""


def fetch(refs: Sequence[Ref], *, fields: bool = True) -> Iterator[Sample]:
    """The samples, in the order given. Raises CurateError for one that has changed or is out of reach."""
    for ref in refs:
        if not ref.locator:
            raise CurateError(f"{ref.source} holds embeddings, not images.")
    locators = [Locator.of(ref) for ref in refs]
    # A task is the positions in `refs` that are read together: one, or all those of a file that is read in one pass.
    tasks: dict[int | str, list[int]] = defaultdict(list)
    for i, locator in enumerate(locators):
        tasks[i if _is_direct(locator) else locator.source].append(i)
    largest = 0

    def read(spool: _Spool, positions: list[int]) -> Sample | None:
        first = locators[positions[0]]
        kind = BY_LOCATOR[first.kind]
        if _is_direct(first):
            with _explaining_errors(refs[positions[0]], first):
                return _checked(refs[positions[0]], first, kind.fetch_one[first.kind](first, fields))
        positions = sorted(positions, key=lambda i: locators[i].place[0])
        contents = kind.fetch_many[first.kind]([locators[i] for i in positions], fields)
        for i in positions:
            with _explaining_errors(refs[i], locators[i]):
                sample = _checked(refs[i], locators[i], next(contents))
            spool.put(i, sample)
        return None

    def size(positions: list[int]) -> int:
        """Not every locator holds its image's size, so each is taken to be as large as the largest so far."""
        return largest if largest and _is_direct(locators[positions[0]]) else ahead.AHEAD_BYTES // FILES_AT_ONCE

    with tempfile.SpooledTemporaryFile(64 << 20) as file:
        spool = _Spool(file)
        if storage.take_many_requests(locator.source for locator in locators):
            results = ahead.map_ahead(partial(read, spool), tasks.values(), size)
        else:
            results = map(partial(read, spool), tasks.values())
        firsts = {positions[0] for positions in tasks.values()}
        for i, ref in enumerate(refs):
            sample = (next(results) if i in firsts else None) or spool.take(i, ref)
            largest = max(largest, len(sample.image) + sum(map(len, sample.fields.values())))
            extension = BY_LOCATOR[locators[i].kind].extension
            yield replace(sample, extension=extension(locators[i])) if extension else sample


def pictured(ref: Ref, data: bytes) -> bytes:
    """An image file that shows a sample, from the sample's bytes."""
    picture = BY_LOCATOR[Locator.of(ref).kind].picture
    return picture(data) if picture else data


def _is_direct(locator: Locator) -> bool:
    """Whether an image is read by itself, and not in one pass with the others of its file."""
    return locator.kind in BY_LOCATOR[locator.kind].fetch_one


class _Spool:
    """Keeps samples that were read before their turn in a temporary file, so that memory stays bounded."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.places: dict[int, tuple[int, int, dict[str, int]]] = {}
        self.mutex = threading.Lock()

    def put(self, turn: int, sample: Sample) -> None:
        sizes = {name: len(value) for name, value in sample.fields.items()}
        with self.mutex:
            self.places[turn] = self.file.seek(0, os.SEEK_END), len(sample.image), sizes
            for value in (sample.image, *sample.fields.values()):
                self.file.write(value)

    def take(self, turn: int, ref: Ref) -> Sample:
        with self.mutex:
            offset, image_size, sizes = self.places.pop(turn)
            self.file.seek(offset)
            image = self.file.read(image_size)
            return Sample(ref, image, {name: self.file.read(size) for name, size in sizes.items()})


def _checked(ref: Ref, locator: Locator, content: Content) -> Sample:
    image, fields = content
    if not BY_LOCATOR[locator.kind].sampled and digest(image) != locator.digest:
        raise ValueError("its bytes differ")
    return Sample(ref, image, fields)


@contextmanager
def _explaining_errors(ref: Ref, locator: Locator) -> Iterator[None]:
    """Turn a failed read into a CurateError that names the image and the way out."""
    name = storage.join(ref.source, ref.member) if locator.kind == "file" else f"{ref.member} in {ref.source}"
    changed: tuple[type[Exception], ...] = (ValueError, *BY_LOCATOR[locator.kind].damage_errors)
    try:
        yield
    except changed as error:
        raise CurateError(f"{name} has changed since it was embedded. Run `curate run` again to catch up.") from error
    except FileNotFoundError as error:
        raise CurateError(
            f"{name} or one of its sidecars is gone. Run `curate run` again, with the new location if it has moved."
        ) from error
    except OSError as error:
        raise CurateError(f"Cannot read {name}: {error.strerror or error}") from error
