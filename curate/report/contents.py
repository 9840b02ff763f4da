"""What the page shows of a selection, as plain values of bounded size."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..hashing import id_strings
from ..runfolder import paths
from ..runfolder.embeddings import NAMED_COLUMNS, embeddings_files, read_all, vectors_of
from ..runfolder.record import Run
from ..selection.pool import Columns, take
from ..stages.select.pool import StoredPool
from ..stages.select.stage import PICK_SCORES
from ..storage.parquet import pieces_of, rows_at
from ..workers import Workers
from . import charts
from .outcomes import Concepts, Fate, Reasons, clipped, filtered_reason
from .pool_stats import ASKED_FOR, FOR_MAP, SCORES, histogram, pool_stats_of
from .thumbnails import Gallery, short_name

PICKS = 2000
CONCEPTS = 100
CHARTED_CONCEPTS = 150
SEED_EXAMPLES = 3
PICK_EXAMPLES = 4
UNFILLED = 24
FILTERED_EXAMPLES = 6
SKIPPED_EXAMPLES = 20
MAP_SEED = 300
MAP_PICKS = 300
LEAST_MAPPED = 8

Card = dict[str, Any]
"""An image on the page: its `picture` number, its `name`, and whatever is said of it."""


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` of the rows from 0 to `count`, evenly spaced, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def listed_ranks(count: int) -> np.ndarray:
    """The ranks of the picks to list: all if they fit, or else the best and as many spread over the rest."""
    best = min(count, PICKS // 2)
    return np.concatenate([np.arange(best), best + spread(count - best, PICKS - best)])


class Contents:
    """Reads a run whose picks are current. `gather` gives the values that the templates are filled with."""

    def __init__(self, run: Run, workers: Workers, labels: list[str | None] | None) -> None:
        self.run = run
        self.workers = workers
        self.gallery = Gallery()
        self.concepts = Concepts.of(run, labels)
        self.reasons = Reasons(run, self.concepts)
        self.pool = StoredPool(run, workers)
        self.seed = read_all(run, "seed", [*NAMED_COLUMNS, "embedding"])
        self.selection = storage.read_table(
            run.path(paths.SELECTION), ["concept", "on_target", "nearest_seed_id", *SCORES, *PICK_SCORES]
        )
        self.nearest_seed = pc.index_in(self.selection["nearest_seed_id"], self.seed["id"]).to_numpy()
        self.filtered = _filtered_examples(run)
        asked_for = [row[name] for row in self.filtered for name in ("id", "copy_of") if row[name]]
        self.stats = pool_stats_of(run, workers, len(self.concepts.sizes), asked_for)
        self.order = np.argsort(-self.concepts.sizes, kind="stable")[: np.count_nonzero(self.concepts.sizes)]
        """The concepts that have seed images, from common to rare."""
        on_target = self.selection["on_target"].to_numpy()
        self.pick_concepts = np.where(on_target, self.selection["concept"].to_numpy(), -1)
        self.added = np.bincount(self.pick_concepts[on_target], minlength=len(self.concepts.sizes))

    def gather(self) -> dict[str, Any]:
        listed = self.order[spread(len(self.order), CONCEPTS)]
        examples = {int(c): np.flatnonzero(self.pick_concepts == c)[:PICK_EXAMPLES] for c in listed}
        ranks_with_cards = np.unique(np.concatenate([listed_ranks(len(self.selection)), *examples.values()]))
        picks, embeddings = self._picks(ranks_with_cards)
        charted = self.order[spread(len(self.order), CHARTED_CONCEPTS)]
        titles = [f"{self.concepts.names[c]}: {self.concepts.sizes[c]:,} + {self.added[c]:,}" for c in charted]
        by_rank = {pick["rank"]: pick for pick in picks}
        ranks = np.arange(1, len(self.selection) + 1)
        unfilled = [c for c in self.order[::-1] if self.concepts.rare[c] and not self.stats.supply[c]]
        contents = {
            "fates": {fate.name.lower(): int(self.stats.fates[fate]) for fate in Fate},
            "picks": picks,
            "off_target_picks": int((self.pick_concepts < 0).sum()),
            "rare_picks": int(self.added[self.concepts.rare].sum()),
            "rare_seed": int(self.concepts.sizes[self.concepts.rare].sum()),
            "concept_count": len(self.order),
            "concepts": [self._concept(c) | {"picks": [by_rank[r] for r in rows]} for c, rows in examples.items()],
            "concept_names": [(int(c), self.concepts.names[c]) for c in self.order if self.added[c]][:PICKS],
            "sizes": charts.stacks(self.concepts.sizes[charted], self.added[charted]) | {"titles": titles},
            "unfilled_count": len(unfilled),
            "unfilled": [self._concept(c) for c in unfilled[:UNFILLED]],
            "passed_over": {fate.name.lower(): self._passed_over(fate) for fate in Fate if fate > Fate.FILTERED},
            "filtered": self._filtered(),
            "skipped": _skipped(self.run),
            "histograms": {
                name: charts.histograms(pool, histogram(self.selection[name].to_numpy()))
                for name, pool in zip(SCORES, self.stats.histograms, strict=True)
            },
            "curves": {name: charts.line(ranks, self.selection[name].to_numpy()) for name in ("gain", "diversity")},
            "map": self._map(picks, embeddings),
        }
        pictures = self.gallery.pictures(self.run, self.workers)
        gone = sum(bool(ref.locator) and not data for (ref, _), data in zip(self.gallery.crops, pictures, strict=True))
        return contents | {"pictures": pictures, "pictures_gone": gone}

    def _seed_images(self, rows: np.ndarray) -> list[Card]:
        return [self.gallery.add(row) for row in self.seed.select(NAMED_COLUMNS).take(rows).to_pylist()]

    def _picks(self, ranks: np.ndarray) -> tuple[list[Card], np.ndarray]:
        """The cards and the embeddings of the picks of these ranks."""
        if not len(ranks):
            return [], np.empty((0, self.pool.width), np.float32)
        table = rows_at(self.run.path(paths.SETTLED), [*NAMED_COLUMNS, "embedding"], ranks)
        seeds = self._seed_images(self.nearest_seed[ranks])
        rows = table.select(NAMED_COLUMNS).to_pylist(), self.selection.take(ranks).to_pylist()
        picks = [
            self.gallery.add(row)
            | {name: None if scores[name] is None else float(f"{scores[name]:.4g}") for name in (*SCORES, *PICK_SCORES)}
            | {"id": row["id"], "rank": rank, "concept": int(self.pick_concepts[rank]), "seed": seed}
            | {"reason": self.reasons.of(Fate.PICKED, scores)}
            for rank, seed, row, scores in zip(ranks.tolist(), seeds, *rows, strict=True)
        ]
        return picks, vectors_of(table)

    def _concept(self, concept: int) -> dict[str, Any]:
        """A concept's counts and seed examples: the most typical, those nearest its best picks, then more typical."""
        rows = np.flatnonzero(self.concepts.of_seed == concept)[:1024]
        members = vectors_of(self.seed.select(["embedding"]).take(rows))
        typical = rows[np.argsort(-members @ members.mean(axis=0), kind="stable")[:SEED_EXAMPLES]]
        near = self.nearest_seed[np.flatnonzero(self.pick_concepts == concept)[:PICK_EXAMPLES]]
        examples = dict.fromkeys([typical[0], *near[self.concepts.of_seed[near] == concept], *typical])
        return {
            "number": int(concept),
            "name": self.concepts.names[concept],
            "rare": bool(self.concepts.rare[concept]),
            "size": int(self.concepts.sizes[concept]),
            "added": int(self.added[concept]),
            "supply": int(self.stats.supply[concept]),
            "seed": self._seed_images(np.array(list(examples)[:SEED_EXAMPLES])),
        }

    def _pool_rows(self, images: Columns) -> list[dict[str, Any]]:
        return self.pool.rows(images, NAMED_COLUMNS).to_pylist() if len(images["id"]) else []

    def _passed_over(self, fate: Fate) -> list[Card]:
        images = self.stats.group(fate)
        return [
            self.gallery.add(row) | {"reason": self.reasons.of(fate, take(images, number))}  # type: ignore[arg-type]
            for number, row in enumerate(self._pool_rows(images))
        ]

    def _filtered(self) -> list[dict[str, Any]]:
        """For each reason its count and examples, copies beside their originals."""
        asked = self.stats.group(ASKED_FOR)
        rows = {"pool": dict(zip(id_strings(asked["id"]), self._pool_rows(asked), strict=True))}
        role_of_original = {"copy": "pool", "seed copy": "seed", "earlier round": "earlier", "excluded copy": "exclude"}
        examples = defaultdict(list)
        for row in self.filtered:
            example = {"image": self.gallery.add(rows["pool"][row["id"]])}
            if row["copy_of"]:
                role = role_of_original[row["reason"]]
                if role not in rows:
                    rows[role] = _with_ids(self.run, role, [each["copy_of"] for each in self.filtered])
                example["original"] = self.gallery.add(rows[role][row["copy_of"]])
            examples[row["reason"]].append(example)
        return [
            {"reason": reason, "text": filtered_reason(reason), "count": count, "examples": examples[reason]}
            for reason, count in self.run.scored.filtered.items()
            if count
        ]

    def _map(self, picks: list[Card], embeddings: np.ndarray) -> dict[str, list[tuple]] | None:
        """Points by set: x, y, and the picture's number if the page has one anyway."""
        pick_rows = spread(len(picks), MAP_PICKS)
        # A plain sample of the seed set would miss its rare images, and leave their picks standing alone.
        near = self.nearest_seed[[picks[row]["rank"] for row in pick_rows]]
        seed_rows = np.union1d(spread(len(self.seed), MAP_SEED), near)
        seed = self.seed.take(seed_rows)
        others = self.pool.embeddings(self.stats.group(FOR_MAP))
        if len(seed) + len(others) + len(pick_rows) < LEAST_MAPPED:
            return None
        points = iter(charts.flat_map(np.concatenate([others, vectors_of(seed), embeddings[pick_rows]])).tolist())
        numbers = {ref.id: number for number, (ref, _) in enumerate(self.gallery.crops)}
        pictures: dict[str, list[int | None]] = {
            "pool": [None] * len(others),
            "seed": [numbers.get(image) for image in seed["id"].to_pylist()],
            "picks": [picks[row]["picture"] for row in pick_rows],
        }
        return {name: [(*next(points), number) for number in found] for name, found in pictures.items()}


