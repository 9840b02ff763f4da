"""What the user asks of the picks: a condition on metadata, caps, and vetoes."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ... import storage
from ...data.annotations.matching import listed_ids
from ...data.annotations.metadata import MetadataTable
from ...data.annotations.where import Condition, parse_condition
from ...data.user_tables import column_name
from ...errors import InputError, unknown_name
from ...hashing import id_numbers, key_of
from ...progress import progress
from ...runfolder import paths
from ...runfolder.embeddings import SCREEN, EmbeddingsFile, embeddings_files, ids_of, named_images
from ...runfolder.labelling.spelling import folded
from ...runfolder.labelling.store import rejected_ids
from ...runfolder.record import Run, StageState
from ...storage import file_hash
from ...storage.arrays import write_arrays
from ...workers import Workers
from ..score import scores_file

SUGGESTED = frozenset({"suggested_label", "suggested_class", "confidence"})
"""Columns that come from the scores of a run with labels. The first two both hold the class's name."""
Cells = dict[str, dict[str, str]]
"""A user's metadata, by image id and column."""


@dataclass(frozen=True)
class Constraints:
    """The run's `--where` condition and `--max-per` caps."""

    run: Run
    limits: dict[str, int]
    """The most picks for one value, by metadata column."""
    key: str

    @classmethod
    def of(cls, run: Run) -> "Constraints":
        """Refuses what is wrong with the condition or the caps, as far as that shows without the images."""
        settings = run.settings.select
        if settings.where:
            parse_condition(settings.where)
        limits = {column_name(name): limit for name, limit in settings.max_per.items()}
        if len(limits) < len(settings.max_per):
            raise InputError("--max-per names one column twice. Give one cap for each.")
        if any(limit < 1 for limit in limits.values()):
            raise InputError("--max-per takes COLUMN=N with N at least 1, such as site=50.")
        metadata_hash = run.inputs.metadata and file_hash(run.inputs.metadata)
        return cls(run, limits, key_of(settings.where, limits, metadata_hash))

    @property
    def caps(self) -> dict[str, int]:
        """`limits`, by the name of the column in which a scan of the pool gives each image's group."""
        return {f"cap:{name}": limit for name, limit in self.limits.items()}

    def apply(
        self, workers: Workers, state: StageState, settled: Collection[str] = (), *, unscored: bool = False
    ) -> str | None:
        """Write which images meet the condition and their groups under each cap. Returns the folder, if any.

        A changed suggestion never rules out one of the `settled` ids. `unscored` is for the screen's files, which hold
        every pool image and know no suggestions.
        """
        run = self.run
        condition = parse_condition(run.settings.select.where) if run.settings.select.where else None
        if not (condition or self.limits or run.inputs.metadata):
            return None
        used = {*self.limits, *(condition.columns if condition else ())}
        seen = set(SUGGESTED if run.scored.classes else ())
        table: Cells = {}
        if run.inputs.metadata:
            table, unmatched = MetadataTable(run.inputs.metadata).values(named_images(run, "seed", "pool"))
            state.counts["metadata_rows_unmatched"] = unmatched
        folder = run.path(paths.CONSTRAINTS, state.key)
        storage.remove(folder)
        files = embeddings_files(run, SCREEN if unscored else "pool")
        bundles = workers.bundles(files, [file.rows for file in files])
        stay = id_numbers(settled if used & SUGGESTED else ())
        check = partial(_check_files, self, condition, sorted(used - SUGGESTED if unscored else used), stay, folder)
        results = workers.map(check, ([(file, _cells_of(file, table)) for file in bundle] for bundle in bundles))
        left_out = 0
        with progress("Checking the metadata", sum(file.rows for file in files)) as advance:
            for bundle, (columns, failed) in zip(bundles, results, strict=True):
                seen |= columns
                left_out += failed
                advance(sum(file.rows for file in bundle))
        unknown = sorted(used - seen)
        if SUGGESTED.intersection(unknown):
            raise _needs_classes(run, f"The column {min(SUGGESTED.intersection(unknown))}")
        if unknown:
            raise unknown_name("metadata column", unknown[0], seen)
        if condition:
            state.counts["failed_condition"] = left_out
        return folder


