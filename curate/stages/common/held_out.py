"""Held-out images: those of the seed set and the picks that are, or copy, an excluded or test image.

Nothing trains on them and nothing exports them.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import storage
from ...data.samples import Sample, Skipped, Unit
from ...errors import CurateError
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.embeddings import SCREEN, embeddings_files, no_rows, read_all, read_images, refs_of, vectors_of
from ...runfolder.record import Run, StageState
from ...scoring.filters.copies import ByEmbedding
from ...scoring.neighbours.search import nearest, quantise
from .exclusions import is_gone, units_today
from .medium import medium_of
from .signed import SIGNED_COLUMNS, originals_in, signed

COLUMNS = [*SIGNED_COLUMNS, "embedding"]
SEED_MODEL = "seed-model"
"""Stands for a stage's name in the record of what the seed-trained model was kept from."""
SAMPLE_ROWS = 1024


def held_out(run: Run) -> set[str]:
    """The ids of the held-out seed images and picks."""
    return held_out_seed(run) | held_out_picks(run)


def held_out_seed(run: Run) -> set[str]:
    if not _locations(run):
        return set()
    ids = read_images(run, "seed", ["id"])["id"].to_pylist()
    return held_out_among(run, _locations(run), ids, lambda: read_images(run, "seed", COLUMNS))


def held_out_seed_rows(run: Run) -> set[str]:
    """The ids of the held-out seed images and of their objects."""
    images = held_out_seed(run)
    rows = read_all(run, "seed", ["id", "image"]).to_pylist() if images else []
    return images | {row["id"] for row in rows if row["image"] in images}


def held_out_picks(run: Run, ids: Collection[str] | None = None) -> set[str]:
    """Those among the pool images with these ids, or else among the run's picks."""
    if not _locations(run):
        return set()
    if ids is None:
        ids = storage.read_table(run.path(paths.SETTLED), ["id"])["id"].to_pylist()[: run.selected.picks]
    role, columns = (SCREEN, SIGNED_COLUMNS) if run.embedded.screened_out else ("pool", COLUMNS)
    return held_out_among(run, _locations(run), ids, lambda: rows_with_ids(run, role, ids, columns))


def held_out_among(run: Run, locations: Sequence[str], ids: Collection[str], rows: Callable[[], pa.Table]) -> set[str]:
    """Which of these images copy one that `locations` hold today. `rows` gives their signed table, if need be."""
    if not (locations and ids):
        return set()
    units = units_today(run, locations)
    any_gone = any(map(is_gone, locations))
    embedded = [file.content for file in embeddings_files(run, "exclude")] if any_gone else []
    answer = run.path(paths.HELD_OUT, f"{key_of([unit.key for unit in units], embedded, sorted(set(ids)))}.json")
    if not storage.exists(answer):
        images = rows()
        with_pixels = images.select(SIGNED_COLUMNS).drop_null()
        originals = _originals(run, units, keep_embedded=any_gone)
        found = with_pixels["id"].filter(pa.array(originals_in(originals, with_pixels) >= 0)).to_pylist()
        if "embedding" in images.column_names and (len(with_pixels) < len(images) or any(u.stored for u in units)):
            found += _by_embedding(run, images)
        found += medium_of(run.settings.encoder).copies(refs_of(images), samples_in(units))
        storage.write_json(answer, sorted(set(found)))
    return set(storage.read_json(answer))


def rows_with_ids(run: Run, role: str, ids: Collection[str], columns: Sequence[str]) -> pa.Table:
    wanted = pa.array(list(ids), pa.string())
    tables = (file.read(columns) for file in embeddings_files(run, role))
    found = [table.filter(pc.is_in(table["id"], wanted)) for table in tables]
    return pa.concat_tables(found) if found else no_rows(run).select(list(columns))


def without_ids(rows: pa.Table, ids: Collection[str]) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["id"], pa.array(list(ids), pa.string()))))


def key_without(run: Run, stage: str, key: str, *, with_seed: bool = True) -> str:
    """A stage's key, changed if it must leave images out."""
    late_test_set = len(_locations(run)) > len(run.inputs.exclude)
    finished_earlier = run.is_done(stage) and run.stages[stage].key == key and not storage.exists(_record(run, stage))
    if finished_earlier and not late_test_set:  # by a release that held nothing out: an upgrade redoes no work
        return key
    ids = held_out(run) if with_seed else held_out_picks(run)
    return key_of(key, sorted(ids)) if ids else key


