"""Images as the searches for copies see them: their signatures, and their pixels where a signature leaves doubt."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache

import numpy as np
import pyarrow as pa
from PIL import Image

from ... import storage
from ...data.decode import BadImage, decode
from ...data.files import Locator
from ...data.samples import Ref, Sample
from ...data.sources import fetch
from ...data.sources.kinds import BY_LOCATOR
from ...errors import CurateError
from ...runfolder.embeddings import REF_COLUMNS, refs_of, schema
from ...scoring.filters.detail import DETAIL_SIDE, LUMA, Weights
from ...scoring.filters.edits import EditSearch
from ...scoring.filters.footage import copied_footage
from ...scoring.filters.gallery import Gallery
from ...scoring.filters.signature import DECODE_SIDE, SIGNATURE_BYTES, signature
from .footage import timeline_of

PIXEL_COLUMNS = ["signature", "width", "height"]
SIGNED_COLUMNS = [*REF_COLUMNS, *PIXEL_COLUMNS]
"""The columns of a *signed* table, which has a row for each image."""
SEARCH_ROWS = 16_384
CACHED_IMAGES = 32


def images_of(table: pa.Table) -> np.ndarray:
    """One record an image, from a table that has the column `embedding` or else the `PIXEL_COLUMNS`.

    The field `data` holds the embedding or the pixel signature. With a signature comes `size`: width and height.
    """
    if "embedding" in table.column_names:
        column = table["embedding"].combine_chunks()
        images = np.empty(len(table), [("data", np.float16, (column.type.list_size,))])
        images["data"] = column.flatten().to_numpy().reshape(images["data"].shape)
        return images
    images = np.empty(len(table), [("data", np.uint8, (SIGNATURE_BYTES,)), ("size", np.int32, (2,))])
    images["data"] = np.frombuffer(b"".join(table["signature"].to_pylist()), np.uint8).reshape(-1, SIGNATURE_BYTES)
    images["size"] = np.stack([table["width"].to_numpy(), table["height"].to_numpy()], axis=1)
    return images


def signed(samples: Iterable[Sample]) -> pa.Table:
    """The signed table of those samples that decode."""
    rows = []
    for sample in samples:
        try:
            decoded = decode(sample.image, DECODE_SIDE)
        except BadImage:
            continue
        pixels = {"signature": signature(decoded.image), "width": decoded.width, "height": decoded.height}
        rows.append(vars(sample.ref) | pixels)
    return pa.Table.from_pylist(rows, pa.schema(map(schema(1).field, SIGNED_COLUMNS)))


def originals_in(originals: pa.Table, images: pa.Table) -> np.ndarray:
    """For each row of `images`, the row of `originals` that it copies, edited or not, or -1. Both are signed."""
    if not (len(originals) and len(images)):
        return np.full(len(images), -1)
    by_digest = {Locator.of(ref).digest: row for row, ref in enumerate(refs_of(originals))}
    found = np.array([by_digest.get(Locator.of(ref).digest, -1) for ref in refs_of(images)])
    gallery = Gallery.of(images_of(originals))
    footage = copied_footage(gallery, timeline_of(originals), images_of(images), timeline_of(images))
    found = np.where(found < 0, footage, found)
    others = np.flatnonzero(found < 0)
    with closing(GreyFiles.of(originals)) as files:
        search = EditSearch(gallery, files)
        for start in range(0, len(others), SEARCH_ROWS):
            rows = others[start : start + SEARCH_ROWS]
            found[rows] = search_in(search, images.take(rows))
    return found


def search_in(search: EditSearch, images: pa.Table) -> np.ndarray:
    """The number of the original that each row of a signed table copies, or -1."""
    with closing(GreyFiles.of(images)) as files:
        return search.originals_of(images_of(images.select(PIXEL_COLUMNS)), files)


class GreyFiles:
    """Reads numbered images in grey, with enough pixels to compare their detail."""

    def __init__(self, ref_of: Callable[[int], Ref]) -> None:
        self.ref_of = ref_of
        self._cached = lru_cache(CACHED_IMAGES)(self._read)
        self.spool = tempfile.SpooledTemporaryFile(16 << 20)  # noqa: SIM115 - see `close`
        self.places: dict[int, tuple[int, int]] = {}
        """The offset and length in `spool` of each file that was read ahead. A file that is gone has no length."""
        self.expected: set[int] = set()

    @classmethod
    def of(cls, table: pa.Table) -> "GreyFiles":
        return cls(lambda row: refs_of(table.slice(row, 1))[0])

    def expect(self, numbers: np.ndarray) -> None:
        """Read ahead those on a store, and those in a file that cannot be read an image at a time, such as Parquet."""
        new = {number: self.ref_of(number) for number in sorted(set(numbers.tolist()) - self.expected)}
        self.expected.update(new)
        wanted = [number for number, ref in new.items() if _is_slow_alone(Locator.of(ref))]
        for number, data in zip(wanted, _files([new[number] for number in wanted]), strict=True):
            self.places[number] = self.spool.seek(0, os.SEEK_END), self.spool.write(data)

    def get(self, number: int, weights: Weights = LUMA) -> Image.Image | None:
        return self._cached(int(number), weights)

    def close(self) -> None:
        self._cached.cache_clear()
        self.spool.close()

    def _read(self, number: int, weights: Weights) -> Image.Image | None:
        if number in self.places:
            offset, length = self.places[number]
            self.spool.seek(offset)
            data = self.spool.read(length)
        else:
            (data,) = _files([self.ref_of(number)])
        if not data:
            return None
        image = decode(data, DETAIL_SIDE).image.convert("L", (*weights, 0))
        return image.reduce(max(1, max(image.size) // (2 * DETAIL_SIDE)))


def _is_slow_alone(locator: Locator) -> bool:
    return storage.is_remote(locator.source) or locator.kind not in BY_LOCATOR[locator.kind].fetch_one


def _files(refs: Sequence[Ref]) -> Iterator[bytes]:
    """Each image's bytes, which are empty if it is gone or has changed. Any other failure to read is raised."""
    done = 0
    try:
        for sample in fetch(refs, fields=False):
            yield sample.image
            done += 1
    except CurateError as error:
        if not isinstance(error.__cause__, FileNotFoundError | ValueError):
            raise
        if len(refs) == 1:
            yield b""
            return
        middle = (done + len(refs)) // 2
        yield from _files(refs[done:middle])
        yield from _files(refs[middle:])
