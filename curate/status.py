"""Where a run stands, from its `run.json`: what every command ends with, and `curate status`."""

from typing import Any

from . import storage
from .report.rounds import rounds_table
from .report.wording import Wording
from .runfolder.record import Run
from .stages.classifier.saved import behind_answers
from .stages.embed.array_state import as_ranges, missing_parts
from .stages.order import STAGES

STATES = {"started": "started, not finished", "outdated": "out of date"}


def summarise(run: Run) -> dict[str, Any]:
    """Plain values, as `--json` prints them."""
    pool = run.embedded.pool if run.is_done("embed") else 0
    return {
        "run": run.root,
        "complete": not run.damaged
        and all(state.state not in ("started", "incomplete") for state in run.stages.values()),
        "stages": {name: state.model_dump(exclude={"key", "result"}) for name, state in run.stages.items()},
        "damaged": sorted(run.damaged),
        "classifier_out_of_date": behind_answers(run) is not None,
        "missing_parts": missing_parts(run),
        "encoder_passes_per_pool_image": round(run.encoder_passes["pool"] / pool, 3) if pool else None,
        "results": {name: run.path(name) for name in _results(run)},
        "rounds": rounds_table(run),
    }


def summary_lines(run: Run) -> list[str]:
    """A line for each stage that has started, with its notes, and then where the results are."""
    lines = []
    say = Wording(run)
    for name, stage in STAGES.items():
        state = run.stages.get(name)
        if state is None:
            continue
        missing = missing_parts(run) if name == "embed" else None
        if missing is not None:
            left = f"missing parts: {as_ranges(missing)}" if missing else f"go on with: curate score {run.root}"
            parts = state.counts["parts"]
            lines.append(f"{name:9} {parts - len(missing)} of {parts} parts done; {left}")
        elif name in run.damaged:
            lines.append(f"{name:9} files are damaged or missing; the command that made them makes them again")
        elif name == "export" and state.state == "outdated":
            lines.append(f"{name:9} out of date: the files are those of earlier picks. Run: curate export {run.root}")
        elif state.state in STATES:
            lines.append(f"{name:9} {STATES[state.state]}")
        else:
            lines.append(f"{name:9} {state.seconds:7.1f} s  {say(stage.describe(run))}".rstrip())
            notes = [*state.notes, behind_answers(run) if name == "retrain" else None]
            lines += [f"{'':21}{say(note)}" for note in notes if note]
    if results := _results(run):
        lines += ["", f"Results in {run.root}: {', '.join(results)}"]
    return lines


def _results(run: Run) -> list[str]:
    """The outputs of the finished stages that are there."""
    present = set(storage.list_names(run.root))
    finished = (stage for name, stage in STAGES.items() if run.is_done(name))
    return [name for stage in finished for name in stage.outputs if name in present]
