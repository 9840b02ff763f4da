"""From groups of look-alikes to jobs of bounded size, and from the jobs' findings to every copy's original."""

from dataclasses import dataclass

import numpy as np

from .lsh import Groups

TICKET = np.dtype([("row", np.int64), ("box", np.int64), ("group", np.int64), ("rank", np.int64), ("tier", np.int8)])
"""Sends an image to a box. There it is compared with those of its group, in the order of `rank`."""
COPY = np.dtype([("row", np.int64), ("original", np.int64)])


@dataclass(frozen=True)
class CopyPlan:
    tickets: np.ndarray
    """Sorted by row."""
    jobs: list[tuple[int, ...]]
    """The boxes that each job opens."""
    twins: np.ndarray
    """`COPY` records of exact copies within the pool. They need no job: they share the fate of their original."""
    known: np.ndarray
    """`COPY` records of exact copies of references."""

    def copies(self, found: list[np.ndarray], *, among_pool: bool) -> np.ndarray:
        """All `COPY` records, given those that the jobs found."""
        direct = np.concatenate([self.known, *found])
        direct = direct[np.unique(direct["row"], return_index=True)[1]]
        dropped, at = _look_up(direct["row"], self.twins["original"])
        twins = self.twins.copy()
        twins["original"][dropped] = direct["original"][at]
        return np.concatenate([direct, twins[dropped | among_pool]])


def plan_jobs(groups: Groups, job_rows: int, *, among_pool: bool) -> CopyPlan:
    """Small groups are packed into jobs whole; one of over `job_rows` images is cut into several.

    Each piece of a cut group also gets its references and its best images. Those are decided first and alike in
    every piece, so any number of near copies of one image leave one.
    """
    pool = groups.pool[np.lexsort((groups.pool["id"], -groups.pool["quality"]))]
    _, best, kind = np.unique(pool["fingerprint"], return_index=True, return_inverse=True)
    is_twin = best[kind] != np.arange(len(pool))
    twins = copy_records(pool["row"][is_twin], pool["row"][best[kind[is_twin]]])
    pool = pool[~is_twin]

    references = groups.references
    references = references[np.lexsort((references["id"], -references["tier"], references["fingerprint"]))]
    exact, at = _look_up(references["fingerprint"], pool["fingerprint"])
    known = copy_records(pool["row"][exact], references["row"][at])
    pool = pool[~exact]

    names, sizes = np.unique(pool["group"], return_counts=True)
    references = references[np.isin(references["group"], names)]
    watchers = np.bincount(np.searchsorted(names, references["group"]), minlength=len(names))
    wanted = (watchers > 0) | (among_pool & (sizes > 1))
    large = sizes > job_rows
    boxes = np.cumsum((sizes + watchers) * (wanted & ~large)) // job_rows
    jobs: list[tuple[int, ...]] = [(box,) for box in np.unique(boxes[wanted & ~large]).tolist()]

    members = np.concatenate([pool, references])
    members = members[np.argsort(members["group"], kind="stable")]  # in each group: best first, then the references
    tickets = np.empty(len(members), TICKET)
    for name in ("row", "group", "tier"):
        tickets[name] = members[name]
    tickets["rank"] = np.arange(len(members))
    tickets["box"] = np.repeat(boxes, sizes + watchers)
    starts = np.searchsorted(members["group"], names)
    shared = int(boxes.max(initial=0)) + 1
    for index in np.flatnonzero(wanted & large):
        start = starts[index]
        end = starts[index] + sizes[index]
        tickets["box"][start : end + watchers[index]] = shared
        rest = np.arange(start + max(1, job_rows // 32), end)
        rest = rest[np.argsort(members["place"][rest], kind="stable")]  # similar codes stay together
        pieces = np.arange(len(rest)) // job_rows + 1
        tickets["box"][rest] = shared + pieces
        jobs += [(shared, shared + piece) for piece in range(1, int(pieces[-1]) + 1)]
        shared += int(pieces[-1]) + 1
    tickets = tickets[np.repeat(wanted, sizes + watchers)]
    return CopyPlan(tickets[np.argsort(tickets["row"], kind="stable")], jobs, twins, known)


def copy_records(rows: np.ndarray, originals: np.ndarray) -> np.ndarray:
    copies = np.empty(len(rows), COPY)
    copies["row"] = rows
    copies["original"] = originals
    return copies


def _look_up(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `values` are in `ordered`, and the first place of each that is."""
    at = np.searchsorted(ordered, values)
    present = at < np.searchsorted(ordered, values, side="right")
    return present, at[present]
