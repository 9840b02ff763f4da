"""Small pictures of a run's images, kept in the run folder so that each is made once."""

import base64
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from .. import storage
from ..data.decode import BadImage, Box, square
from ..data.samples import Ref
from ..data.sources import fetch
from ..hashing import key_of
from ..progress import progress
from ..runfolder import paths
from ..runfolder.boxes import box_of
from ..runfolder.embeddings import REF_COLUMNS
from ..runfolder.record import Run
from ..stages.common.images import Crop, picture
from ..workers import Workers
from .outcomes import clipped

ALL_BYTES = 7_000_000
"""What the pictures of a page may take together. Base64 adds a third."""
SIDE = 144
BYTES_A_PIXEL = 0.2
NAME_LENGTH = 100
JOB_IMAGES = 256
MISSES = 16
"""A source from which this many images in a row are gone has moved, and is not asked for the rest."""


class Gallery:
    """Numbers the images that a page shows."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.crops: list[Crop] = []

    def add(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """From a row of `NAMED_COLUMNS`, the `picture` number and `name` by which the page shows it."""
        ref = Ref(*(row[column] for column in REF_COLUMNS))
        box = box_of(row["metadata"])
        number = self.numbers.setdefault(key_of(ref.id, box), len(self.crops))
        if number == len(self.crops):
            self.crops.append((ref, box))
        return {"picture": number, "name": short_name(ref.source, ref.member)}

    def pictures(self, run: Run, workers: Workers) -> list[str | None]:
        """Base64 WebP by number; None for an image that is gone, or is only an embedding."""
        limit = ALL_BYTES // max(len(self.crops), 1)
        cache = run.path(paths.THUMBNAILS)
        kept = storage.read_json(cache) if storage.exists(cache) else {}
        # Cached pictures serve if they fit this page's limit. Base64 has four characters for three bytes, and pads.
        made = {name: kept[name] for name in self.numbers if name in kept and len(kept[name]) * 3 // 4 <= limit + 2}
        by_source = defaultdict(list)
        for name, (ref, box) in zip(self.numbers, self.crops, strict=True):
            if ref.locator and name not in made:
                by_source[ref.source].append((name, (ref, box)))
        jobs = [
            (limit, dict(images[start : start + JOB_IMAGES]))
            for images in by_source.values()
            for start in range(0, len(images), JOB_IMAGES)
        ]
        with progress("thumbnails", sum(map(len, by_source.values()))) as advance:
            for (_, images), (found, reachable) in zip(jobs, workers.map(_make, jobs), strict=True):
                made |= found
                advance(len(images))
                if not reachable:
                    break
        if made != kept:
            storage.write_json(cache, made)
        return [made.get(name) for name in self.numbers]


def short_name(source: str, member: str) -> str:
    return clipped(f"{source.rsplit('/', 1)[-1]}/{member}".rstrip("/"), NAME_LENGTH)


def thumbnail(data: bytes, box: Box | None, limit: int) -> bytes:
    """The central square, or the box, as WebP of at most `limit` bytes."""
    side = min(SIDE, math.isqrt(int(limit / BYTES_A_PIXEL)))
    image = picture(data, box, SIDE // 2)
    side = min(side, *image.size)
    while True:
        file = io.BytesIO()
        square(image, side).save(file, "WEBP", quality=60 if side > 64 else 85, method=0)
        if file.tell() <= limit or side == 1:
            return file.getvalue()
        side = max(1, int(side * 0.9 * math.sqrt(limit / file.tell())))


def _make(job: tuple[int, dict[str, Crop]]) -> tuple[dict[str, str], bool]:
    """Pictures of one source's images, and whether its store answered."""
    limit, images = job
    made: dict[str, str] = {}

    def shrink(item: tuple[str, bytes]) -> None:
        name, data = item
        _, box = images[name]
        try:
            made[name] = base64.b64encode(thumbnail(data, box, limit)).decode()
        except BadImage:
            return  # it decoded when it was embedded, so its decoder has since been uninstalled

    files = _still_there({name: ref for name, (ref, _) in images.items()})
    cores = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(cores) as threads:
        try:
            while batch := list(islice(files, 4 * cores)):
                list(threads.map(shrink, batch))
        except ConnectionError:
            return made, False
    return made, True


def _still_there(refs: dict[str, Ref]) -> Iterator[tuple[str, bytes]]:
    """The name and bytes of each image that can still be read. A store that is down raises `ConnectionError`."""
    names = list(refs)
    done = 0
    misses = 0
    while done < len(names) and misses < MISSES:
        try:
            for sample in fetch([refs[name] for name in names[done:]], fields=False):
                yield names[done], sample.image
                done += 1
                misses = 0
        except Exception as error:  # each store has errors of its own, and none of them may fail a finished run
            gone = isinstance(error.__cause__, FileNotFoundError | ValueError)
            if storage.is_remote(refs[names[done]].source) and not gone:
                raise ConnectionError from error  # every further try would wait out the outage again
            done += 1
            misses += 1
