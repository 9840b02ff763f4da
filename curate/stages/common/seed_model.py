"""The seed-trained model: a training method run on the seed set alone, as the settings under `scorer` say.

It gives ECLE, and it is the encoder of a run without pretrained weights. Other runs can copy it.
"""

import hashlib
from dataclasses import asdict
from itertools import compress
from typing import TYPE_CHECKING

from ... import storage
from ...data.samples import Ref, Sample, Skipped
from ...data.sources import fetch, find_units
from ...errors import CurateError, InputError
from ...hashing import key_of
from ...models.weights import weights_hash
from ...runfolder import paths
from ...runfolder.boxes import Boxes
from ...runfolder.frames import sampling_of
from ...runfolder.record import Run
from ...settings import EncoderSettings, Scorer
from ...settings.keys import hashed
from ...training.catalogue import check_method, load_method
from .exclusions import has_new_exclusions
from .held_out import SEED_MODEL, held_out_among, record_left_out
from .images import not_among, readable, training_set
from .model_use import training_device
from .signed import signed

if TYPE_CHECKING:
    from ...training.method import Method


def train_seed_model(run: Run) -> str:
    """The folder of the run's seed-trained model, which is trained or copied if need be.

    The folder's name is a hash of the weights.
    """
    settings = run.settings
    seed: list[Ref] = []
    held_out: set[str] = set()
    if settings.scorer.reuse:
        key = key_of(settings.scorer.reuse, hashed(settings.encoder))
    else:
        seed = _seed_refs(run)
        held_out = _held_out(run, seed)
        seed = list(compress(seed, not_among(seed, held_out)))
        key = _key(run, seed)
    done = run.path(paths.SEED_MODELS, f"{key}.json")
    if not storage.exists(done):
        checkpoint = run.path(paths.SEED_MODELS, f"{key}.pt")
        name = _copy_from(run, settings.scorer.reuse) if settings.scorer.reuse else _train(run, seed, checkpoint)
        storage.write_json(done, name)
        storage.remove(checkpoint)
    name = storage.read_json(done)
    storage.write_json(run.path(paths.CURRENT_SEED_MODEL), name)
    record_left_out(run, SEED_MODEL, held_out)
    return run.path(paths.SEED_MODELS, name)


def load_seed_model(location: str) -> "Method":
    """The model in a folder that `train_seed_model` returned, on the CPU and in eval mode. It downloads nothing."""
    import safetensors.torch

    from ...models.encoder import load_encoder
    from ...training.method import Setup

    record = storage.read_json(storage.join(location, paths.SEED_MODEL_RECORD_NAME))
    kind, options = load_method(Scorer(**record["scorer"]))
    method = kind(load_encoder(location, EncoderSettings(**record["encoder"])), Setup(**record["setup"]), options)
    method.load_state_dict(
        safetensors.torch.load(storage.read_bytes(storage.join(location, paths.SEED_MODEL_WEIGHTS_NAME)))
    )
    return method.eval()


def _key(run: Run, seed: list[Ref]) -> str:
    settings = run.settings
    given = hashed(settings.scorer, without={"loaders"})
    found = Boxes.of(run)
    boxes = found and found.key
    start = hashed(settings.encoder), weights_hash(settings.encoder)
    return key_of([ref.id for ref in seed], boxes, given, start, settings.run.random_seed)


def _held_out(run: Run, seed: list[Ref]) -> set[str]:
    """The ids of the seed images that the model is kept from.

    A model that embedded the run stays until more is excluded, since another would change the picks. So a test set that
    `evaluate` or `compare` first names does not count: they leave out the test images that the model has seen.
    """
    whole = run.path(paths.SEED_MODELS, f"{_key(run, seed)}.json")
    if not run.settings.encoder.pretrained and run.is_done("embed") and storage.exists(whole):
        in_use = storage.read_json(whole) == storage.read_json(run.path(paths.CURRENT_SEED_MODEL))
        if in_use and not has_new_exclusions(run):
            return set()
    return held_out_among(run, run.inputs.exclude, [ref.id for ref in seed], lambda: signed(fetch(seed, fields=False)))


