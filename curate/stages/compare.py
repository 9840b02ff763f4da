"""The compare stage: strategies against the seed set alone and against random picks, in `comparison.json`."""

import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from tqdm import tqdm

from .. import storage
from ..errors import InputError
from ..hashing import key_of
from ..progress import log
from ..training.accuracy import accuracies, accuracy, paired_difference
from .accuracy_tables import PROBES, difference_text, groups_line, table_lines
from .contenders import RANDOM, SEED_ONLY, START, Rehearsal, contenders
from .folder import Run
from .pictures import Shown, read_shown, seed_shown, shown_of, training_set
from .probing import Probing
from .retrain import training_key, training_labels
from .seed_labels import seed_label_names
from .select import budget_of
from .work import read_arrays, write_arrays
from .workers import Workers

COMPARISON = "comparison.json"

Hits = dict[str, np.ndarray]
"""By measure, for each test image."""


def compare(run: Run, workers: Workers, picks: Sequence[str] = (), pool_labels: str | None = None) -> None:
    """`picks` are lists made elsewhere, each `FILE` or `NAME=FILE`. `pool_labels` is a table, or a pool's location.

    Every finished training is kept, so a stopped comparison goes on and a wider one does only what is new.
    """
    settings, budget, scored = run.settings.compare, budget_of(run), run.result("score")
    if not (settings.train or pool_labels):
        raise InputError("With compare.train=false nothing is left to measure but --pool-labels. Give those.")
    labels = training_labels(run) if settings.train else None
    probing = Probing(run, workers, needs_train=settings.train)
    rehearsal = Rehearsal(run, probing, pool_labels) if pool_labels else None
    rng_seeds = [run.settings.run.random_seed + repeat for repeat in range(settings.repeats)]
    key = key_of(scored, probing.key, run.settings.model_dump(), picks, pool_labels)
    with run.undone_if_refused(), run.stage("compare", key) as state:
        entered = contenders(run, workers, picks, rng_seeds)
        probing.leave_out_copies_of(
            [i for tables in entered.values() for table in tables for i in table["id"].to_pylist()]
        )
        for note in probing.sets.notes:
            state.note(note)
        counts = {name: [len(table) for table in tables] for name, tables in entered.items()}
        for name in (name for name in counts if name != SEED_ONLY and min(counts[name]) < budget):
            state.note(f"{name} has as few as {min(counts[name]):,} picks of the budget of {budget:,}.")
        hits: dict[str, list[Hits]] = {
            name: [{"labelled": rehearsal.hits(table)} if rehearsal else {} for table in tables]
            for name, tables in entered.items()
        }
        record: dict[str, Any] = {"budget": budget, "random_seeds": rng_seeds, "picks": counts}
        if settings.train:
            trials = [(name, repeat) for repeat in range(len(rng_seeds)) for name in entered]
            trainer = _Trials(run, probing, labels, max(map(max, counts.values())))
            for done, (name, repeat) in enumerate(trials):
                log.info(f"Training {done + 1} of {len(trials)}: {name}.{trainer.time_for(len(trials) - done)}")
                hits[name][repeat] |= trainer.hits(shown_of(entered[name][repeat]), rng_seeds[repeat])
            record["steps"] = int(hits[SEED_ONLY][0]["steps"])
            for name, repeats in hits.items():
                if held := sum(bool(each.get("held_back")) for each in repeats):
                    state.note(f"The guard lowered the trained weights' share in {held} of {name}'s trainings.")
        groups, grouping = probing.groups(rehearsal.seed_labels if rehearsal else seed_label_names(run))
        test, measures = probing.sets.test.labels, {}
        start = probing.hits() if settings.train else {}
        for measure in (*(PROBES if settings.train else ()), *(["labelled"] if rehearsal else ())):
            stacked = {START: start[measure][None]} if measure in start else {}
            stacked |= {name: np.stack([each[measure] for each in repeats]) for name, repeats in hits.items()}
            measures[measure] = {name: _figures(name, stacked, test, groups) for name in stacked}
        record |= {"shots": run.settings.evaluate.shots, "groups": grouping, "measures": measures}
        storage.write_json(run.path(COMPARISON), record | {"verdicts": _verdicts(measures)})
        state.counts = {"contenders": len(entered), "repeats": len(rng_seeds)}


