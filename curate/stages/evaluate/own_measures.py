"""The evaluate stage for samples that are no images. Their method's own measures take the place of the probes."""

from typing import Any

from ... import storage
from ...errors import InputError
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.record import Run, StageState
from ...runfolder.results import Evaluated
from ...workers import Workers
from ..base import Command, Stage
from ..common.held_out import samples_in
from ..common.medium import MeasuredMedium, medium_of
from ..retrain import language_model_key


class EvaluateByOwnMeasures(Stage):
    name = "evaluate"
    outputs = (paths.EVALUATION,)

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        self.check(run)
        medium = medium_of(run.settings.encoder)
        assert isinstance(medium, MeasuredMedium)
        self.medium = medium
        test_set = run.inputs.eval_test
        self.units = medium.units(run, {"test": [test_set]}, [run.root], None)["test"] if test_set else []
        self.has_model = run.is_done("retrain") and self.exists(paths.MODEL_WEIGHTS)

    @staticmethod
    def check(run: Run) -> None:
        inputs = run.inputs
        has_test = inputs.eval_test or medium_of(run.settings.encoder).measures_without_test_set(run)
        if not has_test or inputs.eval_train or inputs.eval_labels:
            raise InputError(
                f"A run of {run.settings.encoder.samples} is measured on one set without labels. Pass --eval-test, "
                "and neither --eval-train nor --eval-labels."
            )

    def key(self) -> str:
        run = self.run
        model = self.has_model and run.result("retrain")
        given = [unit.key for unit in self.units], run.settings.retrain.options, run.settings.run.random_seed
        return key_of(run.result("embed"), model, language_model_key(run.settings), given)

    def work(self, state: StageState) -> None:
        run = self.run
        test = list(samples_in(self.units))
        state.count(Evaluated(classes=0, train=0, test=len(test)))
        figures = self.medium.measure(run, test, state, has_model=self.has_model)
        if "retrain" in run.stages and not self.has_model:
            state.note(f"The retrained model is unfinished or out of date. Run: curate retrain {run.root}")
        storage.write_json(run.path(paths.EVALUATION), state.counts | {"measures": {}, "figures": figures})


def figure_lines(record: dict[str, Any]) -> list[str]:
    figures = record["figures"]
    models = list(dict.fromkeys(model for values in figures.values() for model in values))
    width = max(map(len, figures))
    rows = [("", models)]
    rows += [
        (name, [f"{values[model]:.1f}" if model in values else "-" for model in models])
        for name, values in figures.items()
    ]
    return [name.ljust(width) + "".join(cell.rjust(11) for cell in cells) for name, cells in rows]
