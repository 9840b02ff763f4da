"""ECLE for a run's images, computed on the workers and kept in the run folder by image id.

ECLE is the empirical contrastive loss expectation: an image's contrastive loss, averaged over augmented views. It is
high for images that the model finds hard.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ... import storage
from ...hashing import key_of, uniform_by_id
from ...models.inference import batches, on_every_core
from ...progress import progress
from ...runfolder import paths
from ...runfolder.embeddings import NAMED_COLUMNS, ids_of, read_all
from ...runfolder.record import Run
from ...selection.pool import Columns, everything
from ...selection.strategies import STRATEGIES
from ...selection.strategies.colt import density
from ...selection.strategies.fill import ECLE_CANDIDATES
from ...selection.strategy import Projection
from ...settings import Settings
from ...storage.arrays import read_arrays, shared_arrays
from ...training.frozen_head import train_head
from ..common.array_cache import write_if_missing
from ..common.encoder import Encoding, embedded_with, loaded_on, other_encoding
from ..common.features import is_encoder
from ..common.images import Crop, crops_of
from ..common.seed_model import train_seed_model
from .ecle_model import Arrays, EcleModel
from .pool import StoredPool

CHUNK = 256
"""Images in one task for a worker."""
SEED_VIEWS = 4
HEAD_IMAGES = 2048
"""The head is trained on at most this many seed images, so that its cost does not grow with the seed set."""
QUICK_WIDTH = 128
"""Of the features that the head is trained on, where the views go through the second encoder."""
BANK = 255
"""Seed images that serve as every pool image's negatives in `fill`."""
SHUFFLED_TOGETHER = 131_072
"""`mak` draws an image's batches from a random subset of the pool of about this size, which one process can hold."""


