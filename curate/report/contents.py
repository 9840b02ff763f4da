"""What the page shows of a selection, as plain values of bounded size. Images appear as keys of `images`."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pyarrow.compute as pc
from jinja2.utils import htmlsafe_json_dumps

from .. import storage
from ..hashing import id_strings
from ..runfolder import paths
from ..runfolder.embeddings import NAMED_COLUMNS, vectors_of
from ..runfolder.record import Run
from ..selection.pool import take
from ..stages.select.pool import StoredPool
from ..storage.parquet import rows_at
from ..workers import Workers
from . import charts, turned_down
from .gallery import Gallery
from .outcomes import SCORE_MEANINGS, Concepts, Fate, filtered_reason
from .pool_stats import FOR_MAP, LEFT_OF, SCORES, histogram, pool_stats_of
from .screened_out import add_screened_out
from .thumbnails import thumbnails

PAGE_BYTES = 13_000_000
"""For the contents with their pictures. That leaves 2 MB of the page's 15 for its markup."""
PICKS = 2000
LEADING_PICKS = 200
CONCEPTS = 100
UNFILLED = 40
SEED_EXAMPLES = 3
PICK_EXAMPLES = 4
WORD_EXAMPLES = 8
STRAY_EXAMPLES = 36
MAP_SEED = 300
MAP_PICKS = 300
LEAST_MAPPED = 8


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
        self.concepts = concepts = Concepts.of(run, labels)
        self.gallery = Gallery(run, concepts)
        self.pool = StoredPool(run, workers)
        columns = ["concept", "on_target", "nearest_seed_id", "suggested_label", "words", *SCORE_MEANINGS]
        self.selection = storage.read_table(run.path(paths.SELECTION), columns)
        self.nearest_seed = pc.index_in(self.selection["nearest_seed_id"], self.gallery.seed["id"]).to_numpy()
        self.first_replacement = len(self.selection) - run.selected.replacements
        on_target = self.selection["on_target"].to_numpy()
        self.pick_concepts = np.where(on_target, self.selection["concept"].to_numpy(), -1)
        self.added = np.bincount(self.pick_concepts[on_target], minlength=len(concepts.sizes))
        order = np.lexsort((-self.added, concepts.sizes))
        self.order = order[concepts.sizes[order] > 0]
        """The concepts that have seed images, the rarest first."""
        self.unfilled = self.order[concepts.rare[self.order] & (self.added[self.order] == 0)]
        listed = np.union1d(self.order[spread(len(self.order), CONCEPTS)], self.unfilled[:UNFILLED])
        self.listed = self.order[np.isin(self.order, listed)]
        self.filtered = turned_down.filtered_examples(run)
        asked_for = [row[name] for row in self.filtered for name in ("id", "copy_of") if row[name]]
        self.stats = pool_stats_of(run, workers, concepts, self.listed, asked_for)

    def gather(self) -> dict[str, Any]:
        concepts = self.concepts
        count = len(self.selection)
        examples = {int(c): np.flatnonzero(self.pick_concepts == c)[:PICK_EXAMPLES] for c in self.listed}
        replacements = np.arange(self.first_replacement, count)[:LEADING_PICKS]
        by_words = {text: self._earned_by(text)[:WORD_EXAMPLES] for text in self.run.selected.words}
        ranks = np.unique(np.concatenate([listed_ranks(count), replacements, *examples.values(), *by_words.values()]))
        picks, embeddings = self._picks(ranks)
        groups = self._pool_examples()
        screened_out = add_screened_out(self.run, self.workers, self.gallery, self.filtered)
        turned_down.link_originals(self.run, self.gallery, self.filtered)
        listed = [
            self._concept(concept)
            | {"picks": [picks[rank] for rank in rows], "left": groups.get(LEFT_OF + concept, [])}
            for concept, rows in examples.items()
        ]
        strays = [self.gallery.add_seed(int(row)) for row in np.flatnonzero(concepts.stray)[:STRAY_EXAMPLES]]
        self.gallery.link_seed_images()
        shown = {card.get("concept") for card in self.gallery.cards.values()}
        picked = {int(self.pick_concepts[rank]) for rank in picks}
        turns = np.arange(1, count + 1)
        contents = {
            "images": self.gallery.cards,
            "picks": list(picks.values()),
            "words": [
                {"text": text, "count": self.run.selected.words[text], "picks": [picks[rank] for rank in rows]}
                for text, rows in by_words.items()
            ],
            "fates": {fate.name.lower(): int(self.stats.fates[fate]) for fate in Fate},
            "filtered_counts": turned_down.filtered_counts(self.run),
            "off_target_picks": int((self.pick_concepts < 0).sum()),
            "rare_picks": int(self.added[concepts.rare].sum()),
            "rare_seed": int(concepts.sizes[concepts.rare].sum()),
            "seed_rows": len(concepts.of_seed),
            "rare_count": int(concepts.rare.sum()),
            "rare": [int(c) for c in self.order if c in shown and concepts.rare[c]],
            "largest_rare": int(concepts.sizes[concepts.rare].max(initial=0)),
            "concept_count": len(self.order),
            "concepts": listed,
            "strays": strays,
            "stray_count": int(concepts.stray.sum()),
            "concept_names": {str(c): concepts.names[c] for c in self.order if c in shown},
            "picked_concepts": [int(c) for c in self.order if c in picked],
            "unfilled_count": len(self.unfilled),
            "passed_over": {fate.name.lower(): groups.get(fate, []) for fate in Fate if fate > Fate.FILTERED},
            "why_passed_over": self.gallery.say(self.gallery.reasons.why_unchosen),
            "screened_out": {"count": self.run.scored.screened_out, "examples": screened_out},
            "filtered": self._filtered(),
            "skipped": turned_down.skipped_examples(self.run),
            "histograms": {
                name: charts.histograms(pool, histogram(self.selection[name].to_numpy()))
                for name, pool in zip(SCORES, self.stats.histograms, strict=True)
            },
            "curves": {name: charts.line(turns, self.selection[name].to_numpy()) for name in ("gain", "diversity")},
            "map": self._map(picks, embeddings),
        }
        wanted = self.gallery.wanted
        text_bytes = len(htmlsafe_json_dumps([contents, list(wanted)]))
        pictures = thumbnails(self.run, self.workers, wanted, (PAGE_BYTES - text_bytes) * 3 // 4)  # Base64 adds a third
        pictured = {key: card for key, card in self.gallery.cards.items() if key in wanted}
        gone = sum(bool(wanted[key].ref.locator) and key not in pictures for key in pictured)
        # The served page shows the originals of its examples. Their places are never put into a page.
        refs = {key: astuple(wanted[key].ref) for key, card in pictured.items() if "rank" not in card}
        return contents | {"pictures": pictures, "pictures_gone": gone, "refs": refs}

    def _earned_by(self, text: str) -> np.ndarray:
        """The ranks of the picks for these words."""
        earned = self.selection["words"].to_pylist() if self.run.selected.words[text] else []
        return np.flatnonzero([words == text for words in earned])

    def _picks(self, ranks: np.ndarray) -> tuple[dict[int, str], np.ndarray]:
        """The keys, by rank, and the embeddings of the picks of these ranks."""
        if not len(ranks):
            return {}, np.empty((0, self.pool.width), np.float32)
        table = rows_at(self.run.path(paths.SETTLED), [*NAMED_COLUMNS, "embedding"], ranks)
        cards = self.gallery.picked(ranks, self.selection.take(ranks), self.first_replacement)
        keys = self.gallery.add_pool(table, cards, self.nearest_seed[ranks], LEADING_PICKS)
        return dict(zip(ranks.tolist(), keys, strict=True)), vectors_of(table)

    def _pool_examples(self) -> dict[int, list[str]]:
        """The keys of the images that the pass over the pool kept, by group. Each file is read once for all."""
        images = take(self.stats.images, self.stats.images["group"] != FOR_MAP)
        if not len(images["id"]):
            return {}
        dropped = {row["id"]: row["reason"] for row in self.filtered}
        cards = []
        for number, image in enumerate(id_strings(images["id"])):
            scores = {name: values[number] for name, values in images.items()}
            if scores["fate"] != Fate.FILTERED:
                cards.append(self.gallery.scored(Fate(scores["fate"]), scores))
            else:
                cards.append({"reason": filtered_reason(dropped.get(image, "a copy or junk"))})
        table = self.pool.rows(images, [*NAMED_COLUMNS, "embedding"])
        keys = self.gallery.add_pool(table, cards, images["nearest_seed"])
        groups: dict[int, list[str]] = {}
        for group, key in zip(images["group"].tolist(), keys, strict=True):
            groups.setdefault(group, []).append(key)
        return groups

    def _concept(self, concept: int) -> dict[str, Any]:
        """A concept's counts and seed examples: the most typical, those nearest its best picks, then more typical."""
        rows = np.flatnonzero(self.concepts.of_seed == concept)[:1024]
        members = self.gallery.seed_vectors[rows]
        typical = rows[np.argsort(-members @ members.mean(axis=0), kind="stable")[:SEED_EXAMPLES]]
        near = self.nearest_seed[np.flatnonzero(self.pick_concepts == concept)[:PICK_EXAMPLES]]
        examples = dict.fromkeys([typical[0], *near[self.concepts.of_seed[near] == concept], *typical])
        counts = self.stats.by_concept[concept]
        return {
            "number": concept,
            "name": self.concepts.names[concept],
            "rare": bool(self.concepts.rare[concept]),
            "size": int(self.concepts.sizes[concept]),
            "added": int(self.added[concept]),
            "unchosen": int(counts[Fate.COMMON] + counts[Fate.OUTRANKED]),
            "why_not_more": self.gallery.say(self.gallery.reasons.why_not_more(counts)),
            "seed": [self.gallery.add_seed(int(row)) for row in list(examples)[:SEED_EXAMPLES]],
        }

    def _filtered(self) -> list[dict[str, Any]]:
        return [
            {"reason": reason, "title": self.gallery.say(turned_down.filtered_title(reason)), "count": count}
            | {"examples": [f"pool/{row['id']}" for row in self.filtered if row["reason"] == reason]}
            for reason, count in self.run.scored.filtered.items()
            if count
        ]

    def _map(self, picks: dict[int, str], embeddings: np.ndarray) -> dict[str, list[tuple]] | None:
        """Points by set: x, y, and the image's key if the page has it anyway."""
        pick_rows = spread(len(picks), MAP_PICKS)
        ranks = np.array(list(picks), int)[pick_rows]
        # A plain sample of the seed set would miss its rare images, and leave their picks standing alone.
        seed = self.gallery.seed.take(np.union1d(spread(len(self.gallery.seed), MAP_SEED), self.nearest_seed[ranks]))
        others = self.stats.group(FOR_MAP)
        if len(seed) + len(others["id"]) + len(pick_rows) < LEAST_MAPPED:
            return None
        vectors = np.concatenate([self.pool.embeddings(others), vectors_of(seed), embeddings[pick_rows]])
        points = iter(charts.flat_map(vectors).tolist())
        keys = {
            "pool": [f"pool/{image}" for image in id_strings(others["id"])],
            "seed": [f"seed/{image}" for image in seed["id"].to_pylist()],
            "picks": [picks[rank] for rank in ranks],
        }
        cards = self.gallery.cards
        return {name: [(*next(points), key if key in cards else None) for key in found] for name, found in keys.items()}
