"""Made-up photos, and run folders that hold them as the embed stage would leave them."""

import hashlib
import io
import json

import numpy as np
import pyarrow as pa
from PIL import Image

from curate import storage
from curate.data.files import digest
from curate.hashing import key_of
from curate.runfolder import paths
from curate.runfolder.embeddings import schema
from curate.runfolder.record import Inputs, Run
from curate.scoring.filters.signature import signature
from curate.settings import Settings
from curate.settings.load import changed
from curate.stages.filter.step import filter_pool
from curate.workers import Workers


def photo(number, size=(160, 120), level=120, contrast=1.0):
    """Random shapes at several scales, with the falling spectrum of a photo."""
    rng = np.random.default_rng(number)
    layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (3, 6, 12, 24)]
    x = sum((np.asarray(a.resize(size, Image.Resampling.BICUBIC)) - 127.5) * 0.6**i for i, a in enumerate(layers))
    return picture(level + contrast * (0.6 * x.mean(axis=2, keepdims=True) + 0.2 * x))


def picture(x):
    return Image.fromarray(np.clip(np.rint(x), 0, 255).astype(np.uint8))


def frame(background, number, thing=None):
    """What a fixed camera stores: its scene, perhaps with a (colour, share of the width) object, and sensor noise."""
    rng, x = np.random.default_rng(number), np.asarray(background, float).copy()
    if thing:
        side = round(thing[1] * background.width)
        top, left = rng.integers(background.height - side), rng.integers(background.width - side)
        x[top : top + side, left : left + side] = thing[0]
    return encoded(picture(x + rng.normal(0, 3, x.shape)), 85)


def encoded(image, quality=None):
    file = io.BytesIO()
    image.save(file, "JPEG" if quality else "PNG", quality=quality, compress_level=1)
    return file.getvalue()


def _row(folder, role, name, item):
    row = {"id": key_of(role, name), "source": f"/{role}", "member": name, "locator": name}
    if isinstance(item, np.ndarray):
        return row | {"embedding": (item / np.linalg.norm(item)).astype(np.float16)}
    data = item if isinstance(item, bytes) else encoded(item)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    row["locator"] = json.dumps(["file", digest(data), [], str(folder), name])
    image = Image.open(io.BytesIO(data))
    row |= {"width": image.width, "height": image.height, "size": len(data)}
    image.draft("RGB", (112, 112))
    row |= {"signature": signature(image.convert("RGB")), "digest": hashlib.sha256(data).hexdigest()[:16]}
    return row | {"embedding": np.array([1, 0], np.float16)}  # an encoder that tells nothing apart


def make_run(root, file_rows=7, settings=None, files=None, **roles):
    """Each role maps names to images, to their files' bytes, or to embeddings. Images are saved in `files`."""
    run, listed = Run(str(root), Inputs(), changed(Settings(), settings or {})), {}
    files = files or root / "images"
    for role, items in roles.items():
        rows = [_row(files / role, role, name, item) for name, item in items.items()]
        for start in range(0, len(rows), file_rows):
            table = pa.Table.from_pylist(rows[start : start + file_rows], schema(len(rows[0]["embedding"])))
            storage.write_table(run.path("embeddings", role, f"{role}{start}.parquet"), table)
            listed.setdefault(role, []).append([f"{role}{start}", len(table), ""])
    storage.write_json(run.path(paths.EMBEDDINGS_LIST), listed)
    return run


def verdicts(run, workers=None):
    """Filter the pool. Returns {name: (reason, the original's name)}."""
    filter_pool(run, workers or Workers())
    rows = storage.read_table(run.path("filtered.parquet")).to_pylist()
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["member"]: (row["reason"], row["copy_of_member"]) for row in rows}
