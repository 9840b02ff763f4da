"""What the commands have in common: turning options into settings, opening a run, and printing.

Throughout `cli/`, the library is imported inside functions, so that `curate --help` is quick.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from curate.errors import InputError

if TYPE_CHECKING:
    from curate.runfolder.record import Run


def overrides(
    texts: list[str] | None, where: str | None = None, max_per: list[str] | None = None, **flags: object
) -> dict[str, Any]:
    """Settings by `table.key`, from `--set` and from flags named `table__key`."""
    from curate.runfolder.request import setting_name
    from curate.settings.load import parse_overrides

    values: dict[str, str] = {}
    for text in texts or ():
        ((name, value),) = parse_overrides([text]).items()
        if values.setdefault(setting_name(name), value) != value:
            raise InputError(f"--set gives {setting_name(name)} two values. Keep one.")
    caps: dict[str, int] = {}
    for text in max_per or ():
        column, _, limit = text.rpartition("=")
        if not (column.strip() and limit.strip().isdecimal()):
            raise InputError(f"--max-per takes COLUMN=N, such as site=50, not {text!r}.")
        if caps.setdefault(column.strip(), int(limit)) != int(limit):
            raise InputError(f"--max-per names the column {column.strip()} twice. Give one cap for each.")
    flags |= {"select__where": where, "select__max_per": caps or None}
    chosen = {name.replace("__", "."): value for name, value in flags.items() if value is not None}
    return values | chosen


def strategy_of(name: str | None) -> str | Callable | None:
    """A strategy's name, or the function that `module:function` names.

    Only here is a user's code imported: a name that is read from a run folder or a recipe never is.
    """
    if name is None or ":" not in name:
        return name
    module, _, function = name.partition(":")
    sys.path.append(os.getcwd())
    try:
        rule = getattr(importlib.import_module(module.removesuffix(".py")), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"Cannot load the strategy {name}: {error}.") from error
    if not callable(rule):
        raise InputError(f"The strategy {name} is not a function.")
    return rule


@contextmanager
def changed_run(
    location: str, settings: dict[str, Any], *, about_picks: bool = False, **inputs: str | list[str] | None
) -> Iterator["Run"]:
    """An existing run, locked, with some settings and inputs replaced. They are saved once work is done."""
    from curate import storage
    from curate.runfolder.request import amend, located
    from curate.runfolder.session import opened

    with opened(storage.absolute(location)) as run:
        replaced = {name: located(name, value) for name, value in inputs.items() if value is not None}
        amend(run, settings, replaced, about_picks=about_picks)
        yield run


@contextmanager
def measured_run(
    location: str, settings: dict[str, Any], **inputs: str | list[str] | None
) -> Iterator[tuple["Run", dict]]:
    """`changed_run` for a measurement, with the settings that hold for that measurement alone."""
    from curate.runfolder.request import amend, for_measuring

    with changed_run(location, {}, about_picks=False, **inputs) as run:
        remembered, trial = for_measuring(run, settings)
        amend(run, remembered, {}, about_picks=False)
        yield run, trial


def finish(summary: dict[str, Any], as_json: bool, more: Sequence[str] = ()) -> None:
    """Print the summary, and exit with status 1 if the run could not read all its inputs."""
    from curate.runfolder.record import Run

    run = Run.read(summary["run"])
    run.damaged = set(summary["damaged"])
    show(run, as_json, more)
    if any(stage["state"] == "incomplete" for stage in summary["stages"].values()):
        raise typer.Exit(1)


def show(run: "Run", as_json: bool, more: Sequence[str] = ()) -> None:
    """Print where a run stands. The lines `more` follow, except in JSON."""
    from curate.status import summarise, summary_lines

    if as_json:
        print(json.dumps(summarise(run), indent=1))
    else:
        lines = summary_lines(run)
        if more:
            lines += ["", *more]
        print("\n".join(lines))


def measured(summary: dict[str, Any]) -> list[str]:
    """The table of a current evaluation, if the run has one."""
    from curate.runfolder import paths

    if paths.EVALUATION not in summary["results"]:
        return []
    from curate.runfolder.record import Run
    from curate.stages.evaluate.stage import summary_lines

    return summary_lines(Run.read(summary["run"]))
