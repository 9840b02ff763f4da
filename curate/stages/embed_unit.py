"""Turning one work unit into one embeddings file. This runs on the workers."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..data.decode import BadImage, Box
from ..data.metadata import sample_metadata
from ..data.samples import Ref, Sample, Skipped, Unit, Vectors
from ..hashing import key_of
from ..scoring.search import unit as unit_rows
from ..scoring.signature import signature
from .boxes import Boxes, box_of, box_text
from .embeddings import REF_COLUMNS, schema
from .encoding import Encoding, load_embedder

STORED = "stored"
"""Stands for the encoder of embeddings that the user brought."""


@dataclass(frozen=True)
class Summary:
    """What an embeddings file says of itself in its footer."""

    encoder: str
    span: tuple[str, str]
    rows: int
    width: int
    content: str
    skipped: list[Skipped]
    passes: int = 0
    """Images that went through the encoder just now."""


@dataclass(frozen=True)
class Job:
    unit: Unit
    location: str
    donors: list[str]
    """Older files by the same encoder that may hold some of the unit's images."""
    twin: str | None = None
    """A file of the same name in another run."""


def read_summary(location: str) -> Summary | None:
    """None if there is no such file, or it is damaged: either way it is made again."""
    try:
        with storage.open_read(location, read_ahead=1 << 16) as file:
            record = json.loads(pq.read_metadata(file).metadata[b"curate"])
    except (FileNotFoundError, pa.ArrowInvalid, KeyError, TypeError):
        return None
    return Summary(**record | {"span": tuple(record["span"]), "skipped": [Skipped(*s) for s in record["skipped"]]})


def embed_unit(encoding: Encoding | None, boxes: Boxes | None, job: Job) -> Summary:
    """Write the unit's file unless it is there and complete. `encoding` is None if all units are stored."""
    donors = job.donors
    for location in filter(None, (job.location, job.twin)):
        if summary := read_summary(location):
            if not any(skipped.retry for skipped in summary.skipped):
                if location != job.location:
                    storage.write_bytes(job.location, storage.read_bytes(location))
                return summary
            donors = [*donors, location]
    skipped: list[Skipped] = []
    if job.unit.stored or encoding is None:
        encoder, table, passes = STORED, _stored_table(job.unit, skipped), 0
        shaped_by: object = hashlib.sha256(table["embedding"].combine_chunks().flatten().to_numpy()).hexdigest()
    else:
        encoder, (table, passes) = encoding.key, _image_table(encoding, boxes, job.unit, donors, skipped)
        shaped_by = [box_of(metadata) for metadata in table["metadata"].to_pylist()]
    content = key_of(encoder, table["id"].to_pylist(), shaped_by)
    summary = Summary(encoder, job.unit.span, len(table), table["embedding"].type.list_size, content, skipped)
    footer = json.dumps(vars(summary) | {"skipped": [astuple(item) for item in skipped]})
    storage.write_table(
        job.location,
        table.replace_schema_metadata({"curate": footer}),
        use_dictionary=["source"],
        write_statistics=False,
        compression={name: "none" if name == "embedding" else "zstd" for name in table.column_names},
    )
    return replace(summary, passes=passes)


def _table(refs: list[Ref], embeddings: np.ndarray, columns: dict[str, list[Any]]) -> pa.Table:
    layout = schema(embeddings.shape[1])
    values = columns | {name: [getattr(ref, name) for ref in refs] for name in REF_COLUMNS}
    flat = pa.array(embeddings.ravel()).cast(pa.float16())
    values["embedding"] = pa.FixedSizeListArray.from_arrays(flat, embeddings.shape[1])
    return pa.table([values.get(field.name, pa.nulls(len(refs), field.type)) for field in layout], schema=layout)


def _readable(unit: Unit, skipped: list[Skipped]) -> Iterator[Any]:
    for item in unit.read():
        if isinstance(item, Skipped):
            skipped.append(item)
        else:
            yield item


def _stored_table(unit: Unit, skipped: list[Skipped]) -> pa.Table:
    blocks: list[Vectors] = [block for block in _readable(unit, skipped) if block.refs]
    if not blocks:
        return schema(1).empty_table()
    return pa.concat_tables(
        _table(
            block.refs,
            unit_rows(block.embeddings),
            {"metadata": [json.dumps(row) for row in block.metadata]} if block.metadata else {},
        )
        for block in blocks
    )


def _image_table(
    encoding: Encoding, boxes: Boxes | None, unit: Unit, donors: list[str], skipped: list[Skipped]
) -> tuple[pa.Table, int]:
    from ..models.inference import batches, on_every_core

    known: dict[tuple[str, Box | None], np.ndarray] = {}
    for donor in donors:
        old = storage.read_table(donor, ["id", "metadata", "embedding"])
        vectors = old["embedding"].to_numpy()
        known |= {
            (image, box_of(metadata)): vector
            for image, metadata, vector in zip(old["id"].to_pylist(), old["metadata"].to_pylist(), vectors, strict=True)
        }
    size = load_embedder(encoding).batch_size
    work = partial(_embed_batch, encoding, boxes, known)
    rows, broken = [], []
    for good, bad in on_every_core(work, batches(_readable(unit, skipped), size)):
        rows += good
        broken += bad
    skipped += broken
    if not rows:
        return schema(1).empty_table(), 0
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    embeddings = np.stack(columns.pop("embedding")).astype(np.float32)
    return _table(columns.pop("ref"), embeddings, columns), sum(columns["new"])


def _embed_batch(
    encoding: Encoding, boxes: Boxes | None, known: dict[tuple[str, Box | None], np.ndarray], samples: list[Sample]
) -> tuple[list[dict[str, Any]], list[Skipped]]:
    from ..models.inference import pixels

    rows, views, broken = [], [], []
    for sample in samples:
        try:
            region = boxes.table().lookup(sample.ref) if boxes else None
            decoded = encoding.decode(sample.image)  # the signature must not depend on the box
            large, box = region.decode(sample.image, encoding.settings.image_size) if region else (decoded, None)
            embedding = known.get((sample.ref.id, box))
            if embedding is None:
                views.append(encoding.clean_view(large.image, box))
        except BadImage as error:
            broken.append(Skipped(sample.ref.source, sample.ref.member, str(error)))
            continue
        rows.append(
            {
                "ref": sample.ref,
                "embedding": embedding,
                "new": embedding is None,
                "signature": signature(decoded.image),
                "digest": hashlib.blake2b(sample.image, digest_size=8).hexdigest(),
                "width": decoded.width,
                "height": decoded.height,
                "size": len(sample.image),
                "metadata": json.dumps(sample_metadata(sample, decoded) | box_text(box)),
            }
        )
    if views:
        fresh = unit_rows(load_embedder(encoding)(pixels(views)))
        for row, vector in zip((row for row in rows if row["new"]), fresh, strict=True):
            row["embedding"] = vector
    return rows, broken
