"""Writing picks as a WebDataset shard.

`webdataset.TarWriter` is not used: it takes over a third longer, imports torch, and gives other bytes (it sorts a
sample's members and pads the file), which would change the hash of every shard.
"""

import hashlib
import json
import re
import tarfile
from collections.abc import Callable, Iterable
from typing import Any

from ... import storage
from ..decode import extension
from ..fields import json_object, plain
from ..samples import Sample

RECORD_KEY = "curate"
"""Where curate's record stands in a sample's `.json`."""

Members = dict[str, bytes]
"""A sample's files by extension, the image first."""


def write_shard(
    location: str, entries: Iterable[tuple[str, Sample, dict]], layout: Callable[[Members], Members] = dict
) -> dict[str, Any]:
    """Write (key, sample, record) entries; the same ones give the same bytes. Returns count, bytes and sha256."""
    count = 0
    size = 0
    checksum = hashlib.sha256()
    with storage.writing(location) as file:

        def put(*blocks: bytes) -> None:
            nonlocal size
            for block in blocks:
                file.write(block)
                checksum.update(block)
                size += len(block)

        for key, sample, record in entries:
            if not re.fullmatch(r"[\w-]+", key):
                raise ValueError(f"{key!r} cannot be a WebDataset key.")
            for field, data in layout(members_of(sample, record)).items():
                header = tarfile.TarInfo(f"{key}.{field}")  # owner and time are zero
                header.size = len(data)
                put(header.tobuf(tarfile.PAX_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE))
            count += 1
        put(bytes(2 * tarfile.BLOCKSIZE))
    return {"count": count, "bytes": size, "sha256": checksum.hexdigest()}


def members_of(sample: Sample, record: dict) -> Members:
    """The image, the JSON with `record`, and then the sample's other fields."""
    fields = dict(sample.fields)
    own = json_object(fields.get("json"))
    if own is not None and RECORD_KEY not in own:
        # Its own JSON is merged with the record. One that cannot be merged stays whole, as `source.json`.
        del fields["json"]
    # webdataset decodes neither .avif nor .heic. It hands a .jpg to Pillow, which goes by the content.
    kind = sample.extension or extension(sample.image)
    kind = "jpg" if kind in ("avif", "heic") else kind
    members = {kind: sample.image, "json": json.dumps({**(own or {}), RECORD_KEY: plain(record)}).encode()}
    for field, data in sorted(fields.items()):
        name = re.sub(r"[^\w.-]", "_", field.lower()).strip("._") or "bin"
        if not _decodes(name, data):
            name += ".txt" if _decodes("txt", data) else ".bin"
        while name in members:
            name = f"source.{name}"
        members[name] = data
    return members


def _decodes(field: str, data: bytes) -> bool:
    """Whether webdataset can decode a field as its name says. One that it cannot stops the user's training."""
    kind = field.rpartition(".")[2]
    try:
        if kind in ("cls", "cls2", "index", "inx", "id"):
            int(data)
        elif kind in ("json", "jsn"):
            json.loads(data)
        elif kind in ("txt", "text", "transcript"):
            data.decode()
    except (ValueError, RecursionError):
        return False
    return True
