"""The compare stage: strategies against the seed set alone and against random picks, in `comparison.json`."""

import time
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from ... import storage
from ...errors import InputError
from ...hashing import key_of
from ...progress import log
from ...runfolder import paths
from ...runfolder.record import Run, StageState
from ...runfolder.results import Compared
from ...runfolder.seed_labels import seed_label_names
from ...settings import Retrain
from ...settings.keys import hashed
from ...storage.arrays import read_arrays
from ...training.accuracy import accuracies, accuracy, paired_difference
from ...training.catalogue import check_student, entry_of
from ...workers import Workers
from ..base import Command, Stage
from ..common.array_cache import write_if_missing
from ..common.held_out import arms_without, held_out_seed
from ..common.images import Crop, crops_of, read_crops, training_seed, training_set
from ..common.medium import require_images
from ..common.model_use import training_device
from ..evaluate.probe_sets import Probing
from ..evaluate.tables import PROBES, difference_text, groups_line, table_lines
from ..retrain import candidate_rows, training_key, training_labels, untrained_student
from ..select.stage import budget_of
from ..teaching import places_of, teacher_of
from .pick_sets import RANDOM, SEED_ONLY, START, Rehearsal, arms_of, embedded_rows

if TYPE_CHECKING:
    import torch

    from ...training.batches import TrainingSet
    from ...training.teacher import Teacher

COLT = "colt training"
"""The arm that is given candidates in place of picks, and draws from them as it trains."""
DISTILLATION_RECIPE = 4
"""Raised when students are trained otherwise, so that kept trainings are not compared with new ones."""
Hits = dict[str, np.ndarray]
"""By measure, how far each test image was classified rightly. A training adds `steps`, `held_back` and `drawn`."""


