"""The parts of `curate embed --part I/N`: their numbers, and which have finished."""

import re
from dataclasses import dataclass
from itertools import groupby

from ... import storage
from ...errors import InputError
from ...runfolder import paths
from ...runfolder.record import Run
from ..common.model_use import record_devices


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

    def done_file(self, run: Run) -> str:
        return run.path(paths.JOB_ARRAY_DONE, str(self.number))


def missing_parts(run: Run) -> list[int] | None:
    """The numbers of a job array's unfinished parts.

    None if no job array started the embed stage, or if a command without `--part` has since taken it over.
    """
    count = run.stages["embed"].counts.get("parts") if "embed" in run.stages else None
    if not count:
        return None
    done = set(storage.list_names(run.path(paths.JOB_ARRAY_DONE)))
    return [number for number in range(1, count + 1) if str(number) not in done]


def as_ranges(numbers: list[int]) -> str:
    """Sorted numbers as text such as `2,5-7`, which `sbatch --array` takes."""
    ranges = []
    # Consecutive numbers all differ from their place in the list by the same amount.
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(ranges)


def absorb_parts(run: Run) -> None:
    """Count the parts' work as the run's, and forget them. Their embeddings stay."""
    for name in storage.list_names(run.path(paths.JOB_ARRAY_DONE)):
        if name.isdecimal():
            run.encoder_passes.update(storage.read_json(run.path(paths.JOB_ARRAY_DONE, name)))
    for name in filter(str.isdecimal, storage.list_names(run.path(paths.JOB_ARRAY_DEVICES))):
        record_devices(run, "embed", storage.read_json(run.path(paths.JOB_ARRAY_DEVICES, name)))
    storage.remove(run.path(paths.JOB_ARRAY))
