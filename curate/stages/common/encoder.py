"""Which encoder a run embeds with, described so that any worker can load it."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from ...data.decode import Box, Decoded, decode, square
from ...errors import InputError
from ...hashing import key_of
from ...models.text.names import model_key
from ...models.weights import folder_stamp, weights_hash
from ...runfolder.record import Run
from ...scoring.filters.signature import DECODE_SIDE
from ...settings import EncoderSettings
from ...settings.keys import hashed
from ...workers import Workers
from .features import feature_names, is_encoder
from .model_use import announce_devices, record_weights, recorded_weights
from .seed_model import load_seed_model, train_seed_model

if TYPE_CHECKING:
    from ...models.inference import Embedder
    from ...models.text.sentence_encoder import SentenceEncoder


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
    file_hash: str | None = None
    """What the local file of weights hashed to where the command runs."""
    stamp: tuple = ()
    """It changes with the files of a saved model, so that a process which holds the old model loads it again."""
    weights: str | None = field(default=None, compare=False)
    """The hash that the weights must have once they are loaded, if it is known. `loaded_on` finds it."""
    features: tuple[str, ...] = ()
    """The blocks of features that are stored beside each embedding."""
    others: tuple["Encoding", ...] = field(default=(), compare=False)
    """The encoders among those, in their order."""

    def decode(self, data: bytes) -> Decoded:
        """An image with enough pixels left for its clean view and its signature."""
        return decode(data, max(round(self.settings.image_size / self.settings.crop), DECODE_SIDE))

    def clean_view(self, image: Image.Image, box: Box | None = None) -> Image.Image:
        """The image without augmentation, as it is embedded: its box, or else its central square."""
        if box is None and self.settings.crop < 1:
            x, y = ((1 - self.settings.crop * min(image.size) / length) / 2 for length in image.size)
            box = (x, y, 1 - x, 1 - y)
        return square(image, self.settings.image_size, box)


class _Loaded(NamedTuple):
    embedder: Any
    weights: str
    """Their hash before they were cast and rearranged for speed."""
    parameters: int
    was_misread: bool = False


def load_embedder(encoding: Encoding) -> "Embedder":
    return _as_expected(encoding)


def load_sentence_encoder(encoding: Encoding) -> "SentenceEncoder":
    return _as_expected(encoding)


def _as_expected(encoding: Encoding) -> Any:
    """The encoder, loaded once in a process. Weights other than the expected ones are refused."""
    loaded = _load(encoding)
    if encoding.weights not in (None, loaded.weights):
        _load.cache_clear()  # a worker outlives the command, and may be given the right ones
        raise _other_weights(socket.gethostname())
    return loaded.embedder


def parameter_count(encoding: Encoding) -> int:
    return _load(encoding).parameters


def loaded_on(run: Run, workers: Workers, encoding: Encoding, work: str, earlier: Sequence[Run] = ()) -> Encoding:
    """Load an encoder on every worker for some `work`, and say on which devices.

    All must load the same weights, and those that this run and the `earlier` ones have used. A worker that joins later
    is held to them by the encoding that is returned.
    """
    reports = workers.on_each(_report, encoding)
    first = reports[0]
    try:
        if other := next((report for report in reports if report.weights != first.weights), None):
            raise _other_weights(f"{first.host} or {other.host}")
        record_weights(run, encoding.key, first.weights, earlier, was_misread=first.was_misread)
    except InputError:
        workers.on_each(_forget, None)
        raise
    announce_devices(run, work, [report.device for report in reports])
    return replace(encoding, weights=first.weights)


@lru_cache(maxsize=4)
def _load(encoding: Encoding) -> _Loaded:
    from ...models.device import resolve_device
    from ...models.encoder import build_encoder
    from ...models.inference import Embedder

    if encoding.settings.samples == "text":
        from ...models.text.sentence_encoder import SentenceEncoder

        sentences = SentenceEncoder(encoding.settings.model, resolve_device(encoding.device), encoding.precision)
        return _Loaded(sentences, sentences.weights_hash, sum(each.numel() for each in sentences.model.parameters()))
    encoder = load_seed_model(encoding.trained).encoder if encoding.trained else build_encoder(encoding.settings)
    if encoding.file_hash and encoding.file_hash != weights_hash(encoding.settings):
        raise _other_weights(socket.gethostname())
    weights = encoder.weights_hash()
    parameters = sum(each.numel() for each in encoder.parameters())
    embedder = Embedder(encoder, resolve_device(encoding.device), encoding.precision)
    return _Loaded(embedder, weights, parameters, encoder.was_misread)


def _forget(_: None) -> None:
    _load.cache_clear()


class _Report(NamedTuple):
    host: str
    weights: str
    was_misread: bool
    device: tuple[str, str | None]


def _report(encoding: Encoding) -> _Report:
    from ...models.device import describe_device

    loaded = _load(encoding)
    return _Report(socket.gethostname(), loaded.weights, loaded.was_misread, describe_device(encoding.device))


def _other_weights(host: str) -> InputError:
    return InputError(
        f"The encoder's weights on {host} are not those that the rest of the run uses. Give every machine the same "
        "file, or the same version of timm and the same model in its Hugging Face cache."
    )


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
    if settings.samples == "text":  # its tokenizer and pooling shape an embedding too, so all its files count
        key = key_of(settings.samples, model_key(settings.model), resolved)
        return Encoding(key, settings, device, resolved, weights=recorded_weights(run, key))
    weights = trained.rsplit("/", 1)[-1] if trained else weights_hash(settings)
    # Local weights count by their content and not their path, so that they can move.
    described = hashed(settings, without={"weights"}) | {"model": settings.model.partition("local-dir:")[0]}
    key = key_of(described, weights, resolved)
    file_hash = None if trained else weights
    features = feature_names(run)
    key = key_of(key, features) if features else key
    others = tuple(other_encoding(run, name, settings.image_size, resolved) for name in features if is_encoder(name))
    stamp = folder_stamp(settings)
    return Encoding(
        key, settings, device, resolved, trained, file_hash, stamp, recorded_weights(run, key), features, others
    )


def other_encoding(run: Run, model: str, image_size: int, precision: str) -> Encoding:
    """An encoder that `embed.features` names."""
    settings = EncoderSettings(model=model, image_size=image_size)
    key = key_of(hashed(settings), precision)
    return Encoding(key, settings, run.settings.run.device, precision, weights=recorded_weights(run, key))


def all_loaded_on(run: Run, workers: Workers, encoding: Encoding, earlier: Sequence[Run]) -> Encoding:
    """`loaded_on` for embedding, which also needs the encoders among the features."""
    loaded = loaded_on(run, workers, encoding, "embed", earlier)
    others = []
    for other in encoding.others:
        try:
            others.append(loaded_on(run, workers, other, "embed", earlier))
        except InputError as error:
            raise InputError(
                f"embed.features: {str(error).partition(' To work without')[0]} "
                f"To go on without {other.settings.model}, give --set embed.features=patches,edges."
            ) from error
    return replace(loaded, others=tuple(others))
