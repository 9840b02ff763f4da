"""The steps that embed a text."""

import json
from dataclasses import dataclass

import numpy as np

from ...data.annotations.metadata import field_metadata
from ...data.files import digest
from ...data.samples import Sample, Skipped
from ...runfolder.texts import cut_to
from ...scoring.neighbours.search import unit
from ..common.encoder import Encoding, load_sentence_encoder
from .steps import Known, Row, Steps

READ_CHARACTERS = 100_000
"""More than any sentence encoder reads. The rest would only be tokenized and dropped."""


def text_steps(encoding: Encoding) -> Steps:
    return Steps(encoding.key, _prepare, (EncodeTexts(encoding),))


def _prepare(sample: Sample, known: Known) -> list[Row | Skipped]:
    text = sample.image.decode()
    embedding, _ = known.get((sample.ref.id, None), (None, None))
    metadata = {"file": sample.ref.source.rpartition("/")[2], "words": str(len(text.split()))}
    metadata |= field_metadata(sample.fields)
    metadata["text"] = cut_to(text)
    cells = {"digest": digest(sample.image), "size": len(sample.image), "metadata": json.dumps(metadata)}
    return [Row(sample.ref, cells, text[:READ_CHARACTERS] if embedding is None else None, embedding)]


@dataclass(frozen=True)
class EncodeTexts:
    encoding: Encoding

    def batch_size(self) -> int:
        return load_sentence_encoder(self.encoding).batch_size

    def inputs(self, rows: list[Row]) -> list[str]:
        return [row.view for row in rows]

    def forward(self, inputs: list[str]) -> np.ndarray:
        return load_sentence_encoder(self.encoding)(inputs)

    def store(self, rows: list[Row], outputs: np.ndarray) -> None:
        for row, embedding in zip(rows, unit(outputs), strict=True):
            row.view = None
            row.embedding = embedding
            row.new = True
