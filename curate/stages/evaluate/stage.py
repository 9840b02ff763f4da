"""The evaluate stage: probes of the starting and the retrained encoder, written to `evaluation.json`."""

from ... import storage
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.record import Run, StageState
from ...runfolder.results import Evaluated
from ...runfolder.seed_labels import seed_label_names
from ...training.accuracy import accuracies, paired_difference
from ...workers import Workers
from ..base import Command, Stage
from ..retrain import start_and_retrained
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
        self.probing = Probing(run, workers)
        self.seed_labels = seed_label_names(run)
        self.has_model = run.is_done("retrain") and self.exists(paths.MODEL_WEIGHTS)
        self.probing.leave_out_learnt(retrained=self.has_model)

    @staticmethod
    def check(run: Run) -> None:
        labelled_sets(run)

    def key(self) -> str:
        model = self.has_model and self.run.result("retrain")
        return key_of(self.probing.key, self.run.result("embed"), model, self.seed_labels)

    def work(self, state: StageState) -> None:
        run = self.run
        sets = self.probing.sets
        start, retrained = start_and_retrained(run) if self.has_model else (None, None)
        hits = {"start": self.probing.hits(start)}
        if retrained is not None:
            hits["retrained"] = self.probing.hits(retrained)
        elif "retrain" in run.stages:
            state.note(f"The retrained model is unfinished or out of date. Run: curate retrain {run.root}")
        groups, grouping = self.probing.groups(self.seed_labels)
        labels = sets.test.labels
        probes: dict[str, dict] = {
            probe: {encoder: accuracies(hits[encoder][probe], labels, groups) for encoder in hits} for probe in PROBES
        }
        if self.has_model:
            for probe in PROBES:
                change = paired_difference(hits["retrained"][probe][None], hits["start"][probe][None], labels)
                probes[probe]["retrained"]["against"] = {"start": change.record()}
        for note in sets.notes:
            state.note(note)
        state.count(Evaluated(classes=len(sets.classes), train=len(sets.train.crops), test=len(labels)))
        record = {"shots": run.settings.evaluate.shots, "groups": grouping, "measures": probes}
        storage.write_json(run.path(paths.EVALUATION), state.counts | record)


def summary_lines(run: Run) -> list[str]:
    record = storage.read_json(run.path(paths.EVALUATION))
    return [*table_lines(record), groups_line(record)]
