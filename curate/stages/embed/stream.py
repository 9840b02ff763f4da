"""Work units through the decoder and the encoder as one stream. This runs on the workers.

Decoding and embedding are separate tasks on the same cores, and a batch may span units. So no core waits at the end of
a unit, even where a unit of large photographs holds less than one batch for each core.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from ...data.annotations.metadata import sample_metadata
from ...data.decode import BadImage
from ...data.samples import Sample, Skipped
from ...runfolder.boxes import Boxes, box_text
from ...scoring.filters.signature import signature
from ...scoring.neighbours.search import unit as unit_rows
from ..common.encoder import Encoding, load_embedder
from .unit_file import Draft, Row, Summary, UnitJob

DECODE_IMAGES = 8
DECODE_BYTES = 1 << 20
"""A decoding task ends at either of these."""
LONGEST_BATCH = 4096
"""Entries, most of which then need no encoder."""

StreamItem = Row | Skipped | Draft
"""A unit's draft follows its last image."""


def embed_units(encoding: Encoding | None, boxes: Boxes | None, jobs: Iterable[UnitJob]) -> Iterator[Summary]:
    """Write each unit's file unless it is there and complete. `encoding` is None if all units are stored."""
    drafts = map(Draft, jobs)
    if encoding is None:
        yield from map(Draft.finish_stored, drafts)
        return
    from ...models.inference import every_core

    with every_core() as each:
        decoded = chain.from_iterable(each(partial(_decode, encoding, boxes), chain.from_iterable(map(_tasks, drafts))))
        rows: list[Row] = []
        skipped: list[Skipped] = []
        for entry in chain.from_iterable(each(partial(_embed, encoding), _batches(decoded, encoding))):
            if isinstance(entry, Row):
                rows.append(entry)
            elif isinstance(entry, Skipped):
                skipped.append(entry)
            else:
                yield entry.finish_stored() if entry.job.unit.stored else entry.finish(encoding.key, rows, skipped)
                rows = []
                skipped = []


def _tasks(draft: Draft) -> Iterator[tuple[Draft, list[Sample | Skipped | Draft]]]:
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
    try:
        region = boxes.table().lookup(sample.ref) if boxes else None
        decoded = encoding.decode(sample.image)  # the signature must not depend on the box
        large, box = region.decode(sample.image, encoding.settings.image_size) if region else (decoded, None)
        embedding = draft.known.get((sample.ref.id, box))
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
    }
    return Row(sample.ref, cells, view, embedding, new=embedding is None)


def _batches(entries: Iterable[StreamItem], encoding: Encoding) -> Iterator[list[StreamItem]]:
    """Runs of entries that hold one batch of views. One without views ends with its unit."""
    batch: list[StreamItem] = []
    views = 0
    for entry in entries:
        batch.append(entry)
        views += isinstance(entry, Row) and entry.new
        full = views == load_embedder(encoding).batch_size if views else isinstance(entry, Draft)
        if full or len(batch) == LONGEST_BATCH:
            yield batch
            batch = []
            views = 0
    yield batch


def _embed(encoding: Encoding, batch: list[StreamItem]) -> list[StreamItem]:
    from ...models.inference import pixels

    if waiting := [(entry, entry.view) for entry in batch if isinstance(entry, Row) and entry.view]:
        vectors = unit_rows(load_embedder(encoding)(pixels([view for _, view in waiting])))
        for (row, _), vector in zip(waiting, vectors, strict=True):
            row.view = None
            row.embedding = vector
    return batch
