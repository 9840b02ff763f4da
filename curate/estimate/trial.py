"""A small real run on a sample, in a temporary folder, and the clock that times it."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ..data.files import UNIT_IMAGES
from ..pipeline import bring_up_to_date
from ..runfolder.record import Inputs, Run
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import EXACT, nearest, quantise, unit
from ..selection.strategies import STRATEGIES
from ..selection.word_search import EXAMPLES
from ..settings import Settings
from ..settings.load import changed
from ..stages.base import Command, Stage
from ..stages.common.encoder import Encoding, encoding_of, load_embedder, loaded_on
from ..stages.embed.stage import Embed
from ..workers import Workers
from .sampling import VECTORS, Drawn

EMBED_SECONDS = 20
ENOUGH_IMAGES = 700
"""With fewer, nearly everything looks related. A slow encoder gets up to twice the time to reach this many."""
SEED_SHARE = 0.6
"""Of the trial's images. The seed set comes first: a rare concept that it misses looks off target."""
LEAST_IMAGES = 32


def timed(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def bytes_in(location: str) -> int:
    """Of a local file, or of all files in a folder."""
    return sum(file.stat().st_size for file in (Path(location), *Path(location).rglob("*")) if file.is_file())


def search_seconds(queries: int, base: int, width: int, *, exact: bool = False) -> float:
    """What finding the nearest of `base` rows takes for so many queries, from one work unit's worth of them."""
    rng = np.random.default_rng(0)
    tried = min(base, UNIT_IMAGES) if exact else base
    rows, some = (quantise(unit(rng.standard_normal((count, width), np.float32))) for count in (tried, UNIT_IMAGES))
    search = partial(nearest, some[:queries], rows, 1, EXACT if exact else build_ivf(rows, queries))
    return timed(search) * queries / min(queries, UNIT_IMAGES) * base / tried


class Trial:
    """The small run. It leaves out ECLE and training, which are timed apart, and always fills its budget."""

    def __init__(self, folder: Path, settings: Settings, *, has_images: bool) -> None:
        self.folder = folder
        self.workers = Workers()
        changes: dict[str, object] = {"score.ecle": False, "select.stop_early": False, "embed.screen": False}
        changes |= {"select.where": None, "select.max_per": {}, "select.want": [], "select.avoid_text": []}
        strategy = STRATEGIES[settings.select.strategy]
        if strategy.ecle == "pool" or strategy.uses_contrast:
            changes["select.strategy"] = "fill"  # a stand-in that can pick without augmented views
        if has_images and not settings.encoder.pretrained:
            changes |= self._untrained(settings)
        self.run = Run(str(folder / "run"), Inputs(), changed(settings, changes))
        self.encoding = encoding_of(self.run, self.workers) if has_images else None
        if self.encoding:
            loaded_on(self.run, self.workers, self.encoding, "estimate")

    def embed(self, drawn: Mapping[str, Drawn]) -> dict[str, float]:
        """Embed what there is time for. Returns the seconds for one image, by role: "pool" and "seed"."""
        room = int(EMBED_SECONDS * _encoder_rate(self.encoding)) if self.encoding else 2 * VECTORS
        room = max(room, min(2 * room, ENOUGH_IMAGES))
        if "seed" not in drawn:  # a few pool images stand in, as the examples that words find will
            drawn = {**drawn, "seed": Drawn(items=drawn["pool"].items[-EXAMPLES:])}
        seed = min(len(drawn["seed"].items), max(LEAST_IMAGES, int(SEED_SHARE * room)))
        seconds = {}
        for role, field, most in (("pool", "pools", max(LEAST_IMAGES, room - seed)), ("seed", "seed_set", seed)):
            location = drawn[role].write(self.folder / role, most)
            self.run.inputs = self.run.inputs.model_copy(update={field: [location]})
            stage = Embed(self.run, self.workers, Command(rescan=True))
            stage.key()  # lists the inputs now, to keep that out of the time for an image
            seconds[role] = timed(partial(bring_up_to_date, stage)) / min(most, len(drawn[role].items))
        return seconds

    def seconds_of(self, stage: type[Stage]) -> float:
        return timed(lambda: bring_up_to_date(stage(self.run, self.workers, Command())))

    def count(self, role: str) -> int:
        return getattr(self.run.embedded, role)

    def _untrained(self, settings: Settings) -> dict[str, object]:
        """Random weights, saved, stand in for those that the real run would first train: they are as fast."""
        from ..models.encoder import build_encoder, save_encoder

        save_encoder(build_encoder(settings.encoder), str(self.folder / "encoder"))
        return {"encoder.pretrained": True, "encoder.weights": str(self.folder / "encoder" / "model.safetensors")}


def _encoder_rate(encoding: Encoding) -> float:
    """Images a second, roughly. It also warms the encoder up."""
    import torch

    from ..models.inference import on_every_core

    embedder = load_embedder(encoding)
    side = encoding.settings.image_size
    cores = torch.get_num_threads()
    batches = [torch.zeros(embedder.batch_size, 3, side, side, dtype=torch.uint8)] * cores
    seconds = min(timed(lambda: list(on_every_core(embedder, batches))) for _ in range(2))
    return cores * embedder.batch_size / seconds
