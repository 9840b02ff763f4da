"""The model for words, run on the workers. All its results are kept, so it sees no image and no text twice."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError

from ... import storage
from ...errors import CurateError, InputError
from ...hashing import id_numbers, key_of
from ...progress import progress, working
from ...runfolder import paths
from ...runfolder.embeddings import NAMED_COLUMNS
from ...runfolder.record import Run
from ...scoring.neighbours.search import quantise, unit
from ...selection.pool import Columns, take
from ...storage.arrays import read_arrays, write_arrays
from ...workers import Workers
from .images import Crop, crops_of, picture, read_crops
from .pool_files import PoolFiles

if TYPE_CHECKING:
    from ...models.text_image import TextImageModel

JOB_IMAGES = (4, 64)
"""The fewest and most images in one job. A stopped run repeats only the jobs that were under way."""
CAPTIONS = ("{}", "a photo of {}.")
"""A text stands for the mean of these. The second helps a bare name, which the model has seldom seen as a caption."""


def require_extra() -> None:
    if not all(map(find_spec, ("transformers", "sentencepiece"))):
        raise InputError(
            "Searching by words needs an extra: pip install 'open-world-curate[words]'. "
            "If you meant a class, give the labels with --seed-labels."
        )


@dataclass(frozen=True)
class WordModel:
    """What any worker needs to load the model."""

    name: str
    device: str
    precision: str
    key: str
    """A hash of all that shapes its results."""

    @classmethod
    def of(cls, run: Run) -> "WordModel":
        setting = run.settings.select.words_model
        name = setting.removeprefix("local-dir:")
        precision = run.settings.embed.precision
        if precision == "auto":
            precision = run.resolved["embed.precision"]  # type: ignore[assignment]
        weights: object = name
        if name != setting:
            if not os.path.isdir(name):
                raise InputError(f"select.words_model: there is no folder {name}.")
            weights = {file.name: storage.file_hash(file.path) for file in os.scandir(name) if file.is_file()}
        return cls(name, run.settings.run.device, precision, key_of(weights, precision))


class WordJudge:
    """Says how well a text describes pool images."""

    def __init__(self, run: Run, workers: Workers) -> None:
        self.run = run
        self.workers = workers
        self.model = WordModel.of(run)
        self.folder = run.path(paths.WORDS, self.model.key)
        self._take_over_results()
        self._stored = dict(self._stored_rows())
        """By a hash of an image's bytes and box."""
        self.seen: dict[int, np.ndarray] = {}
        """The rows that were asked for, by image id."""
        self._texts: dict[str, dict[str, np.ndarray]] = {}

    def odds(self, pool: PoolFiles, text: str, images: Columns) -> np.ndarray:
        """The log odds (N,) for rows of a scan of `pool`."""
        described = self._text(text)
        ids = images["id"].tolist()
        if new := [row for row, image in enumerate(ids) if image not in self.seen]:
            self._see(pool, take(images, np.array(new)))
        rows = np.array([self.seen[image] for image in ids], np.float32).reshape(len(ids), described["rows"].shape[1])
        scale, bias = described["calibration"]
        return (rows @ described["rows"].T).mean(axis=1) * scale + bias

    def _text(self, text: str) -> dict[str, np.ndarray]:
        if text not in self._texts:
            location = storage.join(self.folder, f"text-{key_of(text, CAPTIONS)}.safetensors")
            if not storage.exists(location):
                with working("Loading the model for words"):
                    write_arrays(location, *self.workers.map(partial(embed_text, self.model), [text]))
            self._texts[text] = read_arrays(location)
        return self._texts[text]

    def _see(self, pool: PoolFiles, images: Columns) -> None:
        table = pool.rows(images, [*NAMED_COLUMNS, "digest"])
        crops = crops_of(table)
        digests = table["digest"].to_pylist()
        keys = id_numbers(key_of(digest, box) for digest, (_, box) in zip(digests, crops, strict=True)).tolist()
        # In the order of the pool's files, so that a job reads few of them.
        order = np.lexsort((images["row"], images["file"])).tolist()
        new = list({keys[row]: crops[row] for row in order if keys[row] not in self._stored}.items())
        size = int(np.clip(math.ceil(len(new) / self.workers.count), *JOB_IMAGES))
        jobs = [dict(new[start : start + size]) for start in range(0, len(new), size)]
        results = self.workers.map(partial(embed_crops, self.model), [list(job.values()) for job in jobs])
        with progress("Matching words", len(new)) as advance:
            for job, rows in zip(jobs, results, strict=True):
                location = storage.join(self.folder, f"images-{key_of(list(job))}.safetensors")
                write_arrays(location, {"keys": np.array(list(job), np.uint64), "rows": rows})
                self._stored.update(zip(job, rows, strict=True))
                advance(len(job))
        self.seen.update(zip(images["id"].tolist(), map(self._stored.__getitem__, keys), strict=True))

    def _stored_rows(self) -> Iterator[tuple[int, np.ndarray]]:
        for name in storage.list_names(self.folder):
            if name.startswith("images-"):
                arrays = read_arrays(storage.join(self.folder, name))
                yield from zip(arrays["keys"].tolist(), arrays["rows"], strict=True)

    def _take_over_results(self) -> None:
        """Copy those of the runs that this one follows or reuses, so that it stands alone."""
        inputs = self.run.inputs
        for root in filter(None, [*inputs.after, inputs.reuse]):
            theirs = storage.join(root, paths.WORDS, self.model.key)
            whole = {name for name in storage.list_names(theirs) if name.endswith(".safetensors")}
            for name in whole - set(storage.list_names(self.folder)):
                with suppress(SafetensorError):  # what a damaged file held is computed again
                    write_arrays(storage.join(self.folder, name), read_arrays(storage.join(theirs, name)))


def embed_text(model: WordModel, text: str) -> dict[str, np.ndarray]:
    loaded = load(model)
    rows = np.stack([loaded.text(caption.format(text)) for caption in CAPTIONS])
    return {"rows": _quantised(rows), "calibration": np.array(loaded.calibration, np.float32)}


def embed_crops(model: WordModel, crops: list[Crop]) -> np.ndarray:
    """Quantised unit rows (N, E), which are exact in float16."""
    loaded = load(model)
    return _quantised(loaded.images([picture(*crop, loaded.image_size) for crop in read_crops(crops)])).astype(
        np.float16
    )


def _quantised(rows: np.ndarray) -> np.ndarray:
    if not np.isfinite(rows).all():
        raise CurateError("The model for words gave values that are not finite. Try --set embed.precision=float32.")
    return quantise(unit(rows))


@lru_cache(maxsize=1)
def load(model: WordModel) -> "TextImageModel":
    require_extra()
    from ...models.device import resolve_device
    from ...models.text_image import TextImageModel

    return TextImageModel(model.name, resolve_device(model.device), model.precision)
