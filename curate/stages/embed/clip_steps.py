"""The steps that embed a clip: a few evenly spread frames through the encoder, and the mean of their unit rows."""

import json
from dataclasses import dataclass

import numpy as np

from ...data.annotations.metadata import field_metadata
from ...data.files import Locator
from ...data.samples import Sample, Skipped
from ...data.sources.video.clips import captions_of, spread_frames
from ...data.sources.video.decoder import BadVideo
from ...scoring.neighbours.search import unit
from ..common.encoder import Encoding, load_embedder
from .steps import Known, Row, Steps


def clip_steps(encoding: Encoding) -> Steps:
    return Steps(encoding.key, DecodeClip(encoding), (EncodeClips(encoding),))


@dataclass(frozen=True)
class DecodeClip:
    encoding: Encoding

    def __call__(self, sample: Sample, known: Known) -> list[Row | Skipped]:
        ref = sample.ref
        embedding, _ = known.get((ref.id, None), (None, None))
        count = self.encoding.settings.frames if embedding is None else 1  # one tells its size
        views = []
        try:
            for seconds, frame in spread_frames(sample.image, count):
                views.append(np.asarray(self.encoding.clean_view(frame.image)))
                measured = {"seconds": round(seconds, 3), "width": frame.image.width, "height": frame.image.height}
        except BadVideo as error:
            return [Skipped(ref.source, ref.member, str(error))]
        captions = captions_of(ref)
        metadata = {"folder": ref.member.rpartition("/")[0] or ref.source.rpartition("/")[2]}
        metadata |= field_metadata(sample.fields) | ({"caption": captions[0]} if captions else {})
        metadata |= {name: str(value) for name, value in (measured | {"captions": len(captions)}).items()}
        # It has no signature and no width, so the filter compares its embedding.
        cells = {"digest": Locator.of(ref).digest, "size": len(sample.image), "metadata": json.dumps(metadata)}
        return [Row(ref, cells, np.stack(views) if embedding is None else None, embedding)]


@dataclass(frozen=True)
class EncodeClips:
    encoding: Encoding

    def batch_size(self) -> int:
        return max(1, load_embedder(self.encoding).batch_size // self.encoding.settings.frames)

    def inputs(self, rows: list[Row]) -> np.ndarray:
        return np.stack([row.view for row in rows])

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Unit rows (N, F, D) from pixels (N, F, H, W, 3)."""
        import torch

        rows = load_embedder(self.encoding)(torch.from_numpy(inputs).flatten(0, 1).permute(0, 3, 1, 2))
        return unit(rows).reshape(*inputs.shape[:2], -1)

    def store(self, rows: list[Row], outputs: np.ndarray) -> None:
        for row, embedding in zip(rows, pooled(outputs), strict=True):
            row.view = None
            row.embedding = embedding
            row.new = True


def pooled(frames: np.ndarray) -> np.ndarray:
    """The clips' embeddings (N, D), from their frames' rows (N, F, D)."""
    return unit(frames.mean(axis=1, dtype=np.float32))
