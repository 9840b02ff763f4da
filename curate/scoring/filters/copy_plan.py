"""Pack groups of LSH candidates into comparing jobs of bounded size, and gather the jobs' findings."""

from dataclasses import dataclass

import numpy as np

from .lsh import Groups

ROUTE = np.dtype(
    [("row", np.int64), ("partition", np.int64), ("group", np.int64), ("rank", np.int64), ("tier", np.int8)]
)
"""A shuffle route: the partition that an image is sent to. There it is compared with its `group`, in `rank` order."""
COPY = np.dtype([("row", np.int64), ("original", np.int64)])
"""A copy, and the image that it copies. Rows are numbered across the pool and the references."""


@dataclass(frozen=True)
class CopyPlan:
    routes: np.ndarray
    """`ROUTE` records, sorted by row."""
    jobs: list[tuple[int, ...]]
    """The partitions that each job reads."""
    exact_in_pool: np.ndarray
    """`COPY` records of exact copies within the pool. They need no job: they follow their original."""
    exact_of_references: np.ndarray
    """`COPY` records of exact copies of references."""

    def copies(self, found: list[np.ndarray], *, among_pool: bool) -> np.ndarray:
        """All `COPY` records, given those that the jobs found."""
        direct = np.concatenate([self.exact_of_references, *found])
        direct = direct[np.unique(direct["row"], return_index=True)[1]]
        # An exact copy of an image that is itself dropped points at that image's original.
        dropped, at = _look_up(direct["row"], self.exact_in_pool["original"])
        exact = self.exact_in_pool.copy()
        exact["original"][dropped] = direct["original"][at]
        return np.concatenate([direct, exact[dropped | among_pool]])


def plan_jobs(groups: Groups, job_rows: int, *, among_pool: bool) -> CopyPlan:
    """Small groups are packed into jobs whole; one of over `job_rows` images is cut into several.

    Each piece of a cut group also gets its references and its best images. Those are decided first and alike in
    every piece, so any number of near copies of one image leave one.
    """
    # Exact copies are settled by their fingerprints alone: first within the pool, then against the references.
    pool = groups.pool[np.lexsort((groups.pool["id"], -groups.pool["quality"]))]
    _, best, fingerprint_index = np.unique(pool["fingerprint"], return_index=True, return_inverse=True)
    is_repeat = best[fingerprint_index] != np.arange(len(pool))
    exact_in_pool = copy_records(pool["row"][is_repeat], pool["row"][best[fingerprint_index[is_repeat]]])
    pool = pool[~is_repeat]

    references = groups.references
    references = references[np.lexsort((references["id"], -references["tier"], references["fingerprint"]))]
    exact, at = _look_up(references["fingerprint"], pool["fingerprint"])
    exact_of_references = copy_records(pool["row"][exact], references["row"][at])
    pool = pool[~exact]

    # A group is compared only if it can hold a copy. Small ones fill one partition after another.
    names, sizes = np.unique(pool["group"], return_counts=True)
    references = references[np.isin(references["group"], names)]
    reference_counts = np.bincount(np.searchsorted(names, references["group"]), minlength=len(names))
    wanted = (reference_counts > 0) | (among_pool & (sizes > 1))
    large = sizes > job_rows
    partitions = np.cumsum((sizes + reference_counts) * (wanted & ~large)) // job_rows
    jobs: list[tuple[int, ...]] = [(partition,) for partition in np.unique(partitions[wanted & ~large]).tolist()]

    members = np.concatenate([pool, references])
    members = members[np.argsort(members["group"], kind="stable")]  # in each group: best first, then the references
    routes = np.empty(len(members), ROUTE)
    for name in ("row", "group", "tier"):
        routes[name] = members[name]
    routes["rank"] = np.arange(len(members))
    routes["partition"] = np.repeat(partitions, sizes + reference_counts)
    starts = np.searchsorted(members["group"], names)
    # A large group gets one shared partition, for its best images and its references, and one for each piece.
    shared = int(partitions.max(initial=0)) + 1
    for index in np.flatnonzero(wanted & large):
        start = starts[index]
        end = start + sizes[index]
        routes["partition"][start : end + reference_counts[index]] = shared
        rest = np.arange(start + max(1, job_rows // 32), end)
        rest = rest[np.argsort(members["code_prefix"][rest], kind="stable")]  # similar codes stay together
        pieces = np.arange(len(rest)) // job_rows + 1
        routes["partition"][rest] = shared + pieces
        jobs += [(shared, shared + piece) for piece in range(1, int(pieces[-1]) + 1)]
        shared += int(pieces[-1]) + 1
    routes = routes[np.repeat(wanted, sizes + reference_counts)]
    return CopyPlan(routes[np.argsort(routes["row"], kind="stable")], jobs, exact_in_pool, exact_of_references)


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
