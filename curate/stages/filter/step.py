"""Filter the pool: junk, and copies of pool, seed and excluded images. docs/filters.md gives the rules.

Each step is a map over the workers with small results; what is large is shuffled through scratch files, and a
stopped run goes on from those.

1. Set junk aside, and shuffle a SimHash record of every other image to its hash partitions.
2. In each partition, link similar hashes into groups of LSH candidates: images that may be copies.
3. Shuffle the candidates' signatures or embeddings to the jobs that compare them.
4. Search what is left for edited copies of excluded images.
5. Write what was dropped, with the names of the originals.
"""

import json
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from ... import storage
from ...data.samples import Ref
from ...progress import progress
from ...runfolder.embeddings import REF_COLUMNS, EmbeddingsFile, ids_of
from ...runfolder.record import Run
from ...scoring.filters import junk
from ...scoring.filters.copies import ByEmbedding, ByPixels, Likeness, find_originals
from ...scoring.filters.copy_plan import COPY, ROUTE, copy_records, plan_jobs
from ...scoring.filters.detail import hides_detail
from ...scoring.filters.lsh import SIMHASH, Groups, Split, codes_of, link, merge
from ...scoring.neighbours.search import groups
from ...workers import Workers
from ..common.signed import GreyFiles, images_of
from . import output, shuffle
from .batches import (
    TIERS,
    Batch,
    batch_numbers,
    batches_of,
    fingerprints_of,
    has_pixels,
    image_columns,
    quality_of,
)
from .edited import with_edited_copies
from .output import DROP, REASONS
from .resuming import Arrays, discard_scratch, map_once, scratch_for

PARTITION_ROWS = 1 << 20
"""About this many SimHash records are linked in one task."""
JOB_ROWS = 8192
"""About this many candidates are compared in one task."""
SAMPLE_ROWS = 1024
"""Images of the seed set, and as many of the pool, from which the limit for copies among embeddings is set."""
SAMPLE_FILES = 4
SIMHASH_FOLDER = "sketches"
IMAGE_FOLDER = "images"


@dataclass(frozen=True)
class _Rules:
    """What every task needs to know."""

    scratch: str
    likeness: Likeness
    record: np.dtype
    """The type of one image's record: its signature and size, or its embedding."""
    junk_limits: junk.JunkLimits | None
    split: Split
    among_pool: bool
    """Whether copies within the pool are dropped, besides those of references."""

    @property
    def pixels(self) -> bool:
        return isinstance(self.likeness, ByPixels)

    @property
    def payload(self) -> np.dtype:
        """What is shuffled to a comparing job for each candidate."""
        return np.dtype([("route", ROUTE), ("image", self.record)])

    def folder(self, name: str) -> str:
        return storage.join(self.scratch, name)


def filter_pool(run: Run, workers: Workers) -> dict[str, int]:
    """Write `filtered.parquet` and what `dropped_ids` reads. Returns the count of each reason that occurs."""
    output.clear(run)
    settings = run.settings.filter
    all_batches = batches_of(run, TIERS)
    scratch = scratch_for(run, all_batches)
    batches = batches_of(run, [role for role in TIERS if settings.duplicates or role != "seed"])
    find_copies = settings.duplicates or any(batch.tier for batch in batches)
    drops = np.empty(0, DROP)
    if any(batch.tier == 0 for batch in batches) and (find_copies or settings.junk):
        rules = _rules(run, all_batches, scratch, pixels=all(workers.map(has_pixels, all_batches)))
        if find_copies or rules.junk_limits:
            drops = _find_drops(rules, batches, workers, find_copies=find_copies)
        drops = with_edited_copies(drops, batches, scratch, workers)
    output.write(run, batches, drops, scratch, workers)
    discard_scratch(run)
    counts = np.bincount(drops["reason"], minlength=len(REASONS)).tolist()
    return {reason: count for reason, count in zip(REASONS, counts, strict=True) if count}


