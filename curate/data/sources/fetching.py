"""Reading chosen images again, without scanning their sources."""

import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from ... import storage
from ...errors import CurateError
from ..files import Locator, digest
from ..samples import Ref, Sample
from .folder import fetch_file
from .parquet import fetch_rows
from .tar import fetch_member, fetch_members
from .tar_index import GZIP_ERRORS

REQUESTS = 16
"""Ranged reads in flight to a remote store."""
_ONE_BY_ONE = {"file": fetch_file, "tar": fetch_member}
_IN_ONE_PASS = {"tgz": fetch_members, "row": fetch_rows}


def fetch(refs: Sequence[Ref], *, fields: bool = True) -> Iterator[Sample]:
    """The samples, in the order given. Raises CurateError for one that has changed or is out of reach."""
    if bare := next((ref for ref in refs if not ref.locator), None):
        raise CurateError(f"{bare.source} holds embeddings, not images.")
    locators = [Locator.of(ref) for ref in refs]
    passes = defaultdict(list)
    for i, locator in enumerate(locators):
        if locator.kind in _IN_ONE_PASS:
            passes[locator.source].append(i)
    remote = deque(i for i, each in enumerate(locators) if each.kind in _ONE_BY_ONE and storage.is_remote(each.source))

    def read_one(i: int) -> Sample:
        with _naming(refs[i], locators[i]):
            return _checked(refs[i], locators[i], *_ONE_BY_ONE[locators[i].kind](locators[i], fields))

    with tempfile.SpooledTemporaryFile(64 << 20) as file, ThreadPoolExecutor(REQUESTS) as threads:
        spool = _Spool(file)
        requested: dict[int, Future[Sample]] = {}
        for i, locator in enumerate(locators):
            while remote and len(requested) < REQUESTS:
                requested[remote[0]] = threads.submit(read_one, remote[0])
                remote.popleft()
            if locator.kind in _ONE_BY_ONE:
                yield requested.pop(i).result() if i in requested else read_one(i)
                continue
            if waiting := sorted(passes.pop(locator.source, ()), key=lambda j: locators[j].place[0]):
                contents = _IN_ONE_PASS[locator.kind]([locators[j] for j in waiting], fields)
                for j in waiting:
                    with _naming(refs[j], locators[j]):
                        sample = _checked(refs[j], locators[j], *next(contents))
                    spool.put(j, sample)
            yield spool.take(i, refs[i])


class _Spool:
    """Samples that were read before their turn."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.places: dict[int, tuple[int, int, dict[str, int]]] = {}

    def put(self, turn: int, sample: Sample) -> None:
        sizes = {name: len(value) for name, value in sample.fields.items()}
        self.places[turn] = self.file.seek(0, 2), len(sample.image), sizes
        for value in (sample.image, *sample.fields.values()):
            self.file.write(value)

    def take(self, turn: int, ref: Ref) -> Sample:
        offset, image_size, sizes = self.places.pop(turn)
        self.file.seek(offset)
        return Sample(ref, self.file.read(image_size), {name: self.file.read(size) for name, size in sizes.items()})


def _checked(ref: Ref, locator: Locator, image: bytes, fields: dict[str, bytes]) -> Sample:
    if digest(image) != locator.digest:
        raise ValueError("its bytes differ")
    return Sample(ref, image, fields)


@contextmanager
def _naming(ref: Ref, locator: Locator) -> Iterator[None]:
    name = storage.join(ref.source, ref.member) if locator.kind == "file" else f"{ref.member} in {ref.source}"
    try:
        yield
    except (ValueError, pa.ArrowException, *GZIP_ERRORS) as error:
        raise CurateError(f"{name} has changed since it was embedded. Run `curate run` again to catch up.") from error
    except FileNotFoundError as error:
        raise CurateError(
            f"{name} or one of its sidecars is gone. Run `curate run` again, with the new location if it has moved."
        ) from error
    except OSError as error:
        raise CurateError(f"Cannot read {name}: {error.strerror or error}") from error
