"""Learning the screen, and finding what passes. The small encoder has seen the pool and the seed set by now."""

import math
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .... import storage
from ....hashing import id_numbers, uniform_by_id
from ....progress import working
from ....runfolder import paths
from ....runfolder.answers import NOT_MINE, all_answers
from ....runfolder.embeddings import (
    FEATURE_COLUMNS,
    SCREEN,
    SCREEN_SEED,
    EmbeddingsFile,
    embeddings_files,
    features_of,
    ids_of,
    map_bundles,
    read_all,
)
from ....runfolder.labelling.history import earlier_rounds, lessons_in
from ....runfolder.labelling.spelling import folded
from ....runfolder.record import Run
from ....runfolder.seed_labels import seed_label_names
from ....runfolder.settled import is_settled
from ....scoring.neighbours.kmeans import build_ivf
from ....scoring.neighbours.search import groups, nearest
from ....scoring.sample import place_in_group
from ....scoring.screen import Rows, Sample, Screen, centre_of, centred, even_count, learn_screen, near_count
from ....selection.pool import Columns, survivors, top_of
from ....storage.arrays import shared_arrays
from ....workers import Workers
from ...common.features import widths_of
from ...common.job_cache import JobCache, ivf_in
from ...common.words import passing_for_words, wanted_words
from ..screen_request import least_passing
from .chosen import Chosen, Embeddings, rows_with
from .small_encoder import stand_in_features

ROW_COLUMNS = ["id", *FEATURE_COLUMNS]


class Passing(NamedTuple):
    rows: Chosen
    """In each of the screen's files."""
    usual: int
    """About how many images reach the line unless a large budget lowers it."""


def passing_images(embeddings: Embeddings) -> Passing | None:
    """None if a screen would not pay."""
    run = embeddings.runs[0]
    workers = embeddings.workers
    files = embeddings_files(run, SCREEN)
    pool_size = sum(file.rows for file in files)
    if not pool_size:  # a part of a job array may have no share
        return None
    jobs = JobCache(workers, run.path(paths.SCREEN_JOBS))
    lessons = lessons_in(earlier_rounds(run))
    accepted = {image: label for image, label in lessons.items() if label != NOT_MINE}

    seed, labels = _own_images(run, embeddings, accepted)
    even = _drawn_evenly(workers, files, even_count(pool_size))
    near = _near(jobs, files, centre_of(even["small"]), seed.small, _near_quotas(run, labels, pool_size))
    sample = _sample(embeddings, files, even, near, accepted)
    blocks = widths_of(embeddings_files(run, "seed")[0].width, embeddings.encoding.features)
    with working("Learning the screen"):
        screen = learn_screen(seed, sample, pool_size, blocks, least_passing(run), jobs.nearest)
    found = None
    if screen and screen.embedded_share(len(sample.ids) / pool_size) < 1:
        always = np.union1d(sample.ids, id_numbers({*lessons, *_relied_on(run)}))
        if words := wanted_words(run, sorted(set(filter(None, labels)))):  # they may be unlike every seed image
            picked_before = sum(file.rows for file in embeddings_files(run, "earlier"))
            always = np.union1d(always, passing_for_words(run, workers, words, least_passing(run) + picked_before))
        passing = partial(_passing_rows, jobs.hand_over(screen.arrays() | {"always": always}))
        rows = [each for bundle in map_bundles("Screening the pool", workers, passing, files) for each in bundle]
        found = Passing(list(zip(files, rows, strict=True)), int(screen.usual * pool_size))
    jobs.discard()
    return found


def _own_images(run: Run, embeddings: Embeddings, accepted: dict[str, str]) -> tuple[Rows, list[str | None]]:
    """The seed images and the images that earlier rounds accepted, with the labels that `--want` may name."""
    main = read_all(run, "seed", ROW_COLUMNS)
    small = read_all(run, SCREEN_SEED, ROW_COLUMNS)
    labels = (run.settings.select.want and seed_label_names(run, for_selection=True)) or [None] * len(main)
    label_of = dict(zip(main["id"].to_pylist(), labels, strict=True)) | accepted
    if chosen := rows_with(run, embeddings.workers, accepted):
        main = pa.concat_tables([main, embeddings.rows(chosen, "Embedding answered images").select(ROW_COLUMNS)])
        small = pa.concat_tables([small, *embeddings.workers.map(_small_rows, chosen)])
    found, rows = under_both(small, main)
    ids = found["id"].to_pylist()
    # An earlier round may have had another pool, whose images cannot be counted on to be there still.
    others = read_all(run, "earlier", ROW_COLUMNS)
    others = others.filter(np.isin(ids_of(others), id_numbers(accepted.keys() - set(ids))))
    if len(others) and embeddings.encoding.others:
        features = features_of(others)
        stand_ins = stand_in_features(embeddings.encoding, features, others["embedding"].type.list_size)
        rows = Rows(np.concatenate([rows.small, stand_ins]), np.concatenate([rows.main, features]))
        ids += others["id"].to_pylist()
    return rows, [label_of[image] for image in ids]