def _rules(run: Run, batches: list[Batch], scratch: str, *, pixels: bool) -> _Rules:
    """Every limit comes from the seed set and the pool, never from excluded images."""
    pool = [file for batch in batches if batch.tier == 0 for file in batch.files]
    seed = [file for batch in batches if batch.tier == 1 for file in batch.files]
    columns = image_columns(pixels)
    seed_sample = _sample(seed or pool, columns)
    limits = None
    if pixels and run.settings.filter.junk and not seed:
        limits = junk.JunkLimits.from_seed(_traits(seed_sample), junk.POOL_STRAYS)
    elif pixels and run.settings.filter.junk:
        slices = (table for batch in batches if batch.tier == 1 for table in batch.slices(columns))
        limits = junk.JunkLimits.from_seed(np.concatenate([_traits(images_of(table)) for table in slices]))
    likeness = ByPixels() if pixels else ByEmbedding.from_samples(seed_sample["data"], _sample(pool, columns)["data"])
    split = Split.of(sum(file.rows for file in pool), PARTITION_ROWS)
    return _Rules(scratch, likeness, seed_sample.dtype, limits, split, run.settings.filter.duplicates)


def _sample(files: list[EmbeddingsFile], columns: list[str]) -> np.ndarray:
    """The images with the lowest ids, which are hashes, in a few files spread over `files`."""
    mean_rows = sum(file.rows for file in files) / len(files)
    files = sorted(files, key=lambda file: file.content)  # an order that outlasts moving the pool
    wanted_files = max(SAMPLE_FILES, SAMPLE_ROWS / mean_rows)
    chosen = files[:: max(1, int(len(files) / wanted_files))]
    rows_each = max(1, SAMPLE_ROWS // len(chosen))
    samples = []
    for file in chosen:
        table = file.read(["id", *columns])
        lowest = np.argsort(ids_of(table))[:rows_each]
        samples.append(images_of(table.take(lowest)))
    return np.concatenate(samples)


def _traits(images: np.ndarray) -> np.ndarray:
    return junk.traits_of(images["data"], images["size"].min(axis=1))


def _find_drops(rules: _Rules, batches: list[Batch], workers: Workers, *, find_copies: bool) -> np.ndarray:
    """`DROP` records, sorted by row."""
    sent = []
    drops = []
    with progress("Filtering", batches[-1].end) as advance:
        results = map_once(rules.folder("hashed"), workers, partial(_hash_batch, rules), batches)
        for batch, (ranges, found) in zip(batches, results, strict=True):
            sent.append(ranges)
            drops.append(found)
            advance(batch.end - batch.start)
    copies = _copies(rules, batches, shuffle.Index(sent if find_copies else []), workers)
    tiers = np.array([batch.tier for batch in batches])[batch_numbers(batches, copies["original"])]
    joined = np.concatenate([*drops, output.drop_records(copies["row"], tiers, copies["original"])])
    return joined[np.argsort(joined["row"])]


def _copies(rules: _Rules, batches: list[Batch], simhashes: shuffle.Index, workers: Workers) -> np.ndarray:
    """`COPY` records of all copies, given where the SimHash records of each partition lie."""
    if not simhashes.partitions:
        return np.empty(0, COPY)
    linked: list[Groups] = []
    with progress("Finding candidate copies", len(simhashes.partitions), "parts") as advance:
        partitions = map(simhashes.of, simhashes.partitions)
        for found in map_once(rules.folder("linked"), workers, partial(_link, rules), partitions):
            linked.append(Groups(*found))
            # Each LSH round finds most groups again, so results are merged as they come, to bound memory. Waiting
            # until the unmerged ones outgrow the merged one keeps the total cost of merging linear.
            if sum(len(each.pool) for each in linked[1:]) > len(linked[0].pool):
                linked = [merge(linked)]
            advance(1)
    storage.remove(rules.folder(SIMHASH_FOLDER))
    plan = plan_jobs(merge(linked), JOB_ROWS, among_pool=rules.among_pool)

    rows = plan.routes["row"].copy()
    routes_by_batch = ((batch, plan.routes[batch.own(rows)]) for batch in batches)
    work = ((batch, routes) for batch, routes in routes_by_batch if len(routes))
    sending = map_once(rules.folder("sent"), workers, partial(_send_candidates, rules), work)
    sent = shuffle.Index([ranges for (ranges,) in sending])
    jobs = (sent.of(*partitions) for partitions in plan.jobs)
    results = []
    with progress("Comparing candidate copies", len(plan.jobs), "parts") as advance:
        for (result,) in map_once(rules.folder("compared"), workers, partial(_compare, rules), jobs):
            results.append(result)
            advance(1)
    return plan.copies(results, among_pool=rules.among_pool)


def _hash_batch(rules: _Rules, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Write the SimHash record of each image that is not junk to its hash partition in every LSH round.

    Returns the byte range written for each partition, and `DROP` records of the junk.
    """
    records = np.zeros(batch.end - batch.start, SIMHASH)
    records["row"] = np.arange(batch.start, batch.end)
    records["tier"] = batch.tier
    junk_kinds = np.full(len(records), -1)
    columns = ["id", *image_columns(rules.pixels)]
    if rules.pixels:
        columns += ["digest", "size"]
    rows = slice(0, 0)
    for table in batch.slices(columns):
        rows = slice(rows.stop, rows.stop + len(table))
        images = images_of(table)
        records["id"][rows] = ids_of(table)
        records["fingerprint"][rows] = fingerprints_of(table, images)
        records["code"][rows] = codes_of(rules.likeness.features(images))
        if rules.pixels:
            records["quality"][rows] = quality_of(table)
        if rules.junk_limits and batch.tier == 0:
            junk_kinds[rows] = rules.junk_limits.judge(_traits(images))
    is_junk = junk_kinds >= 0
    drops = output.drop_records(records["row"][is_junk], len(TIERS) + junk_kinds[is_junk], -1)
    records = records[~is_junk]
    payloads = (
        (partition, records[index].tobytes())
        for round_number in range(rules.split.rounds)
        for partition, index in groups(rules.split.partitions(records["code"], round_number))
    )
    return shuffle.send(rules.folder(SIMHASH_FOLDER), batch.number, payloads), drops


def _link(rules: _Rules, ranges: np.ndarray) -> Arrays:
    """The `Groups` of LSH candidates in one hash partition, whose records lie at these byte ranges."""
    records = shuffle.receive_records(rules.folder(SIMHASH_FOLDER), ranges, SIMHASH)
    partition = int(ranges["partition"][0])
    found = link(records, rules.split.orders(partition))
    return found.pool, found.references


def _send_candidates(rules: _Rules, work: tuple[Batch, np.ndarray]) -> Arrays:
    """Write each candidate of a batch to the partition that its route names. Returns the byte ranges written."""
    batch, routes = work
    records = np.empty(len(routes), rules.payload)
    records["route"] = routes
    refs: list[list[str] | None] = [None] * len(routes)
    start = 0
    for _, table in batch.take(routes["row"].copy(), [*REF_COLUMNS, *image_columns(rules.pixels)]):
        images = records["image"][start : start + len(table)] = images_of(table)
        if rules.pixels:  # the job may have to read a large image again
            large = np.flatnonzero(hides_detail(images["size"]))
            for row, ref in zip(large, table.select(REF_COLUMNS).take(large).to_pylist(), strict=True):
                refs[start + row] = list(ref.values())
        start += len(table)
    payloads = (
        (partition, json.dumps([refs[row] for row in index]).encode() + b"\n" + records[index].tobytes())
        for partition, index in groups(routes["partition"])
    )
    return (shuffle.send(rules.folder(IMAGE_FOLDER), batch.number, payloads),)


def _compare(rules: _Rules, ranges: np.ndarray) -> Arrays:
    """Compare the candidates that lie at these byte ranges, each within its group. Returns `COPY` records."""
    payloads = [payload.split(b"\n", 1) for payload in shuffle.receive(rules.folder(IMAGE_FOLDER), ranges)]
    refs = [ref for line, _ in payloads for ref in json.loads(line)]
    records = np.frombuffer(b"".join(data for _, data in payloads), rules.payload)
    ranked = np.argsort(records["route"]["rank"])
    routes = records["route"]
    originals = np.full(len(records), -1)
    with closing(GreyFiles(lambda number: Ref(*refs[number]))) as files:
        files.expect(np.flatnonzero([ref is not None for ref in refs]))
        for _, members in groups(routes["group"][ranked]):
            index = ranked[members]
            grey = partial(_grey, files, index) if rules.pixels else None
            images, tiers = records["image"][index], routes["tier"][index]
            found = find_originals(images, tiers, rules.likeness, among_pool=rules.among_pool, grey=grey)
            originals[index[found >= 0]] = routes["row"][index[found[found >= 0]]]
    is_copy = originals >= 0
    return (copy_records(routes["row"][is_copy], originals[is_copy]),)


def _grey(files: GreyFiles, index: np.ndarray, member: int) -> Image.Image | None:
    return files.get(int(index[member]))