def leave_out(run: Run, stage: str, state: StageState, *, with_seed: bool = True) -> set[str]:
    """The ids that a stage which starts its work must leave out. They are recorded, and `state` gets a note."""
    seed = held_out_seed(run) if with_seed else set()
    picks = held_out_picks(run)
    _note(state, seed, picks)
    record_left_out(run, stage, seed | picks)
    return seed | picks


def arms_without(run: Run, arms: dict[str, list[pa.Table]], state: StageState) -> dict[str, list[pa.Table]]:
    """Sets of picks less those that are held out. `state` gets a note of them, and of such seed images."""
    ids = {image for tables in arms.values() for table in tables for image in table["id"].to_pylist()}
    picks = held_out_picks(run, ids)
    _note(state, held_out_seed(run), picks)
    return {name: [without_ids(table, picks) for table in tables] for name, tables in arms.items()}


def _note(state: StageState, seed: Collection[str], picks: Collection[str]) -> None:
    for ids, what in ((seed, "seed images"), (picks, "picks")):
        if ids:
            state.note(f"{len(ids):,} {what} are excluded or test images, or copies of them, and were left out.")


def record_left_out(run: Run, stage: str, ids: Collection[str]) -> None:
    storage.write_json(_record(run, stage), sorted(ids))


def left_out_by(run: Run, stage: str) -> set[str]:
    """The ids that a stage is known to have left out when it last worked."""
    record = _record(run, stage)
    return set(storage.read_json(record)) if storage.exists(record) else set()


def samples_in(units: Sequence[Unit]) -> Iterator[Sample]:
    """The images of these units. One that is out of reach cannot be checked, so it stops the command."""
    for unit in units:
        for item in () if unit.stored else unit.read():
            if isinstance(item, Sample):
                yield item
            elif isinstance(item, Skipped) and item.retry:
                raise CurateError(f"The image {item.source} {item.member} is out of reach: {item.reason}")


def _locations(run: Run) -> list[str]:
    """The excluded sets, and a test set that was first given to `evaluate` or `compare`."""
    test_set = run.inputs.eval_test
    return [*run.inputs.exclude, *([test_set] if test_set and test_set not in run.inputs.exclude else [])]


def _record(run: Run, stage: str) -> str:
    return run.path(paths.HELD_OUT, f"{stage}.json")


def _originals(run: Run, units: Sequence[Unit], *, keep_embedded: bool) -> pa.Table:
    """The signed table of these units. Images that were embedded as excluded are not decoded again."""
    known = read_all(run, "exclude", SIGNED_COLUMNS).drop_null() if run.is_done("embed") else signed([])
    places = {
        ref: row for row, ref in enumerate(zip(*known.select(["id", "source"]).to_pydict().values(), strict=True))
    }
    rows = set(places.values()) if keep_embedded else set()

    def new_samples() -> Iterator[Sample]:
        for sample in samples_in(units):
            if (sample.ref.id, sample.ref.source) in places:
                rows.add(places[sample.ref.id, sample.ref.source])
            else:
                yield sample

    new = signed(new_samples())
    return pa.concat_tables([new, known.take(pa.array(sorted(rows), pa.int64()))]).sort_by("id")


def _by_embedding(run: Run, images: pa.Table) -> list[str]:
    """The ids of those that copy an excluded image, by the rule for stored embeddings."""
    excluded = read_all(run, "exclude", ["embedding"])
    if not len(excluded):
        return []
    is_copy = copies_by_embedding(run, vectors_of(images), vectors_of(excluded))
    return np.array(images["id"].to_pylist())[is_copy].tolist()


def copies_by_embedding(run: Run, ours: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Which of these unit rows (N, D) copy one of the `originals`."""
    seed = vectors_of(read_all(run, "seed", ["embedding"]).slice(0, SAMPLE_ROWS))
    cosines = nearest(quantise(ours), quantise(originals), 1)[0][:, 0]
    return cosines >= ByEmbedding.from_samples(seed, ours[:SAMPLE_ROWS]).floor
