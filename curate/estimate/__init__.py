"""`curate estimate`: what a run would cost and find, from a small real run on a sample. It leaves nothing behind."""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import InputError
from ..pipeline import check, stages_until
from ..progress import duration, log
from ..runfolder.record import Inputs, Run
from ..settings import Settings
from ..stages.common.medium import require_images
from .forecast import Forecast

SETS = {"seed": "Seed set", "pool": "Pool", "exclude": "Excluded", "labelled": "Labelled"}


def estimate(inputs: Inputs, settings: Settings, until: str | None = None) -> dict[str, Any]:
    """Plain values, as `--json` prints them."""
    stages = stages_until(until, evaluates=bool(inputs.eval_train))
    evaluates = "evaluate" in stages
    if not (inputs.seed_set or any(settings.select.want)):
        raise InputError("Give --seed-set, the images that you have, or --want with words for what you look for.")
    if evaluates and not (inputs.eval_train and inputs.eval_test):
        raise InputError("Evaluation takes both --eval-train and --eval-test.")
    with tempfile.TemporaryDirectory(prefix="curate-") as folder:
        run = Run(str(Path(folder, "real")), inputs, settings)
        require_images(run, "`curate estimate`")
        check(run, [name for name in stages if name != "evaluate"])  # that check would decode every labelled image
        forecast = Forecast(run, Path(folder), evaluates)
        for stage in stages:
            if stage == "export" and forecast.stored:
                break
            time_it = getattr(forecast, stage, None)
            if time_it:  # a stage that `Forecast` does not know counts as free
                log.info(f"Timing {stage}.")
                time_it()
        return {
            "images": {
                role: {"count": drawn.count, "exact": drawn.read == drawn.count}
                for role, drawn in forecast.drawn.items()
            },
            "relevant": forecast.relevance(),
            "stages": {
                stage: {"seconds": round(seconds, 2), "bytes": round(forecast.disk.get(stage, 0))}
                for stage, seconds in forecast.seconds.items()
            },
            "seconds": round(sum(forecast.seconds.values()), 1),
            "bytes": round(sum(forecast.disk.values())),
            **forecast.details,
        }


def estimate_lines(result: dict[str, Any]) -> list[str]:
    images = result["images"]
    relevant = result["relevant"]
    lines = [f"{SETS[role]:9} {_count(each['count'], each['exact'])} images" for role, each in images.items()]
    if relevant:
        share = relevant["share"]
        sampled = relevant["pool"]
        found = f"roughly {share:.0%}" if share >= 0.01 else "under 1%"
        lines.append(f"{'Relevant':9} {found} of the pool, judged on {sampled:,} of its images")
        if relevant["seed"] < 0.9 * images["seed"]["count"]:
            lines[-1] += f" and {relevant['seed']:,} seed images"
        if sampled < 0.9 * images["pool"]["count"]:
            lines[-1] += "; a sample tends to overstate it"
    remarks = defaultdict(list, start=["listing the inputs and loading the encoder"])
    for stage, figure, words in (
        ("select" if relevant else "embed", "scorer_steps", "steps to train the scoring model"),
        ("embed", "embedded", "pool images would pass the screen"),
        ("select", "views", "augmented views"),
        ("words", "seen_for_words", "images seen by the model for words"),
        ("retrain", "steps", "steps"),
    ):
        if figure in result:
            remarks[stage].append(f"{result[figure]:,} {words}")
    lines += ["", f"{'stage':9} {'time':>10} {'disk':>8}"]
    for stage, cost in (result["stages"] | {"total": result}).items():
        disk = tqdm.format_sizeof(cost["bytes"], "B") if cost["bytes"] else ""
        remark = ", ".join(remarks[stage])
        lines.append(f"{stage:9} {duration(cost['seconds']):>10} {disk:>8}  {remark}".rstrip())
    return [*lines, "", "Times are for this machine under its present load, if the whole budget is spent."]


def _count(count: int, exact: bool) -> str:
    """A count in full, or an estimate of one to three digits."""
    return f"{count:,}" if exact else f"about {round(float(f'{count:.3g}')):,}"
