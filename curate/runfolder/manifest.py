"""`manifest.json`: the hash of each file that curate wrote in a run folder, which tells it from a user's."""

import json
import re
import zipfile
from collections.abc import Collection, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from .. import storage
from ..progress import log
from ..storage.tree import Stat, files_under, move
from ..workers import Workers
from . import paths
from .record import Run

KEYED_NAME = re.compile(r"[0-9a-f]{16}(-[0-9a-f]{16}){0,2}\.parquet")
"""How curate names the files in `embeddings/` and `scores/`."""
HARD_TO_REPLACE = (paths.SELECTION, paths.SETTLED, paths.REJECTED, paths.ANSWERS)
"""Small tables, which are read to their end to learn whether they are whole."""


class Written(NamedTuple):
    """A file as curate left it."""

    sha256: str
    size: int
    stamp: str
    """While the file's `Stat` has this stamp, it need not be read again."""


class Manifest(pydantic.BaseModel):
    files: dict[str, Written] = {}
    """By name within the run folder."""
    pick_names: dict[str, str] = {}
    """By image id: the file name in `picks/` of every image that was ever there."""
    arriving: str | None = None
    """A folder of whole results that are listed in `files` already, and are being moved to their places."""

    @classmethod
    def read(cls, run: Run) -> "Manifest | None":
        """None if it is missing or damaged. Releases up to 0.2.0 wrote none."""
        try:
            return cls.model_validate_json(storage.read_bytes(run.path(paths.MANIFEST)))
        except (FileNotFoundError, pydantic.ValidationError):
            return None

    @classmethod
    def of(cls, run: Run) -> "Manifest":
        return cls.read(run) or cls()

    def save(self, run: Run) -> None:
        if self != self.read(run):
            storage.write_bytes(run.path(paths.MANIFEST), self.model_dump_json().encode())

    def under(self, places: Collection[str]) -> list[str]:
        return [name for name in self.files if paths.is_under(name, places)]

    def record(self, run: Run, workers: Workers, found: dict[str, Stat]) -> None:
        """List these files as they are now."""
        for name, sha256 in hashes_of(run, workers, self.touched(found)).items():
            self.files[name] = Written(sha256, *found[name])

    def touched(self, found: dict[str, Stat]) -> list[str]:
        """Those of the files that are not listed with their present size and stamp."""
        return [name for name, stat in found.items() if name not in self.files or self.files[name][1:] != stat]


def present(run: Run, places: Iterable[str]) -> dict[str, Stat]:
    """The files at or below these names of the run folder."""
    return {place + rest: stat for place in places for rest, stat in files_under(run.path(place)).items()}


def hashes_of(run: Run, workers: Workers, names: list[str]) -> dict[str, str]:
    locations = [run.path(name) for name in names]
    batches = [locations[start : start + 16] for start in range(0, len(locations), 16)]
    hashes = (sha256 for batch in workers.map(_hashes, batches) for sha256 in batch)
    return dict(zip(names, hashes, strict=True))


def _hashes(locations: list[str]) -> list[str]:
    return [storage.file_hash(location) for location in locations]


def set_aside(run: Run, name: str) -> None:
    """Move a file that is not as curate wrote it out of the way. It is never deleted.

    People work in `picks/`, so there it stays in sight. Anywhere else, a pattern such as `shards/*.tar` would find it.
    """
    folder, slash, leaf = name.rpartition("/")
    renamed = f"{folder}{slash}edited-{storage.file_hash(run.path(name))[:8]}-{leaf}"
    kept = run.path(renamed) if folder == paths.PICKS else run.path(paths.SET_ASIDE, renamed)
    move(run.path(name), kept)
    log.warning(f"{name} is not as curate wrote it, and is kept as {kept}.")


def remove_stale(folder: str, wanted: Collection[str]) -> None:
    """Delete the embeddings or scores files in a folder, but for `wanted`. Files with other names are a user's."""
    for name in storage.list_names(folder):
        if name not in wanted and KEYED_NAME.fullmatch(name):
            storage.remove(storage.join(folder, name))


def looks_whole(location: str) -> bool:
    """Whether a file ends as its format says that it must. This finds one that was cut short or overwritten."""
    kind = location.rpartition(".")[2]
    with storage.open_read(location, read_ahead=1 << 16) as file:
        try:
            if kind == "json":
                json.load(file)
            elif kind == "parquet":
                reader = pq.ParquetFile(file)
                if location.endswith(HARD_TO_REPLACE):
                    reader.read(use_threads=False)
            elif kind == "pt":
                return zipfile.is_zipfile(file)
            elif kind == "html":
                return b"</html>" in file.read()
            elif kind == "safetensors":
                length = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(min(length, 1 << 27)))
                ends = [about["data_offsets"][1] for name, about in header.items() if name != "__metadata__"]
                return file.seek(0, 2) == 8 + length + max(ends, default=0)
        except (ValueError, OSError, pa.ArrowException) as error:
            if getattr(error, "errno", None):  # a failing disk. Arrow's OSError for bad bytes has no number.
                raise
            return False
    return True
