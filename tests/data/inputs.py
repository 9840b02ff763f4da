"""Small inputs for the tests of this folder."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from curate.data.samples import Sample, Skipped
from curate.data.sources import find_units
from curate.data.unread import ignored_counts
from tests.pictures import encoded

MADE = Path(__file__).parent / "made"


def picture(number, kind="PNG"):
    """A different image for each number."""
    return encoded(Image.fromarray(np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)), kind)


def put(folder, files):
    """Write files; a number stands for `picture(number)`."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = picture(content) if isinstance(content, int) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tar_bytes(members, mode="w", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            data = picture(content) if isinstance(content, int) else content
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def zip_bytes(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, picture(content) if isinstance(content, int) else content)
    return buffer.getvalue()


def packed(folder, form, files):
    """The location of the files as a `folder`, `tar`, `tgz` or `zip`."""
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    if form == "folder":
        return put(folder / "set", files)
    data = zip_bytes(files) if form == "zip" else tar_bytes(files, "w:gz" if form == "tgz" else "w")
    return put(folder, {f"set.{form}": data}) / f"set.{form}"


def units_of(*locations, **options):
    return find_units({"pool": [str(location) for location in locations]}, **options)["pool"]


def items_of(units):
    return [item for unit in units for item in unit.read()]


def read(*locations, **options):
    """The samples and the skipped inputs of a pool."""
    items = items_of(units_of(*locations, **options))
    return [item for item in items if isinstance(item, Sample)], failures(items)


def failures(items):
    return [item for item in items if isinstance(item, Skipped) and not item.ignored]


def ignored(*locations):
    """How many files are no pictures, by kind."""
    return ignored_counts(item for item in items_of(units_of(*locations)) if isinstance(item, Skipped))


def members(*locations, **options):
    return sorted(sample.ref.member for sample in read(*locations, **options)[0])


def refs_of(*locations):
    return [sample.ref for sample in read(*locations)[0]]
