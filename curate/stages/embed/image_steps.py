"""The steps that embed an image: decoding it into a row, and the encoder's pass."""

import hashlib
import json
from dataclasses import dataclass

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
from .objects import Cut
from .steps import Known, Row, Steps

Blocks = dict[str, np.ndarray]
"""Features (N, any width) by name."""


def image_steps(encoding: Encoding, boxes: Boxes | None) -> Steps:
    return Steps(encoding.key, DecodeImage(encoding, boxes), (EncodeImages(encoding),))


@dataclass(frozen=True)
class DecodeImage:
    encoding: Encoding
    boxes: Boxes | None

    def __call__(self, sample: Sample, known: Known) -> list[Row | Skipped]:
        encoding = self.encoding
        try:
            decoded = encoding.decode(sample.image)  # the signature must not depend on the box
            cut = Cut.of(sample, decoded, None if sample.in_between else self.boxes, encoding.settings.image_size)
            embedding, features = known.get((sample.ref.id, cut.box), (None, None))
            view = (
                encoding.clean_view(cut.decoded.image, cut.box) if embedding is None and not sample.in_between else None
            )
        except BadImage as error:
            return [Skipped(sample.ref.source, sample.ref.member, str(error))]
        cells = {
            "signature": signature(decoded.image),
            "digest": hashlib.blake2b(sample.image, digest_size=8).hexdigest(),
            "width": decoded.width,
            "height": decoded.height,
            "size": len(sample.image),
            "metadata": json.dumps(sample_metadata(sample, decoded) | box_text(cut.box)),
            "features": features,
        }
        row = Row(sample.ref, cells | cut.cells, view, embedding, borrows=sample.in_between)
        return [row, *cut.further_rows(sample.ref, encoding, known)]


@dataclass(frozen=True)
class EncodeImages:
    """The pass that gives each picture its embedding and its `features` cell."""

    encoding: Encoding

    def batch_size(self) -> int:
        return load_embedder(self.encoding).batch_size

    def inputs(self, rows: list[Row]) -> np.ndarray:
        return np.stack([np.asarray(row.view) for row in rows])

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, Blocks]:
        import torch

        images = torch.from_numpy(inputs).permute(0, 3, 1, 2)
        embeddings, patches = load_embedder(self.encoding).with_patches(images)
        others = {other.settings.model: load_embedder(other)(images) for other in self.encoding.others}
        return embeddings, others | {PATCHES: patches}

    def store(self, rows: list[Row], outputs: tuple[np.ndarray, Blocks]) -> None:
        embeddings, blocks = outputs
        names = self.encoding.features
        if EDGES in names:
            thumbnails = [row.view.convert("L").resize((SIDE, SIDE), Image.Resampling.HAMMING) for row in rows]
            blocks[EDGES] = edge_histograms(np.stack([np.asarray(thumbnail) for thumbnail in thumbnails]))
        features = packed([(name, blocks[name]) for name in names]) if names else [None] * len(rows)
        for row, embedding, cell in zip(rows, unit_rows(embeddings), features, strict=True):
            row.view = None
            row.embedding = embedding
            row.cells["features"] = cell
            row.new = True
