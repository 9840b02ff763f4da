"""From a trial's times and files to those of the whole run."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..data.sources import find_units
from ..progress import log
from ..report.page import write_report
from ..runfolder import paths
from ..runfolder.embeddings import embeddings_files
from ..runfolder.frames import sampling_of
from ..runfolder.record import Run
from ..scoring.sample import NEIGHBOURS, uniform_count
from ..selection.fill import candidate_count
from ..selection.strategies import STRATEGIES
from ..selection.strategies.fill import ECLE_CANDIDATES
from ..selection.strategy import needs_ecle
from ..selection.word_search import EXAMPLES
from ..settings.load import changed
from ..stages.embed.plan import list_units
from ..stages.export import Export
from ..stages.filter.step import filter_pool
from ..stages.score import Score, fitted_of
from ..stages.select.stage import Select, budget_of
from .sampling import draw
from .screen_cost import ScreenCost, screen_cost
from .trial import Trial, bytes_in, search_seconds, timed
from .words_cost import images_seen, seconds_for

VIEW_BYTES = 4 * 128
"""What `mak` keeps of each view until all are scored."""


class Forecast:
    """A method named after each stage times it on the trial run, and scales that up into `seconds` and `disk`.

    Call them in the order of the stages, since later ones use what earlier ones found. Every rate is measured in this
    process.
    """

    def __init__(self, run: Run, folder: Path, evaluates: bool) -> None:
        start = time.monotonic()
        rng = np.random.default_rng(run.settings.run.random_seed)
        units = list_units(run, str(folder / "index"))
        if evaluates:
            units |= find_units(
                {"labelled": [str(run.inputs.eval_train), str(run.inputs.eval_test)]}, sampling=sampling_of(run)
            )
        self.settings = run.settings
        self.run = run
        self.stored = any(unit.stored for role in ("seed", "pool") for unit in units[role])
        has_images = not all(unit.stored for role in ("seed", "pool") for unit in units[role])
        self.trial = Trial(folder, run.settings, has_images=has_images)
        self.seconds = {"start": time.monotonic() - start}
        self.disk = dict[str, float]()
        self.details: dict[str, int] = {}
        log.info("Reading a sample.")
        self.drawn = {role: draw(found, rng) for role, found in units.items() if found}
        self.seed = self.drawn["seed"].count if run.inputs.seed_set else EXAMPLES
        self.pool = self.drawn["pool"].count

    @property
    def picks(self) -> int:
        return min(budget_of(self.run), self.pool)

    def embed(self) -> None:
        rates = self.trial.embed(self.drawn)
        # Reading overlaps with the encoder, so it shows only where it is the slower.
        self.embed_seconds = {
            role: max(each.count * rates.get(role, rates["pool"]), each.read_seconds)
            for role, each in self.drawn.items()
        }
        roles = [role for role in self.drawn if role != "labelled"]
        self.seconds["embed"] = sum(self.embed_seconds[role] for role in roles)
        row = bytes_in(self.trial.run.path(paths.EMBEDDINGS, "pool")) / self.trial.count("pool")
        self.disk["embed"] = row * sum(self.drawn[role].count for role in roles)
        if screen := screen_cost(self.trial, self.run, self.seed, self.pool):
            self._add_screen(screen, row)
        if not (self.stored or self.settings.encoder.pretrained):
            self._add_seed_training("embed")

    def score(self) -> None:
        """Fitting grows with its bounded sample; all else with the pool."""
        trial = self.trial
        run = self.trial.run
        filtering = timed(partial(filter_pool, run, trial.workers))
        fitting = max(trial.seconds_of(Score) - filtering, 0)
        trial_images = trial.count("seed") + trial.count("pool")
        embedded = self.details.get("embedded", self.pool)
        self.fit_rows = self.seed + min(embedded, uniform_count(self.seed) + NEIGHBOURS)
        self.width = embeddings_files(run, "pool")[0].width
        self.fitted_width = fitted_of(run).landmarks.shape[1]
        searching = search_seconds(embedded, self.fit_rows, self.fitted_width)
        # Once to draw the fit's sample, and once to score.
        searching += 2 * search_seconds(embedded, self.seed, self.width)
        self.seconds["score"] = (
            filtering * (self.seed + self.pool) + fitting * self.fit_rows
        ) / trial_images + searching
        self.disk["score"] = bytes_in(run.path(paths.SCORES)) * self.pool / trial.count("pool")
        self.disk["score"] += bytes_in(run.path(paths.FITS)) * self.fit_rows / trial_images

    def select(self) -> None:
        trial = self.trial
        run = self.trial.run
        strategy = STRATEGIES[self.settings.select.strategy]
        if self.stored and strategy.ecle == "pool":
            raise needs_ecle(self.settings.select.strategy)
        run.settings = changed(run.settings, {"select.budget": min(self.picks, max(1, trial.count("pool") // 2))})
        seconds = trial.seconds_of(Select)
        scale = self.picks / max(run.selected.picks, 1)
        views = self._ecle()
        seconds *= scale
        if strategy.ecle == "bank" and views:  # it first picks a larger shortlist, to compute ECLE for
            seconds *= 1 + ECLE_CANDIDATES
        if strategy.ecle == "bank":  # it places a shortlist among the landmarks
            seconds += search_seconds(min(self.pool, candidate_count(self.picks)), self.fit_rows, self.fitted_width)
        elif strategy.scans_distances:
            chosen = self.seed
            if strategy.scans_distances == "to the seed set and the picks":
                chosen += self.picks
            seconds += search_seconds(self.pool, chosen, self.width, exact=True)
        self.seconds["select"] = self.seconds.get("select", 0) + seconds
        if seen := images_seen(self.run, self.pool, self.picks):
            self.details["seen_for_words"] = seen
            self.seconds["words"] = seconds_for(trial, seen)
        self.seconds["report"] = timed(partial(write_report, run, trial.workers))
        self.disk["select"] = bytes_in(run.path(paths.SETTLED)) * scale
        if strategy.ecle == "pool":
            self.disk["select"] += VIEW_BYTES * views
        self.disk["report"] = bytes_in(run.path(paths.REPORT)) + bytes_in(run.path(paths.REPORT_WORK))

    def export(self) -> None:
        run = self.trial.run
        pool = self.drawn["pool"]
        seconds = self.trial.seconds_of(Export)
        images = self.picks + (self.seed if self.settings.export.with_seed else 0)
        scale = images / max(run.exported.images, 1)
        self.seconds["export"] = seconds * scale + images * pool.read_seconds / pool.count
        self.disk["export"] = (bytes_in(run.path(paths.SHARDS)) + bytes_in(run.path(paths.PICKS))) * scale

    def retrain(self) -> None:
        from .training_cost import training_cost

        measured = training_cost(self.trial, self.settings, self.settings.retrain, self.seed, self.picks, self.pool)
        self.seconds["retrain"] = measured.seconds
        self.details["steps"] = measured.steps
        self.disk["retrain"] = measured.model_bytes

    def evaluate(self) -> None:
        """The labelled images go through the starting and the retrained encoder."""
        self.seconds["evaluate"] = 2 * self.embed_seconds["labelled"]

    def relevance(self) -> dict[str, Any] | None:
        """The share of the sampled pool that is on target. None if nothing was scored, or the encoder is untrained."""
        if "score" not in self.seconds or not (self.stored or self.settings.encoder.pretrained):
            return None
        if not self.run.inputs.seed_set:  # to which images could be relevant
            return None
        share = self.trial.run.scored.on_target / self.trial.count("pool")
        return {"share": round(share, 4)} | {role: self.trial.count(role) for role in ("seed", "pool")}

    def _add_screen(self, screen: ScreenCost, row_bytes: float) -> None:
        small = max((self.seed + self.pool) * screen.seconds, self.drawn["pool"].read_seconds)
        self.seconds["embed"] += small - (1 - screen.embedded) * self.embed_seconds["pool"]
        self.details["embedded"] = round(screen.embedded * self.pool)
        if screen.embedded < 1:
            self.disk["embed"] += self.pool * (screen.bytes - (1 - screen.embedded) * row_bytes)

    def _ecle(self) -> int:
        """Adds the time of augmented views, and returns their number."""
        if self.stored or not (self.trial.encoding and self.run.inputs.seed_set):
            return 0
        from ..stages.select.ecle_cache import is_quick, views_needed
        from .training_cost import ecle_seconds, uses_views

        if not uses_views(self.settings):
            return 0
        against_bank = STRATEGIES[self.settings.select.strategy].ecle == "bank"
        quick = against_bank and is_quick(self.settings, self.trial.encoding.features)
        views, head_images = views_needed(self.settings, quick, self.seed, self.pool, self.picks)
        self.details["views"] = views
        self.seconds["select"] = ecle_seconds(self.trial, self.trial.encoding, self.settings, quick, views, head_images)
        if self.settings.encoder.pretrained and STRATEGIES[self.settings.select.strategy].ecle:
            self._add_seed_training("select")
        return views

    def _add_seed_training(self, stage: str) -> None:
        """Add the time of training a model on the seed set, if the run does, to the stage that would train it."""
        from .training_cost import training_cost, trains_seed_model

        if trains_seed_model(self.settings):
            measured = training_cost(self.trial, self.settings, self.settings.scorer, self.seed, 0)
            self.details["scorer_steps"] = measured.steps
            self.seconds[stage] += measured.seconds
