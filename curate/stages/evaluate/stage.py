"""The evaluate stage: probes of the starting and the retrained encoder, and a classifier's own accuracy."""

from typing import Any

import numpy as np

from ... import storage
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.record import Run, StageState
from ...runfolder.results import Evaluated
from ...runfolder.seed_labels import seed_label_names
from ...training.accuracy import accuracies, paired_difference
from ...workers import Workers
from ..base import Command, Stage
from ..classifier.examples import Examples, answers_key
from ..classifier.saved import behind_answers, label_names
from ..retrain import classifies, start_and_retrained
from .classifier import classifier_line, measure_classifier
from .own_measures import EvaluateByOwnMeasures, figure_lines
from .probe_sets import Probing, labelled_sets
from .tables import PROBES, groups_line, table_lines


class Evaluate(Stage):
    """Without a current retrained model, it measures the starting encoder alone."""

    name = "evaluate"
    needs = ("retrain",)
    outputs = (paths.EVALUATION,)
    catches_up = ()

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        self.seed_labels = seed_label_names(run)
        self.has_model = run.is_done("retrain") and self.exists(paths.MODEL_WEIGHTS)
        self.has_classifier = self.has_model and bool(label_names(run))
        if label_names(run) and not (self.has_model or run.inputs.eval_train):
            run.result("retrain")  # which refuses, and says how to bring the classifier up to date
        self.probing = Probing(run, workers, needs_train=not self.has_classifier)
        self.probing.leave_out_learnt(retrained=self.has_model)

    @classmethod
    def kind_in(cls, run: Run) -> type[Stage]:
        return cls if run.settings.encoder.samples == "images" else EvaluateByOwnMeasures

    @staticmethod
    def check(run: Run) -> None:
        labelled_sets(run, needs_train=not classifies(run))

    def key(self) -> str:
        model = self.has_model and self.run.result("retrain")
        if self.has_classifier:  # its baseline is fitted to the answers
            model = key_of(model, answers_key(self.run))
        return key_of(self.probing.key, self.run.result("embed"), model, self.seed_labels)

    def work(self, state: StageState) -> None:
        run = self.run
        sets = self.probing.sets
        record: dict[str, Any] = {"shots": run.settings.evaluate.shots, "measures": {}}
        if self.has_classifier:
            found = measure_classifier(self.probing, Examples(run, self.workers), state)
            record |= {"groups": found["groups"], "classifier": found["details"]}
            record["measures"]["classifier"] = found["figures"]
            if behind := behind_answers(run):
                state.note(behind)
        if sets.train.crops:
            groups, record["groups"] = self.probing.groups(self.seed_labels)
            record["measures"] |= self._probes(groups)
        if "retrain" in run.stages and not self.has_model:
            state.note(f"The retrained model is unfinished or out of date. Run: curate retrain {run.root}")
        for note in sets.notes:
            state.note(note)
        state.count(Evaluated(classes=len(sets.classes), train=len(sets.train.crops), test=len(sets.test.labels)))
        storage.write_json(run.path(paths.EVALUATION), state.counts | record)

    def _probes(self, groups: np.ndarray) -> dict[str, dict]:
        start, retrained = start_and_retrained(self.run) if self.has_model else (None, None)
        hits = {"start": self.probing.hits(start)}
        if retrained is not None:
            hits["retrained"] = self.probing.hits(retrained)
        labels = self.probing.sets.test.labels
        probes: dict[str, dict] = {
            probe: {encoder: accuracies(hits[encoder][probe], labels, groups) for encoder in hits} for probe in PROBES
        }
        if self.has_model:
            for probe in PROBES:
                change = paired_difference(hits["retrained"][probe][None], hits["start"][probe][None], labels)
                probes[probe]["retrained"]["against"] = {"start": change.record()}
        return probes


def summary_lines(run: Run) -> list[str]:
    record = storage.read_json(run.path(paths.EVALUATION))
    if "figures" in record:
        return figure_lines(record)
    about_classifier = [classifier_line(record["classifier"])] if "classifier" in record else []
    return [*table_lines(record), groups_line(record), *about_classifier]
