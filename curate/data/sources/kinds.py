"""The one list of the kinds of input. A location's work units follow this order, and so do the rows of a run."""

from pkgutil import resolve_name

from .base import Kind

_RECORDS = (
    "folder:LOOSE_IMAGES",
    "tar:TARS",
    "zip:ZIPS",
    "parquet:PARQUET_FILES",
    "arrow:ARROW_FILES",
    "video.frames:VIDEOS",
    "embeddings:NPY_FILES",
)
_OTHER_SAMPLES = ("text.lines:LINES", "text.tables:TABLES", "video.clips:CLIPS")
"""Kinds whose samples are no images. They claim no files, and are listed for their fetch functions."""

KINDS: tuple[Kind, ...] = tuple(resolve_name(f"{__package__}.{target}") for target in _RECORDS)

CONTAINERS = {extension: kind for kind in KINDS if not kind.sampled for extension in kind.extensions}
"""By extension: the kinds whose files hold many samples each."""

_ALL = (*KINDS, *(resolve_name(f"{__package__}.{target}") for target in _OTHER_SAMPLES))

BY_LOCATOR: dict[str, Kind] = {name: kind for kind in _ALL for name in (*kind.fetch_one, *kind.fetch_many)}
"""By `Locator.kind`: the kind that can read such an image again."""