def _seed_refs(run: Run) -> list[Ref]:
    """The seed images, sorted by id.

    They are read from the inputs, since an encoder without pretrained weights is trained before anything is embedded.
    """
    refs = {}
    sets = {"seed": run.inputs.seed_set, "pool": run.inputs.pools}  # a pool may lie inside the seed set's folder
    units = find_units(sets, ignore=[run.root], cache=run.path(paths.TAR_INDEXES), sampling=sampling_of(run))
    for unit in units["seed"]:
        for item in unit.read():
            if isinstance(item, Sample):
                refs[item.ref.id] = item.ref
            elif not isinstance(item, Skipped):
                raise InputError("A scoring model needs images, and the seed set was given as stored embeddings.")
            elif item.retry:
                raise CurateError(f"The seed image {item.source} {item.member} is out of reach: {item.reason}")
    return [refs[image] for image in sorted(refs)]


def _train(run: Run, seed: list[Ref], checkpoint: str) -> str:
    """Train and save the model. Returns its folder's name."""
    import safetensors.torch

    from ...models.encoder import save_encoder
    from ...training.regimes import train

    settings = run.settings
    check_method(settings.scorer, settings.encoder, has_labels=False)
    device = training_device(run, "scorer")
    rng_seed = settings.run.random_seed
    with training_set(settings.encoder.image_size, readable(run, seed)) as data:
        trained = train(settings.scorer, settings.encoder, data, device, rng_seed=rng_seed, checkpoint=checkpoint)
    state = {name: value.cpu().contiguous().clone() for name, value in trained.method.state_dict().items()}
    weights = safetensors.torch.save(state)
    name = hashlib.blake2b(weights, digest_size=8).hexdigest()
    save_encoder(trained.method.encoder, run.path(paths.SEED_MODELS, name), settings.encoder.crop)
    storage.write_bytes(run.path(paths.SEED_MODELS, name, paths.SEED_MODEL_WEIGHTS_NAME), weights)
    record = {"scorer": settings.scorer.model_dump(), "encoder": settings.encoder.model_dump()}
    storage.write_json(
        run.path(paths.SEED_MODELS, name, paths.SEED_MODEL_RECORD_NAME),
        record | {"setup": asdict(trained.method.setup)},
    )
    return name


def _copy_from(run: Run, other_root: str) -> str:
    """Copy another run's seed-trained model, so that this run no longer needs that one. Returns its folder's name."""
    from ...models.encoder import SAVED_FILES

    other = Run.read(other_root)
    if not storage.exists(other.path(paths.CURRENT_SEED_MODEL)):
        raise InputError(
            f"{other_root} has no seed-trained scoring model. The paper recipe or scorer.method makes one."
        )
    name = storage.read_json(other.path(paths.CURRENT_SEED_MODEL))
    if not (isinstance(name, str) and name.isalnum()):
        raise InputError(f"{other.path(paths.CURRENT_SEED_MODEL)} was edited. Run `curate select` there again.")
    theirs = storage.read_json(other.path(paths.SEED_MODELS, name, paths.SEED_MODEL_RECORD_NAME))["encoder"]
    for setting in ("model", "pretrained", "image_size", "small_stem"):
        if theirs[setting] != getattr(run.settings.encoder, setting):
            raise InputError(f"The scoring model of {other_root} needs --set encoder.{setting}={theirs[setting]}.")
    for file in (*SAVED_FILES, paths.SEED_MODEL_WEIGHTS_NAME, paths.SEED_MODEL_RECORD_NAME):
        storage.write_bytes(
            run.path(paths.SEED_MODELS, name, file), storage.read_bytes(other.path(paths.SEED_MODELS, name, file))
        )
    return name
