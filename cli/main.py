"""The `curate` command: its subcommands, and how it ends."""

import atexit
import gc
import io
import logging
import signal
import sys
import threading
from collections import Counter
from contextlib import nullcontext
from importlib import metadata
from types import FrameType
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from curate.errors import CurateError, InputError
from curate.models.gpu_errors import explaining_gpu_errors
from curate.progress import working
from curate.secrets import for_message, refuse_secret

from . import demo, inspect, label, predict, review, stages

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)


class StrictCommand(TyperCommand):
    """A command that refuses a second value for an option that takes one. Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple and not ctx.resilient_parsing:
                advice = {"--where": "Join the conditions with `and`."}
                name = option.opts[0]
                raise InputError(f"{name} is given {times} times, and takes one value. {advice.get(name, 'Keep one.')}")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with nullcontext() if self.name == "review" else working(f"Still running curate {self.name}"):
            return super().invoke(ctx)


PANELS = {
    "Start": (demo.demo, inspect.estimate, stages.run),
    "One stage at a time": (stages.embed, stages.score, stages.select, stages.export, stages.retrain),
    "Labels": (review.review, label.label),
    "Did it help?": (stages.evaluate, stages.compare),
    "Use the model": (predict.predict,),
    "Look at a run": (inspect.report, inspect.explain, inspect.status, inspect.methods),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(cls=StrictCommand, rich_help_panel=panel)(command)


def _version(asked: bool) -> None:
    if asked:
        print(metadata.version("open-world-curate"))
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Find the images in a huge unlabeled pool that help a small, lopsided image set most.

    Example: curate demo
    """


class _Stopped(SystemExit):
    """A signal raises it wherever the program is, which may be in a library that drops every exception."""

    reached_main = False

    def __del__(self) -> None:
        if not self.reached_main:  # sent again from a thread, since an exception raised here would be dropped too
            again = threading.Timer(0.01, signal.raise_signal, [signal.SIGTERM])
            again.daemon = True
            again.start()


def _terminated(number: int, frame: FrameType | None) -> NoReturn:
    raise _Stopped(128 + number)


def main() -> None:
    """Exit status: 0 done, 2 wrong input or usage, 1 anything else."""
    # Looking for cycles among the libraries' objects, as they load and at exit, took a third of a short command.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name may lie outside the terminal's character set
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("curate")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, _terminated)
    try:
        for argument in sys.argv[1:]:  # before any usage error can repeat one
            refuse_secret(argument)
        with explaining_gpu_errors():
            app(prog_name="curate")
    except _Stopped as stop:
        stop.reached_main = True
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    except (CurateError, OSError) as error:
        advice = "" if isinstance(error, CurateError) else ". Put that right, and the same command goes on from here."
        print(f"Error: {for_message(' '.join(str(error).splitlines()))}{advice}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
