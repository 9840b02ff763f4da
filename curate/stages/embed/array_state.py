"""The parts of `curate embed --part I/N`: their numbers, and the receipts of those that have finished."""

import re
from dataclasses import dataclass
from itertools import groupby

from ... import storage
from ...errors import InputError
from ...runfolder import paths
from ...runfolder.record import Run


@dataclass(frozen=True)
class ArrayPart:
    number: int
    """From 1 to `count`."""
    count: int

    @classmethod
    def parse(cls, text: str) -> "ArrayPart":
        """0 stands for N, so that arrays numbered from 0 and from 1 both cover everything."""
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not match or int(match[1]) > int(match[2]) or int(match[2]) == 0:
            raise InputError(f"--part takes I/N with I from 1 to N, such as 3/16, not {text!r}.")
        return cls(int(match[1]) or int(match[2]), int(match[2]))

    def receipt(self, run: Run) -> str:
        return run.path(paths.JOB_ARRAY_DONE, str(self.number))


def missing_parts(run: Run) -> list[int] | None:
    """None unless a job array has started the embed stage and no ordinary command has taken it up."""
    if "embed" not in run.stages or not (count := run.stages["embed"].counts.get("parts")):
        return None
    done = set(storage.list_names(run.path(paths.JOB_ARRAY_DONE)))
    return [number for number in range(1, count + 1) if str(number) not in done]


def as_ranges(numbers: list[int]) -> str:
    """Such as `2,5-7`, which `sbatch --array` takes."""
    runs = [[number for _, number in same] for _, same in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in runs)


def absorb_parts(run: Run) -> None:
    """Count the parts' work as the run's, and forget them. Their embeddings stay."""
    for name in storage.list_names(run.path(paths.JOB_ARRAY_DONE)):
        if name.isdecimal():
            run.encoder_passes.update(storage.read_json(run.path(paths.JOB_ARRAY_DONE, name)))
    storage.remove(run.path(paths.JOB_ARRAY))
