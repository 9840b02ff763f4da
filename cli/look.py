"""The commands that only read."""

from . import options as o
from .shared import overrides, show


def status(folder: o.RunFolder, settings: o.Set = None, as_json: o.Json = False) -> None:
    """Show where a run stands. It takes no lock, so it works beside a running command.

    Example: curate status runs/first --json
    """
    from curate import storage
    from curate.settings.load import changed
    from curate.stages.folder import Run
    from curate.stages.summary import summarise

    run = Run.read(storage.absolute(folder))
    changed(run.settings, overrides(settings))
    show(summarise(run), as_json)


def methods(settings: o.Set = None) -> None:
    """List the training methods, and what each needs.

    Example: curate methods
    """
    from curate.settings import Settings
    from curate.settings.load import changed
    from curate.training.catalogue import METHODS

    changed(Settings(), overrides(settings))
    width = max(map(len, METHODS))
    for name, entry in METHODS.items():
        print(f"{name:{width}}  {entry.description}" + (f" (needs {' and '.join(entry.needs)})" if entry.needs else ""))
