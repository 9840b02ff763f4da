"""The images that never reached the picking: those that the filters dropped, and inputs that could not be read."""

from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..runfolder import paths
from ..runfolder.embeddings import NAMED_COLUMNS, embeddings_files
from ..runfolder.record import Run
from ..storage.parquet import pieces_of
from .gallery import Gallery, short_name
from .outcomes import clipped

FILTERED_EXAMPLES = 36
SKIPPED_EXAMPLES = 100
TITLES = {
    "copy": "Copies within the pool",
    "seed copy": "Copies of seed images",
    "excluded copy": "Copies of excluded and test images",
    "earlier round": "From earlier rounds",
}
ORIGINALS = {
    "exclude": "An excluded image: neither it nor a copy of it is ever picked.",
    "earlier": "Picked or vetoed in an earlier round.",
    "avoid": "An image to avoid.",
}
"""What is said of an original, by its role, if that is neither the pool nor the seed set."""


def filtered_title(reason: str) -> str:
    return TITLES.get(reason, reason[:1].upper() + reason[1:])


def filtered_counts(run: Run) -> dict[str, int]:
    """The dropped images under a few plain headings. A reason that fits none is its own heading."""
    counts: dict[str, int] = defaultdict(int)
    for reason, count in run.scored.filtered.items():
        heading = "Copies" if "copy" in reason else "Junk" if reason.startswith("junk") else filtered_title(reason)
        counts[heading] += count
    return {heading: count for heading, count in counts.items() if count}


def filtered_examples(run: Run) -> list[dict[str, Any]]:
    """For each reason the images with the lowest ids, which are a random sample."""
    kept: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for table in pieces_of(run.path(paths.FILTERED), ["id", "reason", "copy_of"]):
        for reason in pc.unique(table["reason"]).to_pylist():
            rows = table.filter(pc.equal(table["reason"], reason)).sort_by("id").slice(0, FILTERED_EXAMPLES)
            kept[reason] = sorted(kept[reason] + rows.to_pylist(), key=lambda row: row["id"])[:FILTERED_EXAMPLES]
    return [row for rows in kept.values() for row in rows]


def link_originals(run: Run, gallery: Gallery, examples: list[dict[str, Any]]) -> None:
    """Give each copy's card its `original`. The gallery has the copies, and those originals that are in the pool."""
    copies = [row for row in examples if row["copy_of"]]
    ids = pa.array([row["copy_of"] for row in copies], pa.string())
    for seed_row in pc.index_in(ids, gallery.seed["id"]).drop_null().to_pylist():
        gallery.add_seed(seed_row)
    for role, reason in ORIGINALS.items():
        for file in embeddings_files(run, role) if copies else ():
            table = file.read(NAMED_COLUMNS)
            for row in table.filter(pc.is_in(table["id"], ids)).to_pylist():
                gallery.add(role, row, {"reason": reason})
    for row in copies:
        own = f"pool/{row['id']}"
        # Several roles can hold the id. The one that the reason names, as in "seed copy", comes first.
        roles = sorted(["pool", "seed", *ORIGINALS], key=lambda role: role not in row["reason"])
        keys = (f"{role}/{row['copy_of']}" for role in roles)
        original = next((key for key in keys if key in gallery.cards and key != own), None)
        if original:
            gallery.cards[own]["original"] = original


def skipped_examples(run: Run) -> list[dict[str, str]]:
    for table in pieces_of(run.path(paths.SKIPPED), ["source", "member", "reason", "set"]):
        return [
            {"name": short_name(row["source"], row["member"]), "set": row["set"], "reason": clipped(row["reason"], 300)}
            for row in table.slice(0, SKIPPED_EXAMPLES).to_pylist()
        ]
    return []
