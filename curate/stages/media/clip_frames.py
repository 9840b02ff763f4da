"""The rows of each frame of the clips that are trained on or measured. The embeddings files hold only their means."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from ...data.files import Locator
from ...data.samples import Ref, Sample, Skipped
from ...data.sources import fetch
from ...data.sources.video.clips import captions_of
from ...errors import InputError
from ...hashing import key_of
from ...progress import progress
from ...runfolder import paths
from ...runfolder.record import Run
from ...storage.arrays import read_arrays
from ...training.methods.support_set.captions import CaptionedClip
from ...workers import Workers
from ..common.array_cache import write_if_missing
from ..common.encoder import Encoding, embedded_with

FILE_CLIPS = 256


def with_frames(run: Run, refs: Sequence[Ref]) -> list[CaptionedClip]:
    """Each clip with its captions and frames. The rows are kept in the run folder, for resuming and measuring."""
    encoding = embedded_with(run, Workers())
    clips: list[CaptionedClip] = []
    with progress("Embedding frames", len(refs), "clips") as advance:
        for start in range(0, len(refs), FILE_CLIPS):
            some = refs[start : start + FILE_CLIPS]
            digests = [Locator.of(ref).digest for ref in some]
            location = run.path(paths.CLIP_FRAMES, f"{key_of(encoding.key, digests)}.safetensors")
            write_if_missing(location, partial(_arrays, encoding, some))
            for ref, digest, frames in zip(some, digests, read_arrays(location)["frames"], strict=True):
                clips.append(CaptionedClip(ref.id, digest, frames, captions_of(ref)))
            advance(len(some))
    return clips


def _arrays(encoding: Encoding, refs: Sequence[Ref]) -> dict[str, np.ndarray]:
    return {"frames": frame_rows(encoding, fetch(refs, fields=False))}


def frame_rows(encoding: Encoding, clips: Iterable[Sample]) -> np.ndarray:
    """(N, F, D) in float16."""
    from ...models.inference import batches, on_every_core
    from ..embed.clip_steps import DecodeClip, EncodeClips

    encode = EncodeClips(encoding)

    def views(samples: list[Sample]) -> Iterator[np.ndarray]:
        for row in (row for sample in samples for row in DecodeClip(encoding)(sample, {})):
            if isinstance(row, Skipped):
                raise InputError(f"The clip {row.place} cannot be read: {row.reason}.")
            yield row.view

    tasks = batches(clips, encode.batch_size())
    rows = on_every_core(lambda samples: encode.forward(np.stack(list(views(samples)))), tasks)
    return np.concatenate(list(rows)).astype(np.float16)
