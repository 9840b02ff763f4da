"""Whether training gains from what selection knows: python benchmarks/tail_training.py TASKS_FOLDER OUT [--method NAME]

`fill`'s picks on the wide tasks train the student of `students.py` in three ways:

- as curate does;
- with rare images more often: the chance of a draw rises threefold from the least worth to the most;
- with the opposite choice on neighbours as positives. Distillation uses them, and is tried without. SimCLR does not,
  and is tried with the nearest on-target training image as the second view in half of its batches.
"""

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from embedded_tasks import EmbeddedTasks
from judged_runs import WIDE
from scipy.stats import rankdata
from students import BUDGET, KeepingHits, compared, print_tables, selected

from curate.hashing import key_of
from curate.stages import teaching
from curate.stages.common.images import crops_of
from curate.stages.compare import stage
from curate.stages.score import fitted_of
from curate.training.batches import shuffled_passes
from curate.training.methods import distil
from curate.training.methods.simclr import SimCLR


def rare_more_often(method: type, worth: np.ndarray) -> AbstractContextManager:
    weights = 1 + 2 * rankdata(worth) / len(worth)

    def before_epoch(self, context):
        rows = getattr(self, "rows", np.arange(len(worth)))
        chances = weights[rows] / weights[rows].sum()
        size = self.setup.batch_size
        return [context.rng.choice(rows, size, replace=False, p=chances) for _ in range(context.steps_per_epoch)]

    return mock.patch.object(method, "before_epoch", before_epoch)


@contextmanager
def without_neighbours() -> Iterator[None]:
    with mock.patch.object(teaching, "steadied", lambda _, z: z), mock.patch.object(distil, "NEIGHBOUR_WEIGHT", 0):
        yield


def as_positives(neighbour: np.ndarray) -> AbstractContextManager:
    own_loss = SimCLR.loss

    def before_epoch(self, context):
        batches = shuffled_passes(
            np.arange(len(neighbour)), self.setup.batch_size, context.steps_per_epoch, context.rng
        )
        for number in range(0, len(batches), 2):
            half = batches[number][: len(batches[number]) // 2]
            batches[number] = np.concatenate([half, neighbour[half]])
        return batches

    def loss(self, batch):
        first, second = np.array_split(batch.index.numpy(), 2)
        if np.array_equal(neighbour[first], second):
            batch = replace(batch, views=[batch.views[0], batch.views[1].roll(len(first), 0)])
        return own_loss(self, batch)

    return mock.patch.multiple(SimCLR, before_epoch=before_epoch, loss=loss)


class WithVariants(KeepingHits):
    def _add_trainings(self, arms, candidates, hits, state) -> None:
        trials = stage._Trials(self.run, self.probing, self.labels, len(arms["fill"][0]))
        picks = sorted(crops_of(arms["fill"][0]), key=lambda crop: crop[0].id)
        places = stage.places_of(self.run, trials.seed, [ref.id for ref, _ in picks])
        fitted = fitted_of(self.run)
        landmark = (places @ fitted.landmarks.T).argmax(axis=1)
        likeness = places @ places.T - 2 * np.eye(len(places)) - 2 * (fitted.claim[landmark] < fitted.least_claim)
        method = SimCLR if self.run.settings.retrain.method == "simclr" else distil.Distillation
        variants = {"rare images more often": rare_more_often(method, fitted.worth[landmark])}
        if method is SimCLR:
            variants["with neighbours"] = as_positives(likeness.argmax(axis=1))
        else:
            variants["without neighbours"] = without_neighbours()
        hits.clear()
        hits["fill"] = [trials.hits(picks, rng_seed, as_colt=False) for rng_seed in self.rng_seeds]
        for name, variant in variants.items():
            with variant, mock.patch.object(trials, "key", key_of(trials.key, name)):
                hits[name] = [trials.hits(picks, rng_seed, as_colt=False) for rng_seed in self.rng_seeds]
        hits[stage.SEED_ONLY] = hits["fill"]  # the stage reads the number of steps there

    def _measured(self, hits):
        return super()._measured({name: each for name, each in hits.items() if name != stage.SEED_ONLY})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="holds judge.py and the tasks")
    parser.add_argument("out", type=Path, help="keeps the embedded images and the runs")
    parser.add_argument("--task", action="append", choices=WIDE)
    parser.add_argument("--method", choices=("distil", "simclr"), default="distil")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    embedded = EmbeddedTasks(arguments.tasks, arguments.out)
    settings = {"retrain.method": "simclr"} if arguments.method == "simclr" else {}
    results = {}
    for name in arguments.task or WIDE:
        out = selected(embedded, name, BUDGET, plain=False)
        results[name] = compared(embedded, name, out, arguments.repeats, settings, kind=WithVariants)
    print_tables(results)


if __name__ == "__main__":
    main()
