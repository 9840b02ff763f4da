"""The rounds that led to a run, with what was answered in each.

They are read from their own folders, so a corrected answer reaches every later round. Each run also keeps a copy,
which serves once an earlier folder has been moved or deleted.
"""

from collections.abc import Iterable, Iterator

import pydantic

from ... import storage
from ...errors import InputError
from .. import paths
from ..record import Run
from .spelling import NOT_MINE
from .store import rejected_ids, with_typed


class Round(pydantic.BaseModel):
    run: str
    picks: int
    budget: int
    seed_sizes: dict[str, int]
    """The number of labelled seed images, by class."""
    answers: dict[str, str]
    """By image id: a class, `NOT_MINE`, or "" for an answer that was taken back."""
    vetoes: list[str]
    problem: str | None = pydantic.Field(None, exclude=True)
    """Why what is typed into its `picks.csv` cannot be read."""


_ROUNDS = pydantic.TypeAdapter(list[Round])


def earlier_rounds(run: Run) -> list[Round]:
    """The rounds that a run follows, directly or through others. The oldest comes first."""
    rounds: list[Round] = []
    for found in _ancestors(run, {run.root}, {}):
        rounds.append(found if isinstance(found, Round) else _round_of(found, rounds))
    return rounds


def all_rounds(run: Run) -> list[Round]:
    """The earlier rounds, and then the run's own."""
    earlier = earlier_rounds(run)
    return [*earlier, _round_of(run, earlier)]


def answers_in(rounds: Iterable[Round]) -> dict[str, str]:
    """A class or `NOT_MINE` by image id. The later answer wins."""
    merged = {image: label for each in rounds for image, label in each.answers.items()}
    return {image: label for image, label in merged.items() if label}


def lessons_in(rounds: list[Round]) -> dict[str, str]:
    """`answers_in`, where a vetoed image without an answer counts as `NOT_MINE`."""
    return {image: NOT_MINE for each in rounds for image in each.vetoes} | answers_in(rounds)


def keep_earlier_rounds(run: Run) -> None:
    """Bring the run's copy up to date. The lock is held."""
    if run.inputs.after:
        data = _ROUNDS.dump_json(earlier_rounds(run))
        location = run.path(paths.EARLIER_ROUNDS)
        if not storage.exists(location) or storage.read_bytes(location) != data:
            storage.write_bytes(location, data)


def _round_of(run: Run, earlier: list[Round]) -> Round:
    answers, table = with_typed(run, answers_in(earlier).values())
    counts = {name: state.counts for name, state in run.stages.items()}
    return Round(
        run=run.root,
        picks=counts.get("select", {}).get("picks", 0),
        budget=counts.get("select", {}).get("budget", 0),
        seed_sizes=counts.get("score", {}).get("seed_sizes", {}),
        answers={image: answer.label for image, answer in answers.items()},
        vetoes=rejected_ids(run),
        problem=table.problem,
    )


def _ancestors(run: Run, seen: set[str], newer: dict[str, Round]) -> Iterator[Run | Round]:
    """Each earlier round once: its run, or else the copy of it. `newer` holds the copies that later rounds keep."""
    kept = _kept(run) if run.inputs.after else {}
    copies = kept | newer
    for followed in run.inputs.after:
        roots = [followed]
        if followed in kept and not _opened(followed):
            roots = list(kept)[: list(kept).index(followed) + 1]
        for root in roots:
            if root in seen:
                continue
            seen.add(root)
            if other := _opened(root):
                yield from _ancestors(other, seen, copies)
                yield other
            elif root in copies:
                yield copies[root]


def _opened(root: str) -> Run | None:
    """None for a run that is gone or damaged."""
    try:
        return Run.read(root)
    except (InputError, PermissionError):
        return None


def _kept(run: Run) -> dict[str, Round]:
    try:
        return {each.run: each for each in _ROUNDS.validate_json(storage.read_bytes(run.path(paths.EARLIER_ROUNDS)))}
    except (FileNotFoundError, pydantic.ValidationError):
        return {}