class Compare(Stage):
    """Each *arm* is one set of picks for each random seed: a strategy's, a user's list, or none at all."""

    name = "compare"
    needs = ("select",)
    outputs = (paths.COMPARISON,)
    refuses_late = True
    in_run = False
    catches_up = ("embed", "score")

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        self.settings = run.settings.compare
        if not (self.settings.train or command.pool_labels):
            raise InputError("With compare.train=false nothing is left to measure but --pool-labels. Give those.")
        if self.settings.colt and not self.settings.train:
            raise InputError("COLT picks while it trains, so compare.colt needs compare.train=true.")
        self.labels = training_labels(run) if self.settings.train else None
        self.probing = Probing(run, workers, needs_train=self.settings.train)
        self.rehearsal = Rehearsal(run, self.probing, command.pool_labels) if command.pool_labels else None
        self.rng_seeds = [run.settings.run.random_seed + repeat for repeat in range(self.settings.repeats)]

    @staticmethod
    def check(run: Run) -> None:
        require_images(run, "`curate compare`")
        budget_of(run)
        check_student(run.settings.retrain)

    def key(self) -> str:
        settings = {name: values for name, table in self.run.settings if (values := hashed(table))}
        command = self.command
        return key_of(self.run.result("score"), self.probing.key, settings, command.pick_lists, command.pool_labels)

    def is_intact(self) -> bool:
        """Never, since the user's lists and labels may have changed. Finished trainings are kept all the same."""
        return False

    def work(self, state: StageState) -> None:
        run = self.run
        budget = budget_of(run)
        arms = arms_of(run, self.workers, self.command.pick_lists, self.rng_seeds)
        if self.rehearsal:
            self.rehearsal.require_labels(arms)
        arms = arms_without(run, arms, state)
        if COLT in arms:
            raise InputError(f"Two contenders are called {COLT!r}. Rename the list, as in --picks mine=FILE.")
        candidates = [candidate_rows(run, self.workers, each) for each in self.rng_seeds if self.settings.colt]
        self.probing.leave_out_learnt(retrained=False)
        for note in self.probing.sets.notes:
            state.note(note)
        if run.embedded.screened_out and (others := [s for s in self.settings.strategies if s not in ("fill", RANDOM)]):
            state.note(f"{', '.join(others)} picked among the images that passed the screen; random among all.")
        counts = {name: [len(table) for table in tables] for name, tables in arms.items()}
        for name, sizes in counts.items():
            if name != SEED_ONLY and min(sizes) < budget:
                state.note(f"{name} has as few as {min(sizes):,} picks of the budget of {budget:,}.")
        hits: dict[str, list[Hits]] = {
            name: [{"labelled": self.rehearsal.hits(table)} if self.rehearsal else {} for table in tables]
            for name, tables in arms.items()
        }
        record: dict[str, Any] = {"budget": budget, "random_seeds": self.rng_seeds, "picks": counts}
        record |= {"pool_labels": self.command.pool_labels, "pick_lists": list(self.command.pick_lists)}
        if self.settings.train:
            self._add_trainings(arms, candidates, hits, state)
            if candidates:
                counts[COLT] = [len(each["drawn"]) for each in hits[COLT]]
            record["steps"] = int(hits[SEED_ONLY][0]["steps"])
        record |= self._measured(hits)
        storage.write_json(run.path(paths.COMPARISON), record | {"verdicts": _verdicts(record["measures"])})
        state.count(Compared(contenders=len(arms), repeats=len(self.rng_seeds)))

    def _add_trainings(
        self,
        arms: dict[str, list[pa.Table]],
        candidates: list[pa.Table],
        hits: dict[str, list[Hits]],
        state: StageState,
    ) -> None:
        """Train once for each arm and random seed, and add the probes' results to `hits`. `candidates` are COLT's."""
        most_picks = max(len(table) for tables in arms.values() for table in tables)
        trainer = _Trials(self.run, self.probing, self.labels, most_picks)
        if candidates:
            arms = arms | {COLT: candidates}
            hits[COLT] = [{} for _ in candidates]
        trials = [(name, repeat) for repeat in range(len(self.rng_seeds)) for name in arms]
        for done, (name, repeat) in enumerate(trials):
            log.info(f"Training {done + 1} of {len(trials)}: {name}.{trainer.time_for(len(trials) - done)}")
            table = arms[name][repeat]
            result = trainer.hits(crops_of(table), self.rng_seeds[repeat], as_colt=name == COLT)
            if name == COLT and self.rehearsal:
                drawn = embedded_rows(self.run, self.workers, table["id"].take(result["drawn"]).to_pylist())
                result["labelled"] = self.rehearsal.hits(drawn)
            hits[name][repeat] |= result
        for name, repeats in hits.items():
            held = sum(bool(each.get("held_back")) for each in repeats)
            if held:
                state.note(f"The guard lowered the trained weights' share in {held} of {name}'s trainings.")

    def _measured(self, hits: dict[str, list[Hits]]) -> dict[str, Any]:
        """Every arm's accuracies under every measure, and how the classes were grouped for them."""
        seed_labels = self.rehearsal.seed_labels if self.rehearsal else seed_label_names(self.run)
        groups, grouping = self.probing.groups(seed_labels)
        test = self.probing.sets.test.labels
        start = self.probing.hits(untrained_student(self.run.settings)) if self.settings.train else {}
        taken = list(PROBES) if self.settings.train else []
        if self.rehearsal:
            taken.append("labelled")
        measures = {}
        for measure in taken:
            stacked = {START: start[measure][None]} if measure in start else {}
            stacked |= {name: np.stack([each[measure] for each in repeats]) for name, repeats in hits.items()}
            measures[measure] = {name: _figures(name, stacked, test, groups) for name in stacked}
        return {"shots": self.run.settings.evaluate.shots, "groups": grouping, "measures": measures}


def summary_lines(run: Run) -> list[str]:
    record = storage.read_json(run.path(paths.COMPARISON))
    steps = f", {record['steps']:,} training steps each" if "steps" in record else ""
    heading = f"Budget {record['budget']:,}, means of {len(record['random_seeds'])} random seeds{steps}."
    return [heading, *table_lines(record), groups_line(record), *record["verdicts"]]


