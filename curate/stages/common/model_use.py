"""What `run.json` records, under `resolved`, whenever a model runs: the weights as loaded, and the devices."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from ...errors import InputError
from ...models.weights import weights_file
from ...progress import log
from ...runfolder.record import Run

if TYPE_CHECKING:
    import torch

_WEIGHTS = "weights."
_DEVICES = "device."


def recorded_weights(run: Run, key: str) -> str | None:
    """The hash of the weights that the encoder with this key had when the run first loaded it."""
    return run.resolved.get(_WEIGHTS + key)


def record_weights(run: Run, key: str, found: str, earlier: Sequence[Run] = (), *, was_misread: bool = False) -> None:
    """Refuse weights other than those that this run and the `earlier` ones have used under `key`, and record them.

    `was_misread` is for a checkpoint that releases which recorded no hash did not load.
    """
    for each in (run, *earlier):
        before = recorded_weights(each, key)
        if before not in (None, found):
            raise InputError(
                f"The encoder's weights are not those that {each.root} was embedded with: their hash is {found}, and "
                f"was {before}. Put those back, or start anew in another --out, without --reuse or --after."
            )
        embed = each.stages.get("embed")
        has_hashes = any(name.startswith(_WEIGHTS) for name in each.resolved)
        if was_misread and not has_hashes and embed and embed.counts.get("encoder", key) == key:
            raise InputError(
                f"{each.root} was embedded by an older curate, which did not load the weights in encoder.weights. "
                "Start anew in another --out, without --reuse or --after."
            )
    run.resolved[_WEIGHTS + key] = found


def recorded_devices(run: Run, work: str) -> list[str]:
    text = run.resolved.get(_DEVICES + work)
    return text.split("; ") if text else []


def record_devices(run: Run, work: str, devices: Iterable[str]) -> None:
    """Add to the devices that have done `work`. Resumed work may have had several."""
    if names := sorted({*recorded_devices(run, work), *devices}):
        run.resolved[_DEVICES + work] = "; ".join(names)


def announce_devices(run: Run, work: str, devices: Sequence[tuple[str, str | None]]) -> None:
    """Say and record where `work` runs, given each process's device and why it leaves a GPU unused, if it does."""
    counts = Counter(name for name, _ in devices)
    named = [name if len(devices) == 1 else f"{name} on {count} of the workers" for name, count in counts.items()]
    _say_once(run.root, f"Device for {work}: {', '.join(named)}.")
    record_devices(run, work, counts)
    for _, problem in devices:
        if problem:
            _warn_once(problem)
            run.resolved["unused_gpu"] = problem


def own_device(run: Run, work: str) -> "torch.device":
    """This process's device, said and recorded."""
    from ...models.device import describe_device, resolve_device

    announce_devices(run, work, [describe_device(run.settings.run.device)])
    return resolve_device(run.settings.run.device)


def training_device(run: Run, work: str) -> "torch.device":
    """`own_device`, once this process has shown that it loads the weights that the run was embedded with."""
    from ...models.encoder import build_encoder

    settings = run.settings.encoder
    if settings.pretrained and settings.samples != "text" and run.is_done("embed"):  # text trains another model
        key = run.embedded.encoder
        # A local file may have changed since it was hashed into the key, so it cannot start the record.
        if recorded_weights(run, key) or not weights_file(settings):
            record_weights(run, key, build_encoder(settings).weights_hash())
    return own_device(run, work)


@cache
def _say_once(root: str, text: str) -> None:
    """Once for each run folder, though its work may load several models."""
    log.info(text)


@cache
def _warn_once(text: str) -> None:
    log.warning(text)
