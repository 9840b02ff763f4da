"""What became of each pool image and why, in the words that the report and `curate explain` share."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.user_tables import column_name
from ..errors import InputError
from ..hashing import id_numbers
from ..progress import log
from ..runfolder import paths
from ..runfolder.embeddings import EmbeddingsFile, embeddings_files, ids_of
from ..runfolder.record import Run
from ..runfolder.seed_labels import seed_label_names
from ..selection.own_rule import WHY_PASSED_OVER, WHY_PICKED
from ..selection.strategies import STRATEGIES
from ..stages.score import fitted_of, scores_file
from ..stages.select.constraints import Constraints, rejected_ids
from ..stages.select.table import held_back_in
from ..storage.arrays import read_arrays

LABEL_LENGTH = 48
SCORE_MEANINGS = {
    "proximity": "How strongly it is tied to the seed set, from 0 to 1",
    "rarity": "From 0 to 1: the higher, the fewer seed images lie right around it",
    "seed_similarity": "How like its nearest seed image it is; 1 is identical",
    "ecle": "How hard the model finds it to recognise in altered views",
    "diversity": "How far it lies from the nearest image chosen before it",
    "gain": "What it was worth at the moment it was picked",
    "confidence": "How likely its suggested label is to be right, from 0 to 1",
    "match": "How well it fits the words that earned it, from 0 to 1",
}
"""By column of `selection.parquet` and `picks.csv`. The page and `explain` call the scores by these same names."""

FILTERED = {
    "copy": "A copy of another pool image, which was kept instead.",
    "seed copy": "A copy of a seed image, which you already have.",
    "earlier round": "Picked or vetoed in an earlier round, or a copy of such an image.",
    "excluded copy": "A copy of an excluded or test image, perhaps cropped or edited, so it is never picked.",
    "junk: tiny": "Junk: too small to show anything.",
    "junk: flat": "Junk: one flat colour.",
    "junk: noise": "Junk: nothing but noise.",
}
SCREENED_OUT = "To the small encoder it looks unrelated to your images, so the main encoder never scored it."
STRAY = (
    "It is unlike all your other images, so nothing was picked for it. If it belongs, label it or add another like it."
)


class Fate(IntEnum):
    """What became of a pool image. It has the first of these that applies."""

    PICKED = 0
    FILTERED = 1
    VETOED = 2
    FAILS_CONDITION = 3
    OFF_TARGET = 4
    CAPPED = 5
    COMMON = 6
    OUTRANKED = 7
    """It looks like a rare concept, where `COMMON` looks like a common one."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(text: str, length: int) -> str:
    """Keeps the end, which is what tells paths apart."""
    return text if len(text) <= length else "…" + text[1 - length :]


def filtered_reason(reason: str) -> str:
    return FILTERED.get(reason, f"Left out before picking: {reason}.")


def labels_if_there(run: Run) -> list[str | None] | None:
    """The seed rows' labels. They only name things here, so a table that has since gone stops nothing."""
    try:
        return seed_label_names(run)
    except InputError as error:
        log.warning(f"Concepts go by number, since the seed labels cannot be read. {error}")
        return None


@dataclass(frozen=True)
class Concepts:
    """The seed set's concepts, by their number in the `concept` column.

    Strays, the seed images that the fit left out, have a number too. Here it has no images, and so is no concept.
    """

    of_seed: np.ndarray  # (S,)
    sizes: np.ndarray  # (K,) seed images
    names: list[str]
    stray: np.ndarray  # (S,)

    @classmethod
    def of(cls, run: Run, labels: list[str | None] | None) -> "Concepts":
        """A concept is named after the label that most of its images have, or else by its number."""
        fitted = fitted_of(run)
        of_seed = fitted.seed_concept
        sizes = np.bincount(of_seed[~fitted.seed_stray], minlength=of_seed.max() + 1)
        labelled = {number: clipped(name, LABEL_LENGTH) for number, name in enumerate(run.scored.classes)}
        for (concept, label), count in Counter(zip(of_seed.tolist(), labels or (), strict=False)).items():
            if label and 2 * count > sizes[concept]:
                labelled[concept] = clipped(label, LABEL_LENGTH)
        names = [""] * len(sizes)
        uses = Counter[str]()
        for concept in np.argsort(-sizes, kind="stable").tolist():
            name = labelled.get(concept, f"Concept {concept}")
            uses[name] += 1
            names[concept] = name if uses[name] == 1 else f"{name} ({uses[name]})"
        return cls(of_seed, sizes, names, fitted.seed_stray)

    @property
    def average(self) -> float:
        return float(self.sizes.sum() / np.count_nonzero(self.sizes))

    @cached_property
    def rare(self) -> np.ndarray:
        """(K,) whether a concept has fewer seed images than the average. Nothing else is ever called rare."""
        return (self.sizes > 0) & (self.sizes < self.average)

    def described(self, concept: int) -> str:
        size = counted(int(self.sizes[concept]), "seed image")
        return f"{self.names[concept]}, which is {'rare' if self.rare[concept] else 'common'} ({size})"


