"""Filter the pool: junk, and copies of pool, seed and excluded images. docs/filters.md gives the rules.

Each step is a map with small results; what is large goes through scratch files.

1. Sketch every image, and set junk aside.
2. Link the sketches of each partition into groups of look-alikes.
3. Send the members of each group, and only those, to the job that compares them.
4. Write what was dropped, with the names of the originals.
"""

import uuid
from dataclasses import dataclass
from functools import partial

import numpy as np

from ... import storage
from ...progress import progress
from ...runfolder import paths
from ...runfolder.embeddings import EmbeddingsFile, ids_of
from ...runfolder.record import Run
from ...scoring.filters import junk
from ...scoring.filters.copies import ByEmbedding, ByPixels, Likeness, find_originals
from ...scoring.filters.copy_plan import COPY, TICKET, copy_records, plan_jobs
from ...scoring.filters.lsh import SKETCH, Groups, Split, codes_of, link, merge
from ...scoring.neighbours.search import groups
from ...workers import Workers
from . import output, shuffle
from .batches import (
    TIERS,
    Batch,
    batch_numbers,
    batches_of,
    fingerprints_of,
    has_pixels,
    image_columns,
    images_of,
    quality_of,
)
from .output import DROP, REASONS

PARTITION_ROWS = 1 << 20
JOB_ROWS = 8192
SAMPLE_ROWS = 1024
SAMPLE_FILES = 4


@dataclass(frozen=True)
class _Rules:
    """What every task needs to know."""

    scratch: str
    likeness: Likeness
    record: np.dtype
    """Of what `images_of` returns."""
    junk_limits: junk.JunkLimits | None
    split: Split
    among_pool: bool

    @property
    def pixels(self) -> bool:
        return isinstance(self.likeness, ByPixels)

    @property
    def parcel(self) -> np.dtype:
        return np.dtype([("ticket", TICKET), ("image", self.record)])

    def folder(self, name: str) -> str:
        return storage.join(self.scratch, name)


def filter_pool(run: Run, workers: Workers) -> dict[str, int]:
    """Write `filtered.parquet` and what `dropped_ids` reads. Returns the count of each reason that occurs."""
    output.clear(run)
    storage.remove(run.path(paths.FILTER_SCRATCH))
    # A new name each time: a cluster may still be finishing the tasks of a client that was killed.
    scratch = run.path(paths.FILTER_SCRATCH, uuid.uuid4().hex)
    settings = run.settings.filter
    all_batches = batches_of(run, TIERS)
    batches = batches_of(run, [role for role in TIERS if settings.duplicates or role != "seed"])
    find_copies = settings.duplicates or any(batch.tier for batch in batches)
    drops = np.empty(0, DROP)
    if any(batch.tier == 0 for batch in batches) and (find_copies or settings.junk):
        rules = _rules(run, all_batches, scratch, pixels=all(workers.map(has_pixels, all_batches)))
        if find_copies or rules.junk_limits:
            drops = _find_drops(rules, batches, workers, find_copies=find_copies)
    output.write(run, batches, drops, scratch, workers)
    storage.remove(run.path(paths.FILTER_SCRATCH))
    counts = np.bincount(drops["reason"], minlength=len(REASONS)).tolist()
    return {reason: count for reason, count in zip(REASONS, counts, strict=True) if count}


def _rules(run: Run, batches: list[Batch], scratch: str, *, pixels: bool) -> _Rules:
    """Every limit comes from the seed set and the pool, never from excluded images."""
    pool, seed = ([file for batch in batches if batch.tier == tier for file in batch.files] for tier in (0, 1))
    columns = image_columns(pixels)
    seed_sample = _sample(seed, columns)
    limits = None
    if pixels and run.settings.filter.junk:
        slices = (table for batch in batches if batch.tier == 1 for table in batch.slices(columns))
        limits = junk.JunkLimits.from_seed(np.concatenate([_traits(images_of(table)) for table in slices]))
    likeness = ByPixels() if pixels else ByEmbedding.from_samples(seed_sample["data"], _sample(pool, columns)["data"])
    split = Split.of(sum(file.rows for file in pool), PARTITION_ROWS)
    return _Rules(scratch, likeness, seed_sample.dtype, limits, split, run.settings.filter.duplicates)