def _cells_of(file: EmbeddingsFile, table: Cells) -> Cells:
    """The part of a user's table that is about this file's images."""
    ids = file.read(["id"])["id"].to_pylist() if table else []
    return {image: table[image] for image in ids if image in table}


def _check_files(
    constraints: Constraints,
    condition: Condition | None,
    used: list[str],
    settled: np.ndarray,
    folder: str,
    bundle: list[tuple[EmbeddingsFile, Cells]],
) -> tuple[set[str], int]:
    """Write these files' flags and groups. Returns the columns that their images have, and how many fail."""
    run = constraints.run
    seen = set[str]()
    failed = 0
    for file, cells in bundle:
        table = file.read(["id", "metadata"])
        rows = json.loads(f"[{','.join(cell or '{}' for cell in table['metadata'].to_pylist())}]")
        if cells:
            rows = [row | cells.get(image, {}) for image, row in zip(table["id"].to_pylist(), rows, strict=True)]
        seen.update(*rows)
        if SUGGESTED.intersection(used) and run.scored.classes:
            rows = [suggested | row for suggested, row in zip(_suggestions(run, file), rows, strict=True)]
        stays = np.isin(ids_of(table), settled) if len(settled) else np.zeros(file.rows, bool)
        allowed = _meet(condition, rows) if condition else np.ones(file.rows, bool)
        allowed |= stays & bool(condition and condition.columns & SUGGESTED)
        groups = {cap: _groups(rows, name) for cap, name in zip(constraints.caps, constraints.limits, strict=True)}
        for name in SUGGESTED & constraints.limits.keys():
            groups[f"cap:{name}"] = np.where(stays, 0, groups[f"cap:{name}"])
        write_arrays(storage.join(folder, paths.constraints_name(file.name)), {"allowed": allowed} | groups)
        failed += int((~allowed).sum())
    return seen, failed


def _meet(condition: Condition, rows: list[dict[str, str]]) -> np.ndarray:
    """Whether each row meets the condition. Rows that agree in its columns are judged once."""
    columns = list(condition.columns)
    values = list(zip(*([row.get(column, "") for row in rows] for column in columns), strict=True))
    verdicts = {each: condition(dict(zip(columns, each, strict=True))) for each in dict.fromkeys(values)}
    return np.array([verdicts[each] for each in values], bool)


def wanted_classes(run: Run, words: Collection[str]) -> list[int]:
    """The numbers of the classes that `--want` names, besides the `words` to search for."""
    classes = run.scored.classes
    numbers = {folded(name): number for number, name in enumerate(classes)}
    others = set(map(folded, ["", *words]))
    names = [name for name in run.settings.select.want if folded(name) not in others]
    return [classes.index(name) if name in classes else numbers[folded(name)] for name in names]


def _needs_classes(run: Run, what: str) -> InputError:
    if run.inputs.seed_labels:
        return InputError(f"{what} needs suggested classes, which an older curate did not make. Start a new round.")
    return InputError(f"{what} needs classes. Give --seed-labels, or label some picks and start a round with --after.")


def _suggestions(run: Run, file: EmbeddingsFile) -> list[dict[str, str]]:
    scores = storage.read_table(scores_file(run, file), ["suggested_class", "confidence"])
    names = [*run.scored.classes, ""]  # so that -1 is no label
    return [
        {"suggested_label": names[number], "suggested_class": names[number], "confidence": f"{confidence:.6f}"}
        for number, confidence in zip(*scores.to_pydict().values(), strict=True)
    ]


def reject(run: Run, lists: Sequence[str]) -> None:
    """Add the pool images that a user's lists name to the run's vetoes."""
    ids = set(rejected_ids(run)).union(*(listed_ids(each, named_images(run, "pool")) for each in lists))
    storage.write_table(run.path(paths.REJECTED), pa.table({"id": pa.array(sorted(ids), pa.string())}))


def _groups(rows: list[dict[str, str]], column: str) -> np.ndarray:
    """A hash of each row's value, in any letter case; 0 where it has none."""
    values = [row.get(column, "").strip().casefold() for row in rows]
    codes = {value: key_of(value) if value else "0" * 16 for value in set(values)}
    return id_numbers(codes[value] for value in values)