class EcleCache:
    """Computes ECLE in the form that a strategy asks for, and only for images that have none in the run folder."""

    def __init__(self, pool: StoredPool, *, may_use_second: bool = False) -> None:
        """With `may_use_second`, the views go through the run's second encoder, if it has one."""
        self.quick = may_use_second and is_quick(pool.run.settings, pool.run.embedded.features)
        self.pool = pool
        self.run = pool.run
        self.workers = pool.workers
        self.rng_seed = self.run.settings.run.random_seed

    def against_seed_bank(self, views: int, images: Columns) -> np.ndarray:
        """ECLE (N,) against a fixed bank of seed images. Only images that have none yet go through the encoder."""
        model = self._model_for(views)
        folder = self._folder("bank", model)
        bank = storage.join(folder, paths.ECLE_BANK_NAME)
        write_if_missing(bank, partial(self._bank, model))
        crops = crops_of(self.pool.rows(images, NAMED_COLUMNS))
        names = [name_of([crop]) for crop in crops]
        known: dict[str, float] = {}
        for file in storage.list_names(folder):
            if file.endswith(".json"):
                known |= storage.read_json(storage.join(folder, file))
        missing = [crop for crop, name in zip(crops, names, strict=True) if name not in known]
        for scores in self._map("pool", model, partial(_score_chunk, model, bank), folder, missing, ".json"):
            known |= storage.read_json(scores)
        return np.array([known[name] for name in names], np.float32)

    def within_pool(self, views: int, images: Columns) -> np.ndarray:
        """ECLE (N,) as MAK defines it, for which every unfiltered pool image goes through the encoder."""
        model = self._model_for(views)
        folder = self._folder("pool", model)
        name = f"all-{self.run.result('score')}.safetensors"
        location = storage.join(folder, name)
        if write_if_missing(location, partial(self._score_whole_pool, model, folder)):
            storage.keep_only(folder, {name})  # the encoded views are large, and no longer needed
        stored = read_arrays(location)
        return stored["ecle"][np.searchsorted(stored["id"], images["id"])]

    def contrast(self) -> tuple[np.ndarray, Projection]:
        """COLT's density of each seed image under the seed-trained head, and that head."""
        seed = read_all(self.run, "seed", NAMED_COLUMNS)
        features = self._seed_views(self._without_head, self._shuffled_crops(seed))["h"]
        views = self._with_head.project(features)
        densities = np.empty(len(seed))
        rng = np.random.default_rng(self.rng_seed)
        densities[self._seed_order(seed)] = density(views, self._without_head.temperature, rng)
        return densities, self._with_head.project

    @cached_property
    def _without_head(self) -> EcleModel:
        """The frozen encoder alone, which gives the features that the head is trained on."""
        encoding = embedded_with(self.run, self.workers)
        encoding = loaded_on(self.run, self.workers, ecle_encoding(self.run, encoding, self.quick), "select")
        width = QUICK_WIDTH if self.quick else None
        return EcleModel(encoding, SEED_VIEWS, self.rng_seed, self.run.settings.score.temperature, width=width)

    @cached_property
    def _with_head(self) -> EcleModel:
        """The frozen encoder under a projection head that is trained on the seed set."""
        crops = self._shuffled_crops(read_all(self.run, "seed", NAMED_COLUMNS))[: head_images(self.quick)]
        head = storage.join(self._folder("head", self._without_head), f"{name_of(crops)}.safetensors")
        write_if_missing(head, partial(self._train_head, crops))
        return replace(self._without_head, head=head)

    def _train_head(self, crops: list[Crop]) -> Arrays:
        features = self._seed_views(self._without_head, crops)["h"]
        train = partial(train_head, temperature=self._without_head.temperature, rng_seed=self.rng_seed)
        # As one task it runs on one thread, so the weights do not depend on the number of cores.
        (weights,) = on_every_core(train, [features])
        return weights

    def _score_whole_pool(self, model: EcleModel, folder: str) -> Arrays:
        """The `id` and `ecle` of every unfiltered pool image, whatever the constraints, sorted by id."""
        whole = replace(self.pool, constraints=None).scan(everything)
        crops = crops_of(self.pool.rows(whole, NAMED_COLUMNS))
        files = list(self._map("pool", model, partial(_encode_chunk, model), folder, crops, ".safetensors"))
        # Ids are hashes, so consecutive ones in sorted order are a random subset of the pool.
        subsets = np.array_split(files, math.ceil(len(crops) / SHUFFLED_TOGETHER))
        jobs = [(number, subset.tolist()) for number, subset in enumerate(subsets)]
        scores = np.concatenate(list(self.workers.map(partial(_score_subset, model), jobs)))
        return {"id": whole["id"], "ecle": scores}

    def _model_for(self, views: int) -> EcleModel:
        if uses_head(self.run.settings):
            return replace(self._with_head, views=views)
        return replace(self._without_head, views=views, method=train_seed_model(self.run))

    def _seed_order(self, seed: pa.Table) -> np.ndarray:
        """A random order of the seed rows. The head and the bank take its first images."""
        return np.argsort(uniform_by_id(ids_of(seed), self.rng_seed, "head"), kind="stable")

    def _shuffled_crops(self, seed: pa.Table) -> list[Crop]:
        return crops_of(seed.take(self._seed_order(seed)))

    def _bank(self, model: EcleModel) -> Arrays:
        """The encoded views of the seed images that serve as negatives."""
        crops = self._shuffled_crops(read_all(self.run, "seed", NAMED_COLUMNS))
        if model.head and model.views == SEED_VIEWS:  # the head was trained on these very views
            features = self._seed_views(self._without_head, crops[:CHUNK])["h"]  # a whole chunk, as it is cached
            return {"z": model.project(features[:, :BANK])}
        return self._seed_views(model, crops[:BANK])

    def _seed_views(self, model: EcleModel, crops: list[Crop]) -> Arrays:
        write_chunk = partial(_encode_chunk, model)
        return _joined(self._map("seed", model, write_chunk, self._folder("seed", model), crops, ".safetensors"))

    def _folder(self, kind: str, model: EcleModel) -> str:
        """The cache folder for one kind of file, under a hash of all in the model that shapes it."""
        weights = (model.method or model.head or "").rsplit("/", 1)[-1]
        key = key_of(model.encoding.key, model.views, model.rng_seed, model.temperature, weights)
        return self.run.path(paths.ECLE_CACHE, f"{kind}-{key}")

    def _map(
        self,
        role: str,
        model: EcleModel,
        write_chunk: Callable[[tuple[str, list[Crop]]], int],
        folder: str,
        crops: list[Crop],
        ending: str,
    ) -> Iterator[str]:
        """Has `write_chunk` write a file for each chunk of images, and yields their locations."""
        jobs = [(storage.join(folder, name_of(chunk) + ending), chunk) for chunk in batches(crops, CHUNK)]
        with progress(f"Measuring how hard the {role} images are", len(crops)) as advance:
            for (location, chunk), encoded in zip(jobs, self.workers.map(write_chunk, jobs), strict=True):
                if model.encoding.key == self.run.embedded.encoder:  # only the main encoder's passes are counted
                    self.run.encoder_passes[role] += encoded * model.views
                advance(len(chunk))
                yield location


