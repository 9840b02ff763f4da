"""Picking the round after a reviewed run, in a folder beside it, while the page waits."""

import re
import threading
from itertools import count

from .. import pipeline, storage
from ..errors import CurateError, InputError
from ..progress import log
from ..runfolder import paths
from ..runfolder.record import Run
from ..runfolder.settled import is_settled
from ..secrets import for_message


def next_folder(root: str) -> str:
    """`birds` is followed by `birds-round-2`, and that by `birds-round-3`. A name that is taken is passed over."""
    numbered = re.fullmatch(r"(.*(?<![a-z])round[-_ ]?)([0-9]+)", root, re.IGNORECASE)
    stem, number = numbered.groups() if numbered else (f"{root}-round-", "1")
    usual = f"{stem}{int(number) + 1:0{len(number)}d}"
    names = (f"{usual}-{attempt}" if attempt > 1 else usual for attempt in count(1))
    return next(name for name in names if _is_free_or_follows(name, root))


def _is_free_or_follows(folder: str, root: str) -> bool:
    try:
        return root in Run.read(folder).inputs.after
    except InputError:
        if not storage.is_remote(folder) and storage.exists(folder) and not storage.list_names(folder):
            return False  # a file, or an empty folder that someone has made for something else
        return all(name.startswith(paths.OWN_PREFIX) for name in storage.list_names(folder))


def is_in_use(folder: str) -> bool:
    """Whether it holds picks that someone has labelled, exported or built on. Those are never picked again."""
    if not storage.exists(storage.join(folder, paths.RECORD)):
        return False
    run = Run.read(folder)
    return run.is_done("select") and is_settled(run)


class NextRound(threading.Thread):
    """It ends with the server. Like any stopped command, it goes on from there when it is asked for again."""

    def __init__(self, root: str, budget: int) -> None:
        super().__init__(daemon=True)
        self.root = root
        self.budget = budget
        self.folder = next_folder(root)
        self.error: str | None = None

    def run(self) -> None:
        try:
            if not is_in_use(self.folder):
                pipeline.run(after=self.root, budget=self.budget, out=self.folder, until="select")
        except (CurateError, OSError) as error:
            self.error = for_message(str(error))
        except Exception:
            log.exception("Picking the next round failed.")
            self.error = "Picking failed. The terminal that runs `curate review` shows why."
