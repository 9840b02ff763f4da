"""The one list of stages, in the order in which they run."""

from pkgutil import resolve_name

from ..runfolder.record import Run
from .base import Stage

_CLASSES = (
    "embed.stage:Embed",
    "score:Score",
    "select.stage:Select",
    "export:Export",
    "retrain:Retrain",
    "evaluate.stage:Evaluate",
    "compare.stage:Compare",
)

STAGES: dict[str, type[Stage]] = {
    stage.name: stage for stage in (resolve_name(f"{__package__}.{target}") for target in _CLASSES)
}


def up_to(last: str) -> list[str]:
    """The stages that `curate run --until last` goes through."""
    names = [name for name, stage in STAGES.items() if stage.in_run or name == last]
    return names[: names.index(last) + 1]


def dependents(name: str, run: Run | None = None) -> list[str]:
    """The stages that read this one's result, directly or through others."""
    found: list[str] = []
    for later, stage in STAGES.items():
        if {name, *found}.intersection(stage.needs_in(run) if run else stage.needs):
            found.append(later)
    return found