def under_both(small: pa.Table, main: pa.Table) -> tuple[pa.Table, Rows]:
    """The ids and features of the images in both tables, in the order of `main`. A broken file may be in only one."""
    main = main.filter(pc.is_in(main["id"], small["id"].combine_chunks()))
    small = small.take(pc.index_in(main["id"], small["id"].combine_chunks()))
    return main.select(["id"]), Rows(features_of(small), features_of(main))


def _near_quotas(run: Run, labels: list[str | None], pool_size: int) -> np.ndarray:
    """How many pool images (S,) around each seed image join the sample. Those of a wanted class reach further."""
    quotas = np.full(len(labels), near_count(pool_size, len(labels)))
    names = np.array([folded(label or "") for label in labels])
    for name in filter(None, run.settings.select.want):
        if (is_wanted := names == folded(name)).any():
            quotas[is_wanted] += math.ceil(least_passing(run) / len(run.settings.select.want) / is_wanted.sum())
    return quotas


def _drawn_evenly(workers: Workers, files: list[EmbeddingsFile], count: int) -> Columns:
    """The `id`, `file`, `row` and `small` features of an even sample. It does not depend on the run's random seed."""
    keep = partial(top_of, "draw", count)
    drawn = survivors(map_bundles("Drawing a sample", workers, partial(_draw, count), files), keep)
    table = pa.concat_tables(workers.map(_small_rows, _by_file(files, drawn)))
    return drawn | {"small": features_of(table.sort_by("id"))}


def _draw(count: int, bundle: list[EmbeddingsFile]) -> Columns:
    blocks = (_places(file, file.read(["id"])) for file in bundle)
    drawn = (block | {"draw": uniform_by_id(block["id"], 0, "screen")} for block in blocks)
    return survivors(drawn, partial(top_of, "draw", count))


def _near(
    jobs: JobCache, files: list[EmbeddingsFile], centre: np.ndarray, seed: np.ndarray, quotas: np.ndarray
) -> Columns:
    """Each seed image's quota of the closest among the pool images whose nearest seed image it is."""
    z = centred(seed, centre)
    ivf = build_ivf(z, sum(file.rows for file in files), jobs.nearest)
    index_file = jobs.hand_over({"seed": z, "centre": centre, "quotas": quotas, **ivf._asdict()})
    found = map_bundles("Looking for the seed set's like", jobs.workers, partial(_near_in, index_file), files)
    return survivors(found, partial(_closest, quotas))


def _near_in(index_file: str, bundle: list[EmbeddingsFile]) -> Columns:
    index = shared_arrays(index_file)

    def measured(file: EmbeddingsFile) -> Columns:
        table = file.read(ROW_COLUMNS)
        cosines, rows = nearest(centred(features_of(table), index["centre"]), index["seed"], 1, ivf_in(index))
        return _places(file, table) | {"cosine": cosines[:, 0], "owner": rows[:, 0]}

    return survivors(map(measured, bundle), partial(_closest, index["quotas"]))


def _closest(quotas: np.ndarray, columns: Columns) -> np.ndarray:
    order = np.lexsort((columns["id"], -columns["cosine"]))
    owner = columns["owner"][order]
    return order[place_in_group(owner) < quotas[owner]]


def _sample(
    embeddings: Embeddings, files: list[EmbeddingsFile], even: Columns, near: Columns, accepted: Collection[str]
) -> Sample:
    """Both draws under both encoders, less the images that stand with the seed set."""
    chosen = _by_file(files, {name: np.concatenate([even[name], near[name]]) for name in ("file", "row")})
    main = embeddings.rows(chosen, "Embedding a sample")
    main = main.filter(~np.isin(ids_of(main), id_numbers(accepted)))
    found, rows = under_both(pa.concat_tables(embeddings.workers.map(_small_rows, chosen)), main)
    ids = ids_of(found)
    return Sample(rows, ids, np.isin(ids, even["id"]), np.isin(ids, near["id"]))


def _relied_on(run: Run) -> set[str]:
    """The answered images and the settled picks, which a new screen must not take away."""
    location = run.path(paths.SELECTION)
    has_picks = is_settled(run) and storage.exists(location)
    return {*all_answers(run), *(storage.read_table(location, ["id"])["id"].to_pylist() if has_picks else ())}


def _passing_rows(screen_file: str, bundle: list[EmbeddingsFile]) -> list[np.ndarray]:
    arrays = shared_arrays(screen_file)
    screen = Screen.from_arrays(arrays)
    passing = []
    for file in bundle:
        table = file.read(ROW_COLUMNS)
        passes = (screen.margins(features_of(table)) >= screen.line) | np.isin(ids_of(table), arrays["always"])
        passing.append(np.flatnonzero(passes).astype(np.int32))
    return passing


def _places(file: EmbeddingsFile, table: pa.Table) -> Columns:
    return {"id": ids_of(table), "file": np.full(file.rows, file.number), "row": np.arange(file.rows)}


def _by_file(files: list[EmbeddingsFile], images: Columns) -> Chosen:
    return [(files[number], np.unique(images["row"][members])) for number, members in groups(images["file"])]


def _small_rows(chosen: tuple[EmbeddingsFile, np.ndarray]) -> pa.Table:
    file, rows = chosen
    return file.read(ROW_COLUMNS).take(rows)
