"""The inputs and settings that make sense only where a run's samples are images."""

from collections.abc import Mapping

from ...errors import InputError
from ...runfolder.record import Run
from ...selection.strategies import STRATEGIES


def refuse_what_is_for_images(run: Run, others: Mapping[str, bool]) -> None:
    """`others` are a medium's own additions: whether each is given, by its name in the message."""
    settings = run.settings
    for_images = {
        **others,
        "--boxes": bool(run.inputs.boxes),
        "embed.tile": bool(settings.embed.tile),
        "embed.features": settings.embed.features not in (None, ["none"]),
        "embed.screen": settings.embed.screen == "true",
        "--avoid-text": any(settings.select.avoid_text),
        "--want without labels": any(settings.select.want) and not (run.inputs.seed_labels or run.inputs.after),
        f"The strategy {settings.select.strategy}": STRATEGIES[settings.select.strategy].ecle == "pool",
        f"The format {settings.export.format}": settings.export.format not in ("webdataset", "folder"),
    }
    if given := next((name for name, is_given in for_images.items() if is_given), None):
        raise InputError(f"{given} is for images, and this run's samples are {settings.encoder.samples}. Leave it out.")
