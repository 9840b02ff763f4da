"""The pictures inside the offline page, kept in the run folder so that each is made once."""

import base64
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from PIL import Image

from .. import storage
from ..data.annotations.boxes import Region
from ..data.decode import BadImage, Box, decode
from ..data.samples import Ref
from ..data.sources.fetching import fetch, pictured
from ..hashing import key_of
from ..progress import progress
from ..runfolder import paths
from ..runfolder.record import Run
from ..workers import Workers

MOST_BYTES = 65_536
"""Of one picture, which then has about 850 x 640 pixels."""
BYTES_A_PIXEL = 0.12
USUAL = 60
FINE = 85
"""WebP qualities. An image that need not shrink gets the finer one, if that fits."""
JOB_IMAGES = 256
MISSES = 16
"""A source from which this many images in a row are gone has moved, and is not asked for the rest."""


class Wanted(NamedTuple):
    """A picture to make: a whole image or a box in it, and its share of the page's bytes."""

    ref: Ref
    box: Box | None
    weight: int


def thumbnails(run: Run, workers: Workers, wanted: Mapping[str, Wanted], all_bytes: int) -> dict[str, str]:
    """Base64 WebP of at most `all_bytes` together, by key. An image that is gone, or only an embedding, has none."""
    cache = run.path(paths.THUMBNAILS)
    kept = storage.read_json(cache) if storage.exists(cache) else {}
    share = all_bytes / max(sum(each.weight for each in wanted.values()), 1)
    limits = {key: _stepped(min(share * each.weight, MOST_BYTES)) for key, each in wanted.items()}
    names = {key: f"{key_of(each.ref.id, each.box)}-{limits[key]}" for key, each in wanted.items()}
    made = {name: kept[name] for name in names.values() if name in kept}
    by_source = defaultdict(list)
    for key, (ref, box, _) in wanted.items():
        if ref.locator and names[key] not in made:
            by_source[ref.source].append((names[key], (ref, box, limits[key])))
    jobs = [
        dict(images[start : start + JOB_IMAGES])
        for images in by_source.values()
        for start in range(0, len(images), JOB_IMAGES)
    ]
    with progress("Making thumbnails", sum(map(len, jobs))) as advance:
        for images, (found, reachable) in zip(jobs, workers.map(_make, jobs), strict=True):
            made |= found
            advance(len(images))
            if not reachable:
                break
    # For an image that has gone since, a picture of another size serves if it fits.
    other_sizes = {name.partition("-")[0]: name for name in kept}
    for key, name in names.items():
        other = other_sizes.get(name.partition("-")[0])
        if name not in made and other and len(base64.b64decode(kept[other])) <= limits[key]:
            names[key] = other
            made[other] = kept[other]
    if made != kept:
        storage.write_json(cache, made)
    return {key: made[name] for key, name in names.items() if name in made}


def thumbnail(data: bytes, box: Box | None, limit: int) -> bytes:
    """The whole image, or its box, in its own proportions and never enlarged, as WebP of at most `limit` bytes."""
    pixels = limit / BYTES_A_PIXEL
    side = math.isqrt(int(pixels)) or 1
    if box:
        image = Region(box, in_pixels=False).decode(data, side)[0].image
        left, top, right, bottom = (edge * size for edge, size in zip(box, image.size * 2, strict=True))
        image = image.crop((math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)))
    else:
        image = decode(data, side).image
    # WebP holds no side above 16,383 pixels, which a long strip could have.
    scale = min(1, math.sqrt(pixels / (image.width * image.height)), 4096 / max(image.size))
    quality = FINE if scale == 1 else USUAL
    while True:
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        file = io.BytesIO()
        small = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)
        small.save(file, "WEBP", quality=quality, method=1)
        if file.tell() <= limit or size == (1, 1):
            return file.getvalue()
        if quality == USUAL:
            scale *= 0.93 * math.sqrt(limit / file.tell())
        quality = USUAL


def _stepped(limit: float) -> int:
    """Rounded down to a quarter of an octave, so that a few images more or fewer seldom change every picture."""
    return int(2 ** (math.floor(4 * math.log2(max(limit, 1))) / 4))


def _make(images: dict[str, tuple[Ref, Box | None, int]]) -> tuple[dict[str, str], bool]:
    """Pictures of one source's images, each within its limit in bytes, and whether its store answered."""
    made: dict[str, str] = {}

    def shrink(item: tuple[str, bytes]) -> None:
        name, data = item
        ref, box, limit = images[name]
        try:
            made[name] = base64.b64encode(thumbnail(pictured(ref, data), box, limit)).decode()
        except BadImage:
            return  # it decoded when it was embedded, so its decoder has since been uninstalled

    files = _still_there({name: ref for name, (ref, _, _) in images.items()})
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
