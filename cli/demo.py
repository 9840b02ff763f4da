"""`curate demo`."""

from typing import Annotated

from typer import Option

import curate

from . import options as o
from .common import finish, measured, overrides


def demo(
    out: Annotated[str, Option(metavar="RUN", help="The run folder. The images go to RUN/demo-images.")] = "runs/demo",
    settings: o.Set = None,
    device: o.Device = None,
) -> None:
    """Run every stage on a lopsided set of clothes, and measure the picks against random ones. About two minutes.

    Example: curate demo --out runs/demo
    """
    from curate import storage
    from curate.demo.task import SETTINGS, class_table, unpack, write_labels
    from curate.pipeline import run_stage
    from curate.runfolder import paths
    from curate.runfolder.record import Inputs
    from curate.runfolder.session import created, opened
    from curate.settings import Settings
    from curate.settings.load import changed
    from curate.stages.base import Command
    from curate.stages.compare.stage import summary_lines

    root = storage.absolute(out)
    if storage.is_remote(root):
        raise curate.InputError("The demo needs a local folder for --out.")
    chosen = SETTINGS | overrides(settings, run__device=device)
    images = storage.join(root, paths.DEMO_IMAGES)
    if storage.exists(storage.join(root, paths.RECORD)) and not storage.exists(images):
        raise curate.InputError(f"--out {root} holds another run, which the demo would replace. Give a new folder.")
    with created(root, Inputs(), changed(Settings(), chosen)) as run:
        if not run.stages:
            storage.write_bytes(
                storage.join(images, "README.txt"), b"Images from Fashion-MNIST, by Zalando Research.\n"
            )
            run.save()
        sets = unpack(images)
    curate.run(sets["seed"], sets["pool"], out=root, eval_train=sets["probe"], eval_test=sets["test"], settings=chosen)
    with opened(root) as run:
        summary = run_stage(run, "compare", Command(pool_labels=write_labels(images)))
        compared = summary_lines(run)
    members = storage.read_table(summary["results"][paths.SELECTION], ["member"])["member"].to_pylist()
    by_class = ["The picks by class, which curate never saw:", *class_table(members)]
    finish(summary, as_json=False, more=[*measured(summary), "", *compared, "", *by_class])
