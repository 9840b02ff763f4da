"""Work units through the decoder and the encoder as one stream. This runs on the workers.

Decoding and embedding are separate tasks on the same cores, and a batch may span units. So no core waits at the end of
a unit, even where a unit of large photographs holds less than one batch for each core.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from PIL import Image

from ...data.annotations.metadata import sample_metadata
from ...data.decode import BadImage
from ...data.samples import Sample, Skipped
from ...runfolder.boxes import Boxes, box_text
from ...scoring.edges import SIDE, edge_histograms
from ...scoring.filters.signature import signature
from ...scoring.neighbours.search import unit as unit_rows
from ..common.encoder import Encoding, load_embedder
from ..common.features import EDGES, PATCHES, packed
from .unit_file import Draft, Row, Summary, UnitJob

DECODE_IMAGES = 8
DECODE_BYTES = 1 << 20
"""A decoding task ends at either of these."""
LONGEST_BATCH = 4096
"""The most stream items in a batch. It bounds memory where few of them need the encoder."""

StreamItem = Row | Skipped | Draft
"""An image, an input that could not be read, or a unit's draft, which marks the end of that unit."""


def embed_units(encoding: Encoding | None, boxes: Boxes | None, jobs: Iterable[UnitJob]) -> Iterator[Summary]:
    """Write each unit's file unless it is there and complete. `encoding` is None if all units are stored."""
    drafts = map(Draft, jobs)
    if encoding is None:
        yield from map(Draft.finish_stored, drafts)
        return
    from ...models.inference import every_core

    with every_core() as each:
        tasks = chain.from_iterable(map(_tasks, drafts))
        decoded = chain.from_iterable(each(partial(_decode, encoding, boxes), tasks))
        embedded = chain.from_iterable(each(partial(_embed, encoding), _batches(decoded, encoding)))
        rows: list[Row] = []
        skipped: list[Skipped] = []
        for entry in embedded:
            if isinstance(entry, Row):
                rows.append(entry)
            elif isinstance(entry, Skipped):
                skipped.append(entry)
            else:
                yield entry.finish_stored() if entry.job.unit.stored else entry.finish(encoding.key, rows, skipped)
                rows = []
                skipped = []


def _tasks(draft: Draft) -> Iterator[tuple[Draft, list[Sample | Skipped | Draft]]]:
    """Cut a unit's inputs into decoding tasks. The last one ends with the draft itself."""
    items: list[Sample | Skipped | Draft] = []
    size = 0
    for item in draft.images():
        items.append(item)
        size += len(item.image) if isinstance(item, Sample) else 0
        if len(items) == DECODE_IMAGES or size >= DECODE_BYTES:
            yield draft, items
            items = []
            size = 0
    yield draft, [*items, draft]


def _decode(
    encoding: Encoding, boxes: Boxes | None, task: tuple[Draft, list[Sample | Skipped | Draft]]
) -> list[StreamItem]:
    draft, items = task
    return [_row(encoding, boxes, draft, item) if isinstance(item, Sample) else item for item in items]


def _row(encoding: Encoding, boxes: Boxes | None, draft: Draft, sample: Sample) -> Row | Skipped:
    """Decode an image into its row, with an older file's embedding or else a view for the encoder."""
    try:
        region = boxes.table().lookup(sample.ref) if boxes else None
        decoded = encoding.decode(sample.image)  # the signature must not depend on the box
        large, box = region.decode(sample.image, encoding.settings.image_size) if region else (decoded, None)
        embedding, features = draft.known.get((sample.ref.id, box), (None, None))
        view = encoding.clean_view(large.image, box) if embedding is None else None
    except BadImage as error:
        return Skipped(sample.ref.source, sample.ref.member, str(error))
    cells = {
        "signature": signature(decoded.image),
        "digest": hashlib.blake2b(sample.image, digest_size=8).hexdigest(),
        "width": decoded.width,
        "height": decoded.height,
        "size": len(sample.image),
        "metadata": json.dumps(sample_metadata(sample, decoded) | box_text(box)),
        "features": features,
    }
    return Row(sample.ref, cells, view, embedding, new=embedding is None)


def _batches(entries: Iterable[StreamItem], encoding: Encoding) -> Iterator[list[StreamItem]]:
    """Cut the stream into lists that each hold one encoder batch of views.

    A list without views ends with its unit, so that a unit which needs no encoder is written at once.
    """
    batch: list[StreamItem] = []
    views = 0
    for entry in entries:
        batch.append(entry)
        if isinstance(entry, Row) and entry.new:
            views += 1
        is_full = views > 0 and views == load_embedder(encoding).batch_size
        ends_without_views = views == 0 and isinstance(entry, Draft)
        if is_full or ends_without_views or len(batch) == LONGEST_BATCH:
            yield batch
            batch = []
            views = 0
    yield batch


def _embed(encoding: Encoding, batch: list[StreamItem]) -> list[StreamItem]:
    waiting = [(entry, entry.view) for entry in batch if isinstance(entry, Row) and entry.view]
    if waiting:
        embeddings, features = _encoded(encoding, [view for _, view in waiting])
        for (row, _), embedding, cell in zip(waiting, embeddings, features, strict=True):
            row.view = None
            row.embedding = embedding
            row.cells["features"] = cell
    return batch


def _encoded(encoding: Encoding, views: list[Image.Image]) -> tuple[np.ndarray, Sequence[bytes | None]]:
    """The views' embeddings (N, D), and their `features` cells."""
    from ...models.inference import pixels

    images = pixels(views)
    embeddings, patches = load_embedder(encoding).with_patches(images)
    blocks = {other.settings.model: load_embedder(other)(images) for other in encoding.others} | {PATCHES: patches}
    if EDGES in encoding.features:
        thumbnails = [view.convert("L").resize((SIDE, SIDE), Image.Resampling.HAMMING) for view in views]
        blocks[EDGES] = edge_histograms(np.stack([np.asarray(thumbnail) for thumbnail in thumbnails]))
    features = packed([(name, blocks[name]) for name in encoding.features]) if encoding.features else None
    return unit_rows(embeddings), features or [None] * len(views)