def summary_lines(run: Run) -> list[str]:
    record = storage.read_json(run.path(COMPARISON))
    steps = f", {record['steps']:,} training steps each" if "steps" in record else ""
    heading = f"Budget {record['budget']:,}, means of {len(record['random_seeds'])} random seeds{steps}."
    return [heading, *table_lines(record), groups_line(record), *record["verdicts"]]


class _Trials:
    """Trains on the seed set and some picks, always with the steps and batch that `most_picks` would get."""

    def __init__(self, run: Run, probing: Probing, labels: np.ndarray | None, most_picks: int) -> None:
        self.run, self.probing, self.labels, self.seed = run, probing, labels, seed_shown(run)
        self.sized_for = len(self.seed) + most_picks
        self.key = key_of(training_key(run, labels), probing.key, self.sized_for)
        self.seconds: list[float] = []

    def time_for(self, trials: int) -> str:
        return f" About {tqdm.format_interval(np.mean(self.seconds) * trials)} to go." if self.seconds else ""

    def hits(self, picks: list[Shown], rng_seed: int) -> Hits:
        picks = sorted(picks, key=lambda shown: shown[0].id)
        stem = self.run.path("work", "compare", key_of(self.key, [(ref.id, box) for ref, box in picks], rng_seed))
        if not storage.exists(result := f"{stem}.safetensors"):
            began = time.monotonic()
            write_arrays(result, self._train(picks, rng_seed, f"{stem}.pt"))
            storage.remove(f"{stem}.pt")
            self.seconds.append(time.monotonic() - began)
        return read_arrays(result)

    def _train(self, picks: list[Shown], rng_seed: int, checkpoint: str) -> Hits:
        from ..models.device import resolve_device
        from ..training.regimes import train

        settings, device = self.run.settings, resolve_device(self.run.settings.run.device)
        with training_set(settings.encoder.image_size, self.seed, read_shown(picks), len(picks), self.labels) as data:
            trained = train(
                settings.retrain,
                settings.encoder,
                data,
                device,
                rng_seed=rng_seed,
                sized_for=self.sized_for,
                checkpoint=checkpoint,
            )
        held_back = bool(trained.blend and trained.blend.weight < settings.retrain.blend)
        facts = {"steps": np.array(trained.plan.steps), "held_back": np.array(held_back)}
        return self.probing.hits(trained.method.encoder) | facts


def _figures(name: str, hits: dict[str, np.ndarray], labels: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    figures = accuracies(hits[name].mean(axis=0), labels, groups)
    if name == START:
        return figures
    baselines = takewhile(lambda other: other != name, (each for each in (START, SEED_ONLY, RANDOM) if each in hits))
    return figures | {
        "by_random_seed": [round(accuracy(each, labels), 2) for each in hits[name]],
        "against": {other: paired_difference(hits[name], hits[other], labels).record() for other in baselines},
    }


def _verdicts(measures: dict[str, dict[str, dict[str, Any]]]) -> list[str]:
    """From one figure for each question. Among dozens of intervals, some would exclude zero by luck."""
    questions = {"linear": "After retraining", "labelled": "With the picks labelled"}
    words = {"better": "is better than", "worse": "is worse than", "no measurable gain": "has no measurable gain over"}
    return [
        f"{question}, {name} {words[change['verdict']]} random picks: {difference_text(change)} points."
        for measure, question in questions.items()
        for name, figures in measures.get(measure, {}).items()
        if (change := figures.get("against", {}).get(RANDOM))
    ]
