"""Putting a run's trained heads to use: how well captions fit clips."""

from collections.abc import Iterator, Sequence

import numpy as np

from ... import storage
from ...data.samples import Sample, Skipped
from ...errors import InputError
from ...runfolder import paths
from ...runfolder.record import Run
from ...workers import Workers
from ..common.encoder import embedded_with
from ..common.medium import medium_of
from .clip_frames import frame_rows


def similarities(run: Run, captions: Sequence[str], locations: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Cosines (captions, clips) under `model/`, and the path of each clip. It writes nothing."""
    if run.settings.encoder.samples != "clips":
        raise InputError(f"Matching is for clips, and this run's samples are {run.settings.encoder.samples}.")
    if not (captions and locations):
        raise InputError("Give at least one caption and one location of clips.")
    run.result("retrain")
    import torch

    from ...models.inference import batches
    from ...training.methods.support_set.losses import cosines
    from ...training.methods.support_set.measures import BATCH
    from ...training.methods.support_set.network import VideoText, tokens_of

    units = medium_of(run.settings.encoder).units(run, {"clips": locations}, [], None)["clips"]
    encoding = embedded_with(run, Workers())
    network = VideoText.load(run.path(paths.MODEL))
    names: list[str] = []

    def clips() -> Iterator[Sample]:
        for item in (item for unit in units for item in unit.read()):
            if isinstance(item, Sample):
                names.append(storage.join(item.ref.source, item.ref.member))
                yield item
            elif isinstance(item, Skipped) and not item.ignored:
                raise InputError(f"{item.place} cannot be read: {item.reason}.")

    frames = torch.from_numpy(frame_rows(encoding, clips()))
    with torch.no_grad():
        texts = torch.cat([network.texts(tokens_of(network.tokenizer, some)) for some in batches(captions, BATCH)])
        places = torch.cat([network.sequences(some)[:, 0] for some in frames.split(BATCH)])
    return cosines(texts, places).numpy(), names
