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
    from curate.settings.load import parse_overrides

    caps = {}
    for text in max_per or ():
        column, _, limit = text.rpartition("=")
        if not (column.strip() and limit.strip().isdecimal()):
            raise InputError(f"--max-per takes COLUMN=N, such as site=50, not {text!r}.")
        caps[column.strip()] = int(limit)
    flags |= {"select__where": where, "select__max_per": caps or None}
    chosen = {name.replace("__", "."): value for name, value in flags.items() if value is not None}
    return {**parse_overrides(texts or ()), **chosen}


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
def changed_run(location: str, settings: dict[str, Any], **inputs: str | None) -> Iterator["Run"]:
    """An existing run, locked, with some settings and inputs replaced. They are saved once work is done."""
    from curate import storage
    from curate.runfolder.session import opened
    from curate.settings.load import changed

    with opened(storage.absolute(location)) as run:
        run.settings = changed(run.settings, settings)
        replaced = {name: storage.absolute(value) for name, value in inputs.items() if value is not None}
        run.inputs = run.inputs.model_copy(update=replaced)
        yield run


def finish(summary: dict[str, Any], as_json: bool, more: Sequence[str] = ()) -> None:
    """Print the summary, and exit with status 1 if the run could not read all its inputs."""
    from curate.runfolder.record import Run

    show(Run.read(summary["run"]), as_json, more)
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
