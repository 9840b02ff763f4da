"""ECLE for a run's images, computed on the workers and kept in the run folder by image id."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import key_of, uniform_by_id
from ..models.inference import batches, on_every_core
from ..progress import progress
from ..selection.colt import Projection, density
from ..selection.pool import Columns, everything
from ..training.frozen_head import train_head
from .critic import Arrays, Critic
from .embeddings import NAMED_COLUMNS, ids_of, read_all
from .encoding import embedded_with
from .pictures import Shown, shown_of
from .stored_pool import StoredPool
from .work import read_arrays, shared_arrays, write_arrays

CHUNK = 256
"""Images in a work unit."""
SEED_VIEWS = 4
USUAL_VIEWS = {"fill": 4, "mak": 10}
"""Of a pool image, unless `score.views` is set."""
HEAD_IMAGES = 2048
"""The head is trained on at most this many seed images, so that its cost does not grow with the seed set."""
BANK = 255
"""Seed images that serve as every pool image's negatives in `fill`."""
SHUFFLED_TOGETHER = 131_072
"""`mak` draws an image's batches from a random share of the pool of about this size, which one process can hold."""


class Hardness:
    def __init__(self, pool: StoredPool) -> None:
        self.pool, self.run, self.workers = pool, pool.run, pool.workers
        self.rng_seed = self.run.settings.run.random_seed

    def against_seed_bank(self, images: Columns) -> np.ndarray:
        """ECLE (N,) as `fill` uses it. Only images that have none yet go through the encoder."""
        critic = self._critic("fill")
        folder = self._folder("bank", critic)
        bank = storage.join(folder, "bank.safetensors")
        if not storage.exists(bank):
            write_arrays(bank, self._bank(critic))
        shown = shown_of(self.pool.rows(images, NAMED_COLUMNS))
        names = [name_of([one]) for one in shown]
        known: dict[str, float] = {}
        for file in storage.list_names(folder):
            if file.endswith(".json"):
                known |= storage.read_json(storage.join(folder, file))
        missing = [one for one, name in zip(shown, names, strict=True) if name not in known]
        for scores in self._map("pool", critic, partial(_score_chunk, critic, bank), folder, missing, ".json"):
            known |= storage.read_json(scores)
        return np.array([known[name] for name in names], np.float32)

    def within_pool(self, images: Columns) -> np.ndarray:
        """ECLE (N,) as MAK defines it, for which every unfiltered pool image goes through the encoder."""
        critic = self._critic("mak")
        folder = self._folder("pool", critic)
        result = storage.join(folder, f"all-{self.run.result('score')}.safetensors")
        if not storage.exists(result):
            whole = replace(self.pool, steering=None).scan(everything)
            shown = shown_of(self.pool.rows(whole, NAMED_COLUMNS))
            # Ids are hashes, so a run of them in sorted order is a random share of the pool.
            files = list(self._map("pool", critic, partial(_encode_chunk, critic), folder, shown, ".safetensors"))
            shares = np.array_split(files, math.ceil(len(shown) / SHUFFLED_TOGETHER))
            jobs = [(number, share.tolist()) for number, share in enumerate(shares)]
            scores = np.concatenate(list(self.workers.map(partial(_score_share, critic), jobs)))
            write_arrays(result, {"id": whole["id"], "ecle": scores})
            storage.keep_only(folder, {result.rsplit("/", 1)[-1]})
        stored = read_arrays(result)
        return stored["ecle"][np.searchsorted(stored["id"], images["id"])]

    def contrast(self) -> tuple[np.ndarray, Projection]:
        """COLT's density of each seed image under the seed-trained head, and that head."""
        seed = read_all(self.run, "seed", NAMED_COLUMNS)
        views = self._headed.project(self._seed_views(self._plain, self._head_order(seed))["h"])
        densities = np.empty(len(seed))
        rng = np.random.default_rng(self.rng_seed)
        densities[self._order(seed)] = density(views, self._plain.temperature, rng)
        return densities, self._headed.project

    @cached_property
    def _plain(self) -> Critic:
        encoding = embedded_with(self.run, self.workers)
        return Critic(encoding, SEED_VIEWS, self.rng_seed, self.run.settings.score.temperature)

    @cached_property
    def _headed(self) -> Critic:
        shown = self._head_order(read_all(self.run, "seed", NAMED_COLUMNS))[:HEAD_IMAGES]
        head = storage.join(self._folder("head", self._plain), f"{name_of(shown)}.safetensors")
        if not storage.exists(head):
            train = partial(train_head, temperature=self._plain.temperature, rng_seed=self.rng_seed)
            (weights,) = on_every_core(train, [self._seed_views(self._plain, shown)["h"]])  # one thread: one result
            write_arrays(head, weights)
        return replace(self._plain, head=head)

    def _critic(self, strategy: str) -> Critic:
        settings = self.run.settings
        views = settings.score.views or USUAL_VIEWS[strategy]
        if settings.encoder.pretrained and not (settings.scorer.method or settings.scorer.reuse):
            return replace(self._headed, views=views)
        from .scorer import train_scoring_model

        return replace(self._plain, views=views, method=train_scoring_model(self.run))

    def _order(self, seed: pa.Table) -> np.ndarray:
        return np.argsort(uniform_by_id(ids_of(seed), self.rng_seed, "head"), kind="stable")

    def _head_order(self, seed: pa.Table) -> list[Shown]:
        return shown_of(seed.take(self._order(seed)))

    def _bank(self, critic: Critic) -> Arrays:
        shown = self._head_order(read_all(self.run, "seed", NAMED_COLUMNS))
        if critic.head and critic.views == SEED_VIEWS:  # the head was trained on these very views
            return {"z": critic.project(self._seed_views(self._plain, shown[:CHUNK])["h"][:, :BANK])}
        return self._seed_views(critic, shown[:BANK])

    def _seed_views(self, critic: Critic, shown: list[Shown]) -> Arrays:
        work = partial(_encode_chunk, critic)
        return _joined(self._map("seed", critic, work, self._folder("seed", critic), shown, ".safetensors"))

    def _folder(self, kind: str, critic: Critic) -> str:
        model = (critic.method or critic.head or "").rsplit("/", 1)[-1]
        key = key_of(critic.encoding.key, critic.views, critic.rng_seed, critic.temperature, model)
        return self.run.path("work", "ecle", f"{kind}-{key}")

    def _map(
        self,
        role: str,
        critic: Critic,
        work: Callable[[tuple[str, list[Shown]]], int],
        folder: str,
        shown: list[Shown],
        ending: str,
    ) -> Iterator[str]:
        """Has `work` write a file for each chunk of images, and yields their locations."""
        jobs = [(storage.join(folder, name_of(chunk) + ending), chunk) for chunk in batches(shown, CHUNK)]
        with progress(f"views of the {role}", len(shown)) as advance:
            for (location, chunk), encoded in zip(jobs, self.workers.map(work, jobs), strict=True):
                self.run.encoder_passes[role] += encoded * critic.views
                advance(len(chunk))
                yield location


def name_of(shown: list[Shown]) -> str:
    """A hash of which images these are, and of what the encoder sees of them."""
    return key_of([(ref.id, box) for ref, box in shown])


def _joined(files: Iterable[str]) -> Arrays:
    chunks = [read_arrays(file) for file in files]
    return {name: np.concatenate([chunk[name] for chunk in chunks], axis=1) for name in chunks[0]}


def _encode_chunk(critic: Critic, job: tuple[str, list[Shown]]) -> int:
    """Returns the number of images encoded."""
    location, shown = job
    if storage.exists(location):
        return 0
    write_arrays(location, critic.encode(shown))
    return len(shown)


def _score_chunk(critic: Critic, bank: str, job: tuple[str, list[Shown]]) -> int:
    location, shown = job
    scores = critic.against_bank(critic.encode(shown), shared_arrays(bank))
    storage.write_json(location, {name_of([one]): score for one, score in zip(shown, scores.tolist(), strict=True)})
    return len(shown)


def _score_share(critic: Critic, job: tuple[int, list[str]]) -> np.ndarray:
    return critic.in_batches(_joined(job[1]), np.random.default_rng([critic.rng_seed, job[0]]))
