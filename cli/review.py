"""The command that serves a run's page, for labelling."""

import sys
from typing import Annotated

from typer import Option

from . import options as o
from .common import overrides


def review(
    folder: o.RunFolder,
    port: Annotated[int | None, Option(metavar="N", min=0, max=65535, help="Any free one by default.")] = None,
    settings: o.Set = None,
) -> None:
    """Label the picks in your browser. It prints a link to the report, and saves each answer in the run at once.

    Example: curate review runs/first
    """
    from curate import storage
    from curate.review.server import start
    from curate.runfolder.record import Run
    from curate.settings.load import changed

    root = storage.absolute(folder)
    changed(Run.read(root).settings, overrides(settings))  # only to refuse a wrong --set
    server, link = start(root, port or 0)
    print("Open this link in a browser on this machine, and keep it to yourself. Ctrl+C stops.", file=sys.stderr)
    print(link, flush=True)
    server.serve_forever()  # until Ctrl+C
