"""What `compare` compares: the picks of each arm, and what their labels would be worth."""

import re
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import storage
from ...data.annotations.labels import own_labels, table_labels
from ...data.annotations.matching import listed_ids
from ...errors import InputError
from ...runfolder.answers import rows_of
from ...runfolder.embeddings import (
    NAMED_COLUMNS,
    named,
    named_images,
    read_images,
    refs_of,
    vectors_of,
)
from ...runfolder.object_files import scored_files
from ...runfolder.record import Run
from ...runfolder.seed_labels import seed_image_labels
from ...training.probes import Features, linear_probe
from ...workers import Workers
from ..common.held_out import held_out_seed
from ..embed.screen.chosen import embed_aside
from ..evaluate.probe_sets import Probing
from ..select.stage import budget_of, picks_for
from .to_label import offer

START = "start"
SEED_ONLY = "seed only"
RANDOM = "random"
SECOND_DRAW = "random again"


def arms_of(run: Run, workers: Workers, lists: Sequence[str], rng_seeds: Sequence[int]) -> dict[str, list[pa.Table]]:
    """Each arm's picks for each random seed, as rows of the embeddings files."""
    # By arm: its strategy, and what is added to the random seed. Random picks are always an arm, as the baseline.
    # Asked for as well, they are drawn a second time, which shows how far two arms differ by luck alone.
    strategies: dict[str, tuple[str, int]] = {RANDOM: (RANDOM, 0)}
    for strategy in run.settings.compare.strategies:
        if strategy == RANDOM:
            strategies[SECOND_DRAW] = (RANDOM, 2**31)
        else:
            strategies[strategy] = (strategy, 0)
    brought: dict[str, list[list[str]]] = {}
    for given in lists:
        name, location = _name_and_location(given)
        if name in {START, SEED_ONLY, *strategies, *brought}:
            raise InputError(f"Two contenders are called {name!r}. Rename the list, as in --picks mine={location}.")
        listed = listed_ids(storage.absolute(location), named_images(run, "pool"))
        brought[name] = [listed[: budget_of(run)]] * len(rng_seeds)
    ids: dict[str, list[list[str]]] = {SEED_ONLY: [[]] * len(rng_seeds)}
    for name, (strategy_name, offset) in strategies.items():
        ids[name] = [picks_for(run, workers, strategy_name, each + offset) for each in rng_seeds]
    ids |= brought
    wanted = {image for repeats in ids.values() for picks in repeats for image in picks}
    rows = embedded_rows(run, workers, wanted)
    return {name: [_among(rows, picks) for picks in repeats] for name, repeats in ids.items()}


def embedded_rows(run: Run, workers: Workers, ids: Collection[str]) -> pa.Table:
    """These pool images' names and embeddings, sorted by id. Those that were screened out are embedded now."""
    embed_aside(run, workers, ids)
    columns = [*NAMED_COLUMNS, "embedding"]
    return rows_of(run, ids, columns) or scored_files(run)[0].read(columns).slice(0, 0)


class Rehearsal:
    """The quick measure: a linear probe on the starting encoder, trained on the seed set and the labelled picks."""

    def __init__(self, run: Run, probing: Probing, location: str) -> None:
        self.run = run
        self.probing = probing
        location = storage.absolute(location)
        seed = read_images(run, "seed", [*NAMED_COLUMNS, "embedding"])
        if location in run.inputs.pools:
            self.labels = own_labels(list(named_images(run, "pool")))
        else:
            self.labels = table_labels(location, chain(named(seed), named_images(run, "pool")))
        self.seed_refs = refs_of(seed)
        ids = seed["id"].to_pylist()
        own = own_labels(named(seed))
        self.seed_labels = seed_image_labels(run) or [self.labels.get(image) or own.get(image) for image in ids]
        self.numbers = {name: number for number, name in enumerate(probing.sets.classes)}
        pool_labels = [self.labels[image] for image in self.labels.keys() - set(ids)]
        for which, found, option in (("seed", self.seed_labels, "--seed-labels"), ("pool", pool_labels, location)):
            if self.numbers.keys().isdisjoint(found):
                raise InputError(
                    f"No {which} image is labelled with a test class, such as {probing.sets.classes[0]!r}. "
                    f"Give such labels in {option}."
                )
        held_out = held_out_seed(run)
        usable = [None if image in held_out else name for image, name in zip(ids, self.seed_labels, strict=True)]
        self.seed = self._on_target(seed, usable)

    def require_labels(self, arms: dict[str, list[pa.Table]]) -> None:
        """Refuse arms with unlabelled picks. Those would count as useless, and the best-labelled arm would win."""
        picked = {name: {ref.id: ref for table in tables for ref in refs_of(table)} for name, tables in arms.items()}
        lacking = {name: len(refs.keys() - self.labels.keys()) for name, refs in picked.items()}
        if not any(lacking.values()):
            return
        refs = {image: ref for each in picked.values() for image, ref in each.items()}
        unlabelled = [ref for image, ref in refs.items() if image not in self.labels]
        refs |= {ref.id: ref for ref in self.seed_refs}
        table = offer(self.run, unlabelled, [ref for image, ref in refs.items() if image in self.labels], self.labels)
        shares = ", ".join(f"{count:,} of {len(picked[name]):,} for {name}" for name, count in lacking.items() if count)
        raise InputError(
            f"No verdict: {len(unlabelled):,} picks still need labels ({shares}). Fill in {table}, with `other` for an "
            "image of no test class, and give that as --pool-labels."
        )

    def hits(self, picks: pa.Table) -> np.ndarray:
        """For each test image, whether the probe gets it right with these picks.

        Picks of a class that the test does not know cost budget and teach nothing.
        """
        added = self._on_target(picks, [self.labels.get(image) for image in picks["id"].to_pylist()])
        train = Features(np.concatenate([self.seed.x, added.x]), np.concatenate([self.seed.labels, added.labels]))
        _, test = self.probing.start
        return (linear_probe(train, test.x) == test.labels).astype(float)

    def _on_target(self, rows: pa.Table, names: Sequence[str | None]) -> Features:
        labels = np.array([self.numbers.get(name or "", -1) for name in names], int)
        return Features(vectors_of(rows)[labels >= 0], labels[labels >= 0])


def _name_and_location(given: str) -> tuple[str, str]:
    """From `NAME=FILE`, or from `FILE`, whose stem is then the name. A file may have `=` in its own name."""
    match = re.fullmatch(r"([\w .-]+)=(.+)", given)
    if match and not storage.exists(storage.absolute(given)):
        return match[1], match[2]
    return PurePath(given).stem, given


def _among(rows: pa.Table, ids: list[str]) -> pa.Table:
    return rows.filter(pc.is_in(rows["id"], pa.array(ids, pa.string())))
