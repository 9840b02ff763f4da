"""Where a run stands, from its `run.json` alone: what every command ends with, and `curate status`."""

from typing import Any

from .. import storage
from .folder import Run
from .job_array import as_ranges, missing_parts

RESULTS = {
    "select": ("selection.parquet", "report.html"),
    "export": ("shards", "picks"),
    "retrain": ("model",),
    "evaluate": ("evaluation.json",),
    "compare": ("comparison.json",),
}
STATES = {"started": "started, not finished", "outdated": "out of date"}


def summarise(run: Run) -> dict[str, Any]:
    """Plain values, as `--json` prints them."""
    present = set(storage.list_names(run.root))
    pool = run.stages["embed"].counts["pool"] if run.is_done("embed") else 0
    return {
        "run": run.root,
        "complete": all(state.state not in ("started", "incomplete") for state in run.stages.values()),
        "stages": {name: state.model_dump(exclude={"key", "result"}) for name, state in run.stages.items()},
        "missing_parts": missing_parts(run),
        "encoder_passes_per_pool_image": round(run.encoder_passes["pool"] / pool, 3) if pool else None,
        "results": {
            name: run.path(name)
            for stage, names in RESULTS.items()
            for name in names
            if run.is_done(stage) and name in present
        },
    }


def summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = []
    for name in ("embed", "score", *RESULTS):
        if (stage := summary["stages"].get(name)) is None:
            continue
        if name == "embed" and (missing := summary["missing_parts"]) is not None:
            left = f"missing parts: {as_ranges(missing)}" if missing else f"go on with: curate score {summary['run']}"
            parts = stage["counts"]["parts"]
            lines.append(f"{name:9} {parts - len(missing)} of {parts} parts done; {left}")
        elif stage["state"] in STATES:
            lines.append(f"{name:9} {STATES[stage['state']]}")
        else:
            lines.append(f"{name:9} {stage['seconds']:7.1f} s  {_counts(name, stage['counts'])}".rstrip())
            lines += [f"{'':21}{note}" for note in stage["notes"]]
    if summary["results"]:
        lines += ["", f"Results in {summary['run']}: {', '.join(summary['results'])}"]
    return lines


def _counts(stage: str, counts: dict[str, Any]) -> str:
    if stage == "embed":
        others = {"exclude": "excluded", "avoid": "to avoid", "earlier": "from earlier rounds"}
        others |= {"skipped": "skipped (see skipped.parquet)", "box_rows_unmatched": "box rows match no image"}
        return f"{counts['seed']:,} seed and {counts['pool']:,} pool images" + _any(counts, others)
    if stage == "score":
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts["filtered"].items() if count)
        return f"{counts['eligible']:,} eligible, {counts['on_target']:,} on target; filtered: {reasons or 'none'}"
    if stage == "select":
        others = {"vetoed": "vetoed", "failed_condition": "pool images fail the condition"}
        others |= {"metadata_rows_unmatched": "metadata rows match no image"}
        return f"{counts['picks']:,} picks of a budget of {counts['budget']:,} by {counts['strategy']}" + _any(
            counts, others
        )
    if stage == "export":
        return f"{counts['images']:,} images in {counts['shards']:,} shard{'s' * (counts['shards'] != 1)}"
    if stage == "retrain":
        return f"{counts['method']} on {counts['images']:,} images, {counts['steps']:,} steps"
    return ""


def _any(counts: dict[str, Any], words: dict[str, str]) -> str:
    return "".join(f", {counts[name]:,} {text}" for name, text in words.items() if counts.get(name))
