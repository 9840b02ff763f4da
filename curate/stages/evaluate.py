"""The evaluate stage: probes of the starting and the retrained encoder, written to `evaluation.json`."""

from .. import storage
from ..hashing import key_of
from ..training.accuracy import accuracies, paired_difference
from .accuracy_tables import PROBES, groups_line, table_lines
from .folder import Run
from .probing import Probing
from .retrain import MODEL
from .seed_labels import seed_label_names
from .select import picked_rows
from .workers import Workers

EVALUATION = "evaluation.json"


def evaluate(run: Run, workers: Workers) -> None:
    """Without a current retrained model, it measures the starting encoder alone."""
    probing, seed_labels = Probing(run, workers), seed_label_names(run)
    retrained = run.is_done("retrain") and storage.exists(run.path(MODEL, "model.safetensors"))
    if retrained:
        probing.leave_out_copies_of(picked_rows(run, ["id"])["id"].to_pylist())
    key = key_of(probing.key, run.result("embed"), retrained and run.result("retrain"), seed_labels)
    if run.is_current("evaluate", key, EVALUATION):
        return
    with run.stage("evaluate", key) as state:
        sets, hits = probing.sets, {"start": probing.hits()}
        if retrained:
            from ..models.encoder import load_encoder

            hits["retrained"] = probing.hits(load_encoder(run.path(MODEL), run.settings.encoder))
        elif "retrain" in run.stages:
            state.note(f"The retrained model is unfinished or out of date. Run: curate retrain {run.root}")
        (groups, grouping), labels = probing.groups(seed_labels), sets.test.labels
        probes: dict[str, dict] = {
            probe: {encoder: accuracies(hits[encoder][probe], labels, groups) for encoder in hits} for probe in PROBES
        }
        for probe in PROBES if retrained else ():
            change = paired_difference(hits["retrained"][probe][None], hits["start"][probe][None], labels)
            probes[probe]["retrained"]["against"] = {"start": change.record()}
        for note in sets.notes:
            state.note(note)
        state.counts = {"classes": len(sets.classes), "train": len(sets.train.shown), "test": len(labels)}
        record = {"shots": run.settings.evaluate.shots, "groups": grouping, "measures": probes}
        storage.write_json(run.path(EVALUATION), state.counts | record)


def summary_lines(run: Run) -> list[str]:
    record = storage.read_json(run.path(EVALUATION))
    return [*table_lines(record), groups_line(record)]