def _filtered_examples(run: Run) -> list[dict[str, Any]]:
    """For each reason the images with the lowest ids, which are a random sample."""
    kept: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for table in pieces_of(run.path(paths.FILTERED), ["id", "reason", "copy_of"]):
        for reason in pc.unique(table["reason"]).to_pylist():
            rows = table.filter(pc.equal(table["reason"], reason)).sort_by("id").slice(0, FILTERED_EXAMPLES)
            kept[reason] = sorted(kept[reason] + rows.to_pylist(), key=lambda row: row["id"])[:FILTERED_EXAMPLES]
    return [row for rows in kept.values() for row in rows]


def _with_ids(run: Run, role: str, ids: list[str]) -> dict[str, dict[str, Any]]:
    tables = (file.read(NAMED_COLUMNS) for file in embeddings_files(run, role))
    found = (table.filter(pc.is_in(table["id"], pa.array(ids, pa.string()))) for table in tables)
    return {row["id"]: row for table in found for row in table.to_pylist()}


def _skipped(run: Run) -> list[dict[str, str]]:
    for table in pieces_of(run.path(paths.SKIPPED), ["source", "member", "reason", "set"]):
        return [
            {"name": short_name(row["source"], row["member"]), "set": row["set"], "reason": clipped(row["reason"], 300)}
            for row in table.slice(0, SKIPPED_EXAMPLES).to_pylist()
        ]
    return []
