"""The features that the fit sees besides the main embedding: which ones a run has, and how they are stored."""

from collections.abc import Sequence

import numpy as np

from ...runfolder.embeddings import embeddings_files
from ...runfolder.record import FEATURES, Run
from ...scoring import edges
from ...scoring.neighbours.search import unit

PATCHES = "patches"
"""The main encoder's mean activations at three quarters of its depth. They hold more texture than its output."""
EDGES = "edges"
SECOND_ENCODER = "mobilenetv4_conv_small.e2400_r224_in1k"
"""It was trained otherwise than the default encoder and so confuses other things, and it costs a sixth as much."""
_WIDTHS = {PATCHES: 384, EDGES: edges.WIDTH}
_ENCODER_WIDTH = 320


def feature_names(run: Run) -> tuple[str, ...]:
    """`embed.features`. If unset, they are decided once for the run, or taken from the run that it builds on."""
    if run.settings.embed.features is not None:
        return tuple(dict.fromkeys(name for name in run.settings.embed.features if name not in ("", "none")))
    if FEATURES not in run.resolved:
        source = run.inputs.reuse or next(iter(run.inputs.after), None)
        run.resolved[FEATURES] = ",".join(Run.read(source).embedded.features if source else _usual(run))
    return tuple(filter(None, run.resolved[FEATURES].split(",")))


def _usual(run: Run) -> list[str]:
    encoder = run.settings.encoder
    if not encoder.pretrained or encoder.samples != "images":
        return []
    # Whoever gives local weights may have no way to download another model.
    downloads = not (encoder.weights or encoder.model.startswith("local-dir:"))
    return [PATCHES, EDGES, *([SECOND_ENCODER] if downloads and encoder.model != SECOND_ENCODER else [])]


def is_encoder(name: str) -> bool:
    return name not in _WIDTHS


def packed(blocks: Sequence[tuple[str, np.ndarray]]) -> list[bytes]:
    """The `features` cell of each of N images, from named blocks (N, any width)."""
    rows = np.hstack([unit(folded(block, _WIDTHS.get(name, _ENCODER_WIDTH))) for name, block in blocks])
    return [row.tobytes() for row in rows.astype("<f2")]


def block_widths(run: Run) -> list[int]:
    """Of the blocks in a row of `features_of`, the main embedding's first."""
    return widths_of(embeddings_files(run, "pool")[0].width, run.embedded.features)


def widths_of(embedding_width: int, features: Sequence[str]) -> list[int]:
    return [embedding_width, *(_WIDTHS.get(name, _ENCODER_WIDTH) for name in features)]


def folded(block: np.ndarray, width: int) -> np.ndarray:
    """Rows of exactly `width`. Surplus columns are added in with alternating signs, which nearly keeps distances."""
    pieces = np.pad(block, ((0, 0), (0, -block.shape[1] % width))).reshape(len(block), -1, width)
    return pieces[:, ::2].sum(axis=1) - pieces[:, 1::2].sum(axis=1)
