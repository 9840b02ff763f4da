"""The command that takes labels back into a run."""

import json
import shlex
from typing import Annotated

from typer import Argument, Option

import curate

from . import options as o


def label(
    folder: o.RunFolder,
    answers: Annotated[
        str, Argument(metavar="ANSWERS", help="picks.csv, any table of id or file and label, or class folders.")
    ],
    new_class: Annotated[
        list[str] | None, Option(metavar="NAME", help="A new class that would be taken for a typo. Repeatable.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Keep your labels for the picks. The label "not mine" turns a pick down. The next round learns from both.

    Example: curate label runs/first runs/first/picks/picks.csv
    """
    from curate import storage
    from curate.report.rounds import printable, rounds_lines

    run = curate.RunFolder.of({"run": storage.absolute(folder)})  # `label` fills in the summary
    counts = run.label(answers, new_classes=new_class or ())
    if as_json:
        print(json.dumps(run | {"answers": counts}, indent=1))
        return
    print(
        f"Read {counts['read']:,} answers, of which {counts['changed']:,} change an earlier one. This round now has "
        f"{counts['labelled']:,} labelled, {counts['not_mine']:,} not mine, and {counts['open']:,} picks still open."
    )
    if counts["new_classes"]:
        print(printable(f"New classes: {', '.join(counts['new_classes'])}"))
    if counts["read_as_not_mine"]:
        words = ", ".join(map(repr, counts["read_as_not_mine"]))
        print(f"Read as not mine: {words}. If one is a class, give the answers again and name it with --new-class.")
    print("\n".join(["", *rounds_lines(run["rounds"])]))
    print(f"\nThe next round: curate run --after {shlex.quote(folder)} --budget N --out NEXT")
