"""Reading chosen images again, without scanning their sources."""

import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

from ... import storage
from ...errors import CurateError
from ..files import Locator, digest
from ..samples import Ref, Sample
from .base import REQUESTS, Content
from .kinds import BY_LOCATOR


def fetch(refs: Sequence[Ref], *, fields: bool = True) -> Iterator[Sample]:
    """The samples, in the order given. Raises CurateError for one that has changed or is out of reach."""
    for ref in refs:
        if not ref.locator:
            raise CurateError(f"{ref.source} holds embeddings, not images.")
    locators = [Locator.of(ref) for ref in refs]
    # Both hold positions in `refs`.
    read_together: dict[str, list[int]] = defaultdict(list)
    to_prefetch: deque[int] = deque()
    for i, locator in enumerate(locators):
        if not _is_direct(locator):
            read_together[locator.source].append(i)
        elif storage.is_remote(locator.source):
            to_prefetch.append(i)

    def read_one(i: int) -> Sample:
        locator = locators[i]
        fetch_one = BY_LOCATOR[locator.kind].fetch_one[locator.kind]
        with _explaining_errors(refs[i], locator):
            return _checked(refs[i], locator, fetch_one(locator, fields))

    def read_many(positions: list[int], spool: _Spool) -> None:
        name = locators[positions[0]].kind
        positions = sorted(positions, key=lambda i: locators[i].place[0])
        contents = BY_LOCATOR[name].fetch_many[name]([locators[i] for i in positions], fields)
        for i in positions:
            with _explaining_errors(refs[i], locators[i]):
                sample = _checked(refs[i], locators[i], next(contents))
            spool.put(i, sample)

    with tempfile.SpooledTemporaryFile(64 << 20) as file, ThreadPoolExecutor(REQUESTS) as threads:
        spool = _Spool(file)
        requested: dict[int, Future[Sample]] = {}
        for i, locator in enumerate(locators):
            while to_prefetch and len(requested) < REQUESTS:
                ahead = to_prefetch.popleft()
                requested[ahead] = threads.submit(read_one, ahead)
            if i in requested:
                yield requested.pop(i).result()
            elif _is_direct(locator):
                yield read_one(i)
            else:
                if locator.source in read_together:
                    read_many(read_together.pop(locator.source), spool)
                yield spool.take(i, refs[i])


def _is_direct(locator: Locator) -> bool:
    """Whether an image is read by itself, and not in one pass with the others of its file."""
    return locator.kind in BY_LOCATOR[locator.kind].fetch_one


class _Spool:
    """Keeps samples that were read before their turn in a temporary file, so that memory stays bounded."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.places: dict[int, tuple[int, int, dict[str, int]]] = {}

    def put(self, turn: int, sample: Sample) -> None:
        sizes = {name: len(value) for name, value in sample.fields.items()}
        offset = self.file.seek(0, os.SEEK_END)
        self.places[turn] = offset, len(sample.image), sizes
        for value in (sample.image, *sample.fields.values()):
            self.file.write(value)

    def take(self, turn: int, ref: Ref) -> Sample:
        offset, image_size, sizes = self.places.pop(turn)
        self.file.seek(offset)
        return Sample(ref, self.file.read(image_size), {name: self.file.read(size) for name, size in sizes.items()})


def _checked(ref: Ref, locator: Locator, content: Content) -> Sample:
    image, fields = content
    if digest(image) != locator.digest:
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
