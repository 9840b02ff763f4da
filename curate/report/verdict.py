"""The page's answer to "Did it help?": what was measured, whether that still holds, and how to measure it."""

from typing import Any

from .. import storage
from ..runfolder import paths
from ..runfolder.record import Run
from ..stages.compare.pick_sets import RANDOM, SECOND_DRAW, SEED_ONLY
from ..stages.evaluate.tables import difference_text

QUESTIONS = {"linear": "After retraining", "labelled": "Once labelled"}
"""The one measure that answers each question. Among many, some would show a gain by luck."""
AGAINST_RANDOM = {"better": "beat", "worse": "do worse than"}
RETRAINING = {"better": "Retraining made the model better", "worse": "Retraining made the model worse"}

Finding = dict[str, Any]
"""A `headline`, its `verdict`, and `lines` of figures."""


def verdict_of(run: Run) -> dict[str, Any]:
    """`findings` are current and `outdated` ones are not. A command is its name and what follows the run folder."""
    comparison = _record(run, "compare", paths.COMPARISON)
    evaluation = _record(run, "evaluate", paths.EVALUATION)
    findings = {"compare": _compared(comparison, run.selected.strategy), "evaluate": _evaluated(evaluation)}
    stale = [stage for stage, found in findings.items() if found and not run.is_done(stage)]
    commands: list[list[str]] = []
    if "evaluate" in stale:
        commands += [["evaluate"]] if run.is_done("retrain") else [["retrain"], ["evaluate"]]
    if run.settings.encoder.samples != "images":  # `compare` is for images
        if not run.is_done("evaluate"):
            evaluate = ["evaluate", *([] if run.inputs.eval_test else ["--eval-test", "TEST"])]
            commands = [evaluate] if run.is_done("retrain") else [["retrain"], evaluate]
    elif not run.is_done("compare") and run.embedded.has_images and run.inputs.seed_set:
        commands.append(["compare", *_compare_options(run, comparison)])
    return {
        "findings": [each for stage, found in findings.items() if stage not in stale for each in found],
        "outdated": [each for stage in stale for each in findings[stage]],
        "commands": commands,
        "has_labelled_sets": bool(run.inputs.eval_test),
    }


def _record(run: Run, stage: str, name: str) -> dict[str, Any]:
    return storage.read_json(run.path(name)) if stage in run.stages and storage.exists(run.path(name)) else {}


def _compare_options(run: Run, last: dict[str, Any]) -> list[str]:
    """What `curate compare` would not find in the run: the last comparison's own options, and sets never given."""
    trains = run.settings.compare.train
    options = []
    if trains and not run.inputs.eval_train:
        options += ["--eval-train", "TRAIN"]
    if not run.inputs.eval_test:
        options += ["--eval-test", "TEST"]
    if last.get("pool_labels") or not trains:
        options += ["--pool-labels", last.get("pool_labels") or "LABELS"]
    return options + [word for given in last.get("pick_lists", ()) for word in ("--picks", given)]


def _evaluated(record: dict[str, Any]) -> list[Finding]:
    if "figures" in record:
        return _own_measures(record["figures"])
    measures = record.get("measures", {})
    linear = measures.get("classifier") or measures.get("linear", {})
    if "retrained" not in linear:
        return []
    change = linear["retrained"]["against"]["start"]
    accuracies = f"from {linear['start']['all']:.1f}% to {linear['retrained']['all']:.1f}%"
    return [
        {
            "headline": RETRAINING.get(change["verdict"], "No measurable gain from retraining"),
            "verdict": change["verdict"],
            "lines": [f"Accuracy went {accuracies}: {difference_text(change)} points."],
        }
    ]


def _own_measures(figures: dict[str, dict[str, float]]) -> list[Finding]:
    """They come without an interval, and so get no verdict."""
    lines = [
        f"{name} went from {values['start']:.1f} to {values['retrained']:.1f}."
        for name, values in figures.items()
        if values.keys() >= {"start", "retrained"}
    ]
    return [{"headline": "Before and after retraining", "verdict": "", "lines": lines}] if lines else []


def _compared(record: dict[str, Any], strategy: str) -> list[Finding]:
    """Of the run's own strategy, or else of the first that was set against random picks."""
    findings = []
    for measure, question in QUESTIONS.items():
        results = record.get("measures", {}).get(measure, {})
        rivals = [name for name, figures in results.items() if RANDOM in figures.get("against", {})]
        if not rivals:
            continue
        own = SECOND_DRAW if strategy == RANDOM else strategy
        name = own if own in rivals else rivals[0]
        whose = "the picks" if name == own else f"picks by {name}"
        against = results[name]["against"]
        verdict = against[RANDOM]["verdict"]
        lines = [f"Accuracy is {results[name]['all']:.1f}% with {whose}."]
        lines += [
            f"With {words} it is {results[other]['all']:.1f}%: "
            f"a difference of {difference_text(against[other])} points."
            for other, words in ((RANDOM, "random picks"), (SEED_ONLY, "your own images alone"))
            if other in against
        ]
        headline = f"{question}, {whose} {AGAINST_RANDOM.get(verdict, 'show no measurable gain over')} random ones"
        findings.append({"headline": headline, "verdict": verdict, "lines": lines})
    return findings