def _sample(files: list[EmbeddingsFile], columns: list[str]) -> np.ndarray:
    """The images with the lowest ids, which are hashes, in a few files spread over `files`."""
    mean_rows = sum(file.rows for file in files) / len(files)
    files = sorted(files, key=lambda file: file.content)  # an order that outlasts moving the pool
    chosen = files[:: max(1, int(len(files) / max(SAMPLE_FILES, SAMPLE_ROWS / mean_rows)))]
    samples = []
    for file in chosen:
        table = file.read(["id", *columns])
        samples.append(images_of(table.take(np.argsort(ids_of(table))[: max(1, SAMPLE_ROWS // len(chosen))])))
    return np.concatenate(samples)


def _traits(images: np.ndarray) -> np.ndarray:
    return junk.traits_of(images["data"], images["size"].min(axis=1))


def _find_drops(rules: _Rules, batches: list[Batch], workers: Workers, *, find_copies: bool) -> np.ndarray:
    """`DROP` records, sorted by row."""
    sent = []
    drops = []
    with progress("Filtering", batches[-1].end) as advance:
        for batch, (receipts, found) in zip(batches, workers.map(partial(_sketch, rules), batches), strict=True):
            sent.append(receipts)
            drops.append(found)
            advance(batch.end - batch.start)
    copies = _copies(rules, batches, shuffle.Receipts(sent if find_copies else []), workers)
    tiers = np.array([batch.tier for batch in batches])[batch_numbers(batches, copies["original"])]
    joined = np.concatenate([*drops, output.drop_records(copies["row"], tiers, copies["original"])])
    return joined[np.argsort(joined["row"])]


def _copies(rules: _Rules, batches: list[Batch], sketches: shuffle.Receipts, workers: Workers) -> np.ndarray:
    if not sketches.boxes:
        return np.empty(0, COPY)
    linked: list[Groups] = []
    with progress("Finding candidate copies", len(sketches.boxes), "partition") as advance:
        for found in workers.map(partial(_link, rules), map(sketches.of, sketches.boxes)):
            linked.append(found)
            # Each LSH round finds most groups again, so results are merged as they come, to bound memory. Waiting
            # until the unmerged ones outgrow the merged one keeps the total cost of merging linear.
            if sum(len(each.pool) for each in linked[1:]) > len(linked[0].pool):
                linked = [merge(linked)]
            advance(1)
    storage.remove(rules.folder("sketches"))
    plan = plan_jobs(merge(linked), JOB_ROWS, among_pool=rules.among_pool)

    rows = plan.tickets["row"].copy()
    orders = ((batch, tickets) for batch in batches if len(tickets := plan.tickets[batch.own(rows)]))
    parcels = shuffle.Receipts(list(workers.map(partial(_dispatch, rules), orders)))
    results = []
    with progress("Comparing look-alikes", len(plan.jobs), "job") as advance:
        for result in workers.map(partial(_compare, rules), (parcels.of(*boxes) for boxes in plan.jobs)):
            results.append(result)
            advance(1)
    return plan.copies(results, among_pool=rules.among_pool)


def _sketch(rules: _Rules, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Send a batch's sketches to their partitions. Returns the receipts, and `DROP` records of its junk."""
    sketches = np.zeros(batch.end - batch.start, SKETCH)
    sketches["row"] = np.arange(batch.start, batch.end)
    sketches["tier"] = batch.tier
    kinds = np.full(len(sketches), -1)
    rows = slice(0, 0)
    for table in batch.slices(["id", *image_columns(rules.pixels), *(["digest", "size"] if rules.pixels else [])]):
        rows = slice(rows.stop, rows.stop + len(table))
        images = images_of(table)
        sketches["id"][rows] = ids_of(table)
        sketches["fingerprint"][rows] = fingerprints_of(table, images)
        sketches["code"][rows] = codes_of(rules.likeness.outline(images))
        if rules.pixels:
            sketches["quality"][rows] = quality_of(table)
        if rules.junk_limits and batch.tier == 0:
            kinds[rows] = rules.junk_limits.judge(_traits(images))
    drops = output.drop_records(sketches["row"][kinds >= 0], len(TIERS) + kinds[kinds >= 0], -1)
    sketches = sketches[kinds < 0]
    parcels = (
        (partition, sketches[index].tobytes())
        for turn in range(rules.split.rounds)
        for partition, index in groups(rules.split.partitions(sketches["code"], turn))
    )
    return shuffle.send(rules.folder("sketches"), batch.number, parcels), drops


def _link(rules: _Rules, receipts: np.ndarray) -> Groups:
    sketches = shuffle.receive_records(rules.folder("sketches"), receipts, SKETCH)
    return link(sketches, rules.split.orders(int(receipts["box"][0])))


def _dispatch(rules: _Rules, order: tuple[Batch, np.ndarray]) -> np.ndarray:
    """Send a batch's images where their tickets say. Returns the receipts."""
    batch, tickets = order
    parcels = np.empty(len(tickets), rules.parcel)
    parcels["ticket"] = tickets
    start = 0
    for _, table in batch.take(tickets["row"].copy(), image_columns(rules.pixels)):
        parcels["image"][start : start + len(table)] = images_of(table)
        start += len(table)
    boxes = ((box, parcels[index].tobytes()) for box, index in groups(tickets["box"]))
    return shuffle.send(rules.folder("images"), batch.number, boxes)


def _compare(rules: _Rules, receipts: np.ndarray) -> np.ndarray:
    """`COPY` records for the groups of one job."""
    parcels = shuffle.receive_records(rules.folder("images"), receipts, rules.parcel)
    parcels = parcels[np.argsort(parcels["ticket"]["rank"])]
    tickets = parcels["ticket"]
    images = parcels["image"]
    originals = np.full(len(parcels), -1)
    for _, index in groups(tickets["group"]):
        found = find_originals(images[index], tickets["tier"][index], rules.likeness, among_pool=rules.among_pool)
        originals[index[found >= 0]] = tickets["row"][index[found[found >= 0]]]
    return copy_records(tickets["row"][originals >= 0], originals[originals >= 0])