class Reasons:
    """Sentences on the images of a run whose picks are current. A pool image's concept is a guess, and sounds so."""

    def __init__(self, run: Run, concepts: Concepts) -> None:
        self.run = run
        self.concepts = concepts
        strategy = STRATEGIES.get(run.selected.strategy)
        self.why_picked = strategy.why_picked if strategy else WHY_PICKED
        self.why_passed_over = strategy.why_passed_over if strategy else WHY_PASSED_OVER
        self.why_unchosen = self.why_passed_over or "The budget went to images that scored higher."
        held_back = held_back_in(storage.read_table(run.path(paths.SELECTION), []))
        self.held_back = dict(zip(id_numbers(held_back).tolist(), held_back.values(), strict=True))

    def of(self, fate: Fate, scores: Mapping[str, Any]) -> str:
        """For any fate but `FILTERED`. `scores` holds the image's `concept`, `on_target` and any `suggested_label`.

        It also holds a pick's `words`, if any, and another image's `id` as a number.
        """
        settings = self.run.settings.select
        if scores.get("words"):
            return f"It fits your words “{scores['words']}”."
        if fate == Fate.VETOED:
            return "You vetoed it."
        if fate == Fate.FAILS_CONDITION:
            return f"It does not meet the condition: {settings.where}"
        if fate == Fate.CAPPED:
            caps = ", ".join(f"{column}={limit}" for column, limit in settings.max_per.items())
            return f"Its group already has all the picks that a cap allows ({caps})."
        if fate != Fate.PICKED and (text := self.held_back.get(int(scores["id"]))):
            return f"It fits “{text}”, which you asked to avoid."
        if not self.run.inputs.seed_set:
            return "The search for your words did not choose it."
        strategy_reason = self.why_picked if fate == Fate.PICKED else self.why_passed_over
        if not scores["on_target"]:
            avoided = ", or like the images to avoid" if self.run.inputs.avoid else ""
            guess = f"Looks unrelated to your images{avoided}."
            why = strategy_reason or ("Picked to fill the budget." if fate == Fate.PICKED else "")
            return f"{why} {guess}".lstrip()
        concept = int(scores["concept"])
        guess = f"Looks most like {self.concepts.described(concept)}."
        suggested = scores.get("suggested_label")
        if suggested and clipped(suggested, LABEL_LENGTH) != self.concepts.names[concept]:
            guess += f" Its neighbours suggest {clipped(suggested, LABEL_LENGTH)}."
        if strategy_reason:
            return f"{strategy_reason} {guess}"
        if fate != Fate.PICKED:
            return f"{guess} {self.why_unchosen}"
        return guess if self.concepts.rare[concept] else f"{guess} Picked for variety."

    def why_not_more(self, counts: np.ndarray) -> str:
        """Why a concept has no more picks, from the number of pool images that look like it, by `Fate`."""
        more = "more " if counts[Fate.PICKED] else ""
        earlier = "earlier rounds' images, " if self.run.embedded.earlier else ""
        unchosen = int(counts[Fate.COMMON] + counts[Fate.OUTRANKED])
        barred = {
            "over a cap": counts[Fate.CAPPED],
            "by your condition": counts[Fate.FAILS_CONDITION],
            "by your veto": counts[Fate.VETOED],
            f"as {earlier}copies or junk": counts[Fate.FILTERED],
        }
        ruled_out = ", ".join(f"{count:,} {what}" for what, count in barred.items() if count)
        if unchosen:
            text = f"{unchosen:,} {more}in the pool {'looks' if unchosen == 1 else 'look'} like it. {self.why_unchosen}"
        else:
            text = f"Nothing {'else ' if more else ''}{'usable ' if ruled_out else ''}in the pool looks like it."
        return f"{text} Ruled out: {ruled_out}." if ruled_out else text


def picked_ids(run: Run) -> np.ndarray:
    """(P,) uint64, sorted."""
    return np.sort(ids_of(storage.read_table(run.path(paths.SELECTION), ["id"])))


def among(ids: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """`np.isin` for sorted values, which are not sorted again for every file."""
    return ordered.take(np.searchsorted(ordered, ids), mode="clip") == ids if len(ordered) else np.zeros(len(ids), bool)


def decisions(run: Run, concepts: Concepts) -> dict[str, np.ndarray]:
    """All that `fates` needs to know of the selection, with each cap's groups that are full."""
    limits = {column_name(name): limit for name, limit in run.settings.select.max_per.items()}
    picked = picked_ids(run)
    caps = Constraints(run, limits, key="").caps
    used: dict[str, Counter[int]] = {cap: Counter() for cap in caps}
    files = embeddings_files(run, "pool") if caps else []
    for file in files:
        rows = among(ids_of(file.read(["id"])), picked)
        constraints = _constraints(run, file)
        for cap in caps.keys() & constraints.keys():
            used[cap].update(constraints[cap][rows].tolist())
    full = {
        cap: np.array([group for group, count in used[cap].items() if group and count >= limit], np.uint64)
        for cap, limit in caps.items()
    }
    return {"picked": picked, "vetoed": np.sort(id_numbers(rejected_ids(run))), "rare": concepts.rare} | full


def fates(run: Run, file: EmbeddingsFile, decided: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, pa.Table]:
    """The `Fate`, the uint64 id and the scores of each image in one embeddings file of the pool."""
    scores = storage.read_table(scores_file(run, file))
    ids = ids_of(scores)
    capped = np.zeros(len(scores), bool)
    conditional = run.selected.failed_condition is not None
    constraints = _constraints(run, file) if conditional or run.settings.select.max_per else {}
    for cap in decided.keys() & constraints.keys():
        capped |= np.isin(constraints[cap], decided[cap])
    tests = [  # one for each `Fate` but the last, in their order
        among(ids, decided["picked"]),
        scores["filtered"].to_numpy(),
        among(ids, decided["vetoed"]),
        ~constraints.get("allowed", np.ones(len(ids), bool)) & conditional,
        ~scores["on_target"].to_numpy(),
        capped,
        ~decided["rare"][scores["concept"].to_numpy()],
    ]
    return np.select(tests, list(Fate)[:-1], Fate.OUTRANKED), ids, scores


def _constraints(run: Run, file: EmbeddingsFile) -> dict[str, np.ndarray]:
    location = run.path(paths.CONSTRAINTS, run.stages["select"].key, paths.constraints_name(file.name))
    return read_arrays(location) if storage.exists(location) else {}