class _Trials:
    """Trains on the seed set and some picks, always with the steps and batch that `most_picks` would get."""

    def __init__(self, run: Run, probing: Probing, labels: np.ndarray | None, most_picks: int) -> None:
        self.run = run
        self.probing = probing
        self.seed, self.labels = training_seed(run, labels)
        self.sized_for = len(self.seed) + most_picks
        self.key = key_of(training_key(run, labels), probing.key, self.sized_for, *sorted(held_out_seed(run)))
        if entry_of(run.settings.retrain).has_teacher:
            self.key = key_of(self.key, DISTILLATION_RECIPE)
        self.seconds: list[float] = []

    def time_for(self, trials: int) -> str:
        return f" About {tqdm.format_interval(np.mean(self.seconds) * trials)} to go." if self.seconds else ""

    @cached_property
    def device(self) -> "torch.device":
        return training_device(self.run, "compare")

    @cached_property
    def teacher(self) -> "Teacher":
        """One for all trainings, so that the untrained student sees an image once. It loads nothing until used."""
        return teacher_of(self.run.settings, self.device)

    def hits(self, picks: list[Crop], rng_seed: int, *, as_colt: bool) -> Hits:
        picks = sorted(picks, key=lambda crop: crop[0].id)
        key = key_of(self.key, COLT, budget_of(self.run)) if as_colt else self.key
        stem = self.run.path(paths.COMPARE_TRIALS, key_of(key, [(ref.id, box) for ref, box in picks], rng_seed))
        result = f"{stem}.safetensors"
        checkpoint = f"{stem}.pt"
        began = time.monotonic()
        if write_if_missing(result, partial(self._train, picks, rng_seed, checkpoint, as_colt)):
            storage.remove(checkpoint)
            self.seconds.append(time.monotonic() - began)
        return read_arrays(result)

    def _train(self, picks: list[Crop], rng_seed: int, checkpoint: str, as_colt: bool) -> Hits:
        from ...training.regimes import train

        settings = self.run.settings
        with training_set(settings.encoder.image_size, self.seed, read_crops(picks), len(picks), self.labels) as data:
            retrain = self._colt_settings(data) if as_colt else settings.retrain
            places = None
            if entry_of(retrain).has_teacher:
                places = places_of(self.run, self.seed, [ref.id for ref, _ in picks])
            trained = train(
                retrain,
                settings.encoder,
                replace(data, budget=budget_of(self.run)) if as_colt else replace(data, places=places),
                self.device,
                rng_seed=rng_seed,
                sized_for=self.sized_for,
                checkpoint=checkpoint,
                teacher=self.teacher,
            )
        held_back = bool(trained.blend and trained.blend.weight < retrain.blend)
        facts = {"steps": np.array(trained.plan.steps), "held_back": np.array(held_back)}
        drawn = trained.method.pool_rows_in_use()
        if drawn is not None:
            facts["drawn"] = drawn - len(self.seed)
        return self.probing.hits(trained.method.encoder) | facts

    def _colt_settings(self, data: "TrainingSet") -> Retrain:
        """COLT on the same network as the other arms, with their steps and batch."""
        from ...training.regimes import prepare

        theirs = self.run.settings.retrain
        as_theirs = replace(data, budget=self.sized_for - len(self.seed))
        plan = prepare(theirs, self.run.settings.encoder, as_theirs, self.device, sized_for=self.sized_for)[1]
        # Rates and weights that were set for distillation would not suit a contrastive loss.
        shared = {"student", "precision", "loaders"} if entry_of(theirs).has_teacher else theirs.model_fields_set
        own = {"method": "colt", "options": theirs.options if entry_of(theirs).draws_from_pool else {}}
        epochs = plan.steps // plan.steps_per_epoch
        return Retrain(**theirs.model_dump(include=shared) | own | {"epochs": epochs, "batch_size": plan.batch_size})


def _figures(name: str, hits: dict[str, np.ndarray], labels: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """One arm's accuracies, and its difference from each baseline that comes before it.

    `hits` holds an array (repeats, test images) for each arm.
    """
    figures = accuracies(hits[name].mean(axis=0), labels, groups)
    if name == START:
        return figures
    present = [baseline for baseline in (START, SEED_ONLY, RANDOM) if baseline in hits]
    baselines = takewhile(lambda other: other != name, present)
    return figures | {
        "by_random_seed": [round(accuracy(each, labels), 2) for each in hits[name]],
        "against": {other: paired_difference(hits[name], hits[other], labels).record() for other in baselines},
    }


def _verdicts(measures: dict[str, dict[str, dict[str, Any]]]) -> list[str]:
    """Sentences that set each arm against random picks.

    Only one measure answers each question, since among dozens of intervals some would exclude zero by luck.
    """
    questions = {"linear": "After retraining", "labelled": "With the picks labelled"}
    words = {"better": "is better than", "worse": "is worse than", "no measurable gain": "has no measurable gain over"}
    verdicts = []
    for measure, question in questions.items():
        for name, figures in measures.get(measure, {}).items():
            change = figures.get("against", {}).get(RANDOM)
            if change:
                verdict = words[change["verdict"]]
                verdicts.append(f"{question}, {name} {verdict} random picks: {difference_text(change)} points.")
    return verdicts