def is_quick(settings: Settings, features: Sequence[str]) -> bool:
    """Whether a run with these features can take ECLE against the bank from its second encoder."""
    return uses_head(settings) and any(map(is_encoder, features))


def ecle_encoding(run: Run, encoding: Encoding, quick: bool) -> Encoding:
    """The main encoder, or else the second at half the image size, where a view costs a twentieth as much."""
    if not quick:
        return encoding
    size = max(encoding.settings.image_size // 2, 32)
    return other_encoding(run, encoding.others[0].settings.model, size, encoding.precision)


def head_images(quick: bool) -> int:
    return CHUNK if quick else HEAD_IMAGES


def uses_head(settings: Settings) -> bool:
    """Whether ECLE comes from a head on the frozen encoder, rather than from a whole model trained on the seed set."""
    return settings.encoder.pretrained and not (settings.scorer.method or settings.scorer.reuse)


def views_needed(settings: Settings, quick: bool, seed: int, pool: int, picks: int) -> tuple[int, int]:
    """The views that `EcleCache` encodes for a selection of these sizes, and the seed images its head is trained on."""
    strategy = STRATEGIES[settings.select.strategy]
    if strategy.uses_contrast:
        return SEED_VIEWS * seed, min(seed, HEAD_IMAGES)
    views = settings.score.views or strategy.views
    headed = min(seed, head_images(quick)) if uses_head(settings) else 0
    if strategy.ecle == "pool":
        return SEED_VIEWS * headed + views * pool, headed
    bank = 0 if headed and views == SEED_VIEWS else min(seed, BANK)
    shortlist = min(pool, ECLE_CANDIDATES * picks)
    return SEED_VIEWS * headed + views * (bank + shortlist), headed


def name_of(crops: list[Crop]) -> str:
    """A hash of which images these are, and of what the encoder sees of them."""
    return key_of([(ref.id, box) for ref, box in crops])


def _joined(files: Iterable[str]) -> Arrays:
    """The encoded views in these files, joined along the axis of images."""
    chunks = [read_arrays(file) for file in files]
    return {name: np.concatenate([chunk[name] for chunk in chunks], axis=1) for name in chunks[0]}


def _encode_chunk(model: EcleModel, job: tuple[str, list[Crop]]) -> int:
    """Write a chunk's encoded views, unless they are there. Returns the number of images encoded."""
    location, crops = job
    encoded = write_if_missing(location, partial(model.encode, crops))
    return len(crops) if encoded else 0


def _score_chunk(model: EcleModel, bank: str, job: tuple[str, list[Crop]]) -> int:
    """Write a chunk's ECLE against the bank, by crop. Returns the number of images encoded."""
    location, crops = job
    scores = model.against_bank(model.encode(crops), shared_arrays(bank))
    storage.write_json(location, {name_of([crop]): score for crop, score in zip(crops, scores.tolist(), strict=True)})
    return len(crops)


def _score_subset(model: EcleModel, job: tuple[int, list[str]]) -> np.ndarray:
    """ECLE within random batches of one numbered subset of the pool, from its files of encoded views."""
    number, files = job
    return model.in_batches(_joined(files), np.random.default_rng([model.rng_seed, number]))
