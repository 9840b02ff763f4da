"""Which encoder a run embeds with, described so that any worker can load it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from PIL import Image

from ...data.decode import Box, Decoded, decode, square
from ...errors import InputError
from ...hashing import key_of
from ...models.weights import weights_hash
from ...runfolder.record import Run
from ...scoring.filters.signature import DECODE_SIDE
from ...settings import EncoderSettings
from ...settings.keys import hashed
from ...workers import Workers
from .seed_model import load_seed_model, train_seed_model

if TYPE_CHECKING:
    from ...models.inference import Embedder


@dataclass(frozen=True)
class Encoding:
    """An encoder with its image size, device and precision. It holds no weights, so it is cheap to send."""

    key: str
    """A hash of all that shapes an embedding."""
    settings: EncoderSettings
    device: str
    precision: str
    trained: str | None = None
    """The seed-trained model that stands in for pretrained weights."""

    def decode(self, data: bytes) -> Decoded:
        """An image with enough pixels left for its clean view and its signature."""
        return decode(data, max(round(self.settings.image_size / self.settings.crop), DECODE_SIDE))

    def clean_view(self, image: Image.Image, box: Box | None = None) -> Image.Image:
        """The image without augmentation, as it is embedded: its box, or else its central square."""
        if box is None and self.settings.crop < 1:
            x, y = ((1 - self.settings.crop * min(image.size) / length) / 2 for length in image.size)
            box = (x, y, 1 - x, 1 - y)
        return square(image, self.settings.image_size, box)


@lru_cache(maxsize=1)
def load_embedder(encoding: Encoding) -> "Embedder":
    from ...models.device import resolve_device
    from ...models.encoder import build_encoder
    from ...models.inference import Embedder

    encoder = load_seed_model(encoding.trained).encoder if encoding.trained else build_encoder(encoding.settings)
    return Embedder(encoder, resolve_device(encoding.device), encoding.precision)


def _fastest_precision(device: str) -> str:
    from ...models.device import resolve_device, resolve_precision

    return resolve_precision("auto", resolve_device(device))


def embedded_with(run: Run, workers: Workers) -> Encoding:
    """The encoder that made the run's embeddings. It is refused if its weights have changed since."""
    encoding = encoding_of(run, workers)
    if encoding.key != run.embedded.encoder:
        raise InputError(
            f"The encoder's weights are not those that {run.root} was embedded with. Put those back, or give the "
            "command that started the run again to embed with these."
        )
    return encoding


def encoding_of(run: Run, workers: Workers) -> Encoding:
    """The run's encoder. One without pretrained weights is first trained on the seed set."""
    settings = run.settings.encoder
    device = run.settings.run.device
    precision = run.settings.embed.precision
    if precision == "auto":
        if "embed.precision" not in run.resolved:  # a worker decides, since its hardware may differ from ours
            (run.resolved["embed.precision"],) = workers.map(_fastest_precision, [device])
        resolved = run.resolved["embed.precision"]
    else:
        resolved = precision
    trained = None
    if not settings.pretrained:
        run.save()
        trained = train_seed_model(run)
    weights = trained.rsplit("/", 1)[-1] if trained else weights_hash(settings)
    # Local weights count by their content and not their path, so that they can move.
    described = hashed(settings, without={"weights"}) | {"model": settings.model.partition("local-dir:")[0]}
    return Encoding(key_of(described, weights, resolved), settings, device, resolved, trained)
