"""`curate explain`: why one image was or was not picked. It only reads."""

import re
import shlex
from typing import Any

import numpy as np
import pyarrow.compute as pc

from .. import storage
from ..hashing import id_numbers
from ..runfolder import paths
from ..runfolder.embeddings import ROLES, EmbeddingsFile, embeddings_files, read_all, seed_or_examples
from ..runfolder.record import Run
from ..stages.select.table import PICK_SCORES, WORD_COLUMNS
from ..storage.parquet import pieces_of
from .find_image import Found, find_image
from .outcomes import (
    SCORE_MEANINGS,
    SCREENED_OUT,
    STRAY,
    Concepts,
    Fate,
    Reasons,
    counted,
    decisions,
    fates,
    filtered_reason,
    labels_if_there,
)
from .wording import Wording

NOT_CANDIDATES = {
    "seed": "A seed image: you already have it, so it is not a candidate.",
    "exclude": "An excluded image: neither it nor a copy of it is ever picked.",
    "avoid": "An image to avoid: pool images like it are held back.",
    "earlier": "Picked or vetoed in an earlier round, and not in this run's pool.",
}


def explain(run: Run, image: str) -> dict[str, Any]:
    """Plain values, as `--json` prints them. `outcome` and `reason` are always there."""
    run.result("embed")
    found = find_image(run, image)
    about = _explained(run, found)
    about["reason"] = Wording(run, [about.get("concept", {}).get("name", "")])(about["reason"])
    has_text = run.settings.encoder.samples == "text" and "text" in found.metadata
    return about | ({"text": found.metadata["text"]} if has_text else {})


def _explained(run: Run, found: Found) -> dict[str, Any]:
    about = {"id": found.ref.id or None, "source": found.ref.source, "member": found.ref.member, "set": found.role}
    if found.file is None:
        reason = f"This input of the {ROLES[found.role]} could not be read: {found.skipped_for}."
        return about | {"outcome": "skipped", "reason": reason}
    if found.role != "pool":
        return about | {"outcome": "not a candidate", "reason": NOT_CANDIDATES[found.role]} | _seed_concept(run, found)
    dropped = _row_of(run.path(paths.FILTERED), found.ref.id) if run.is_done("score") else None
    if dropped:
        original = {name: dropped[f"copy_of_{name}"] for name in ("source", "member")}
        about |= {"outcome": "filtered", "reason": filtered_reason(dropped["reason"])}
        return about | ({"copy_of": original} if dropped["copy_of"] else {})
    file = _scored_file(run, found.ref.id, found.file)
    if file is None:
        return about | {"outcome": "screened out", "reason": f"{SCREENED_OUT} --set embed.screen=false embeds all."}
    if not run.is_done("select"):
        reason = f"The run has no current picks. Run: curate select {shlex.quote(run.root)}"
        return about | {"outcome": "undecided", "reason": reason}
    return about | _decision(run, found.ref.id, file)


def explanation_lines(about: dict[str, Any]) -> list[str]:
    """Each detail goes by the name of its column in `selection.parquet`, `picks.csv` or `filtered.parquet`."""
    place = f" as number {about['rank'] + 1:,}" if "rank" in about else ""
    details = {name: about.get(name) for name in ("text", "id", "rank", "words", "suggested_label")}
    details["object_box"] = about.get("object_box")
    if concept := about.get("concept"):
        size = counted(concept["seed_images"], "seed text" if "text" in about else "seed image")
        details["concept"] = f"{concept['number']} ({concept['name']}, {size})"
    details |= {name: _place(about[name]) for name in ("copy_of", "nearest_seed") if name in about}
    details |= {name: f"{value:.3f}" for name, value in about.get("scores", {}).items()}
    lines = [_place(about), f"{about['outcome'].capitalize()}{place}. {about['reason']}"]
    lines += [f"  {name:16} {value}" for name, value in details.items() if value is not None]
    # A name may hold control characters, which a terminal would obey.
    return [re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], line) for line in lines]


def _place(image: dict[str, Any]) -> str:
    return storage.join(image["source"], image["member"])


def _scored_file(run: Run, image: str, whole: EmbeddingsFile) -> EmbeddingsFile | None:
    """The pool file with an image's main embedding, given its file in `whole_pool`. None if it was screened out."""
    files = (file for file in embeddings_files(run, "pool") if file.unit == whole.name)
    return next((file for file in files if image in file.read(["id"])["id"].to_pylist()), None)


def _row_of(location: str, image: str) -> dict[str, Any] | None:
    tables = (table.filter(pc.equal(table["id"], image)) for table in pieces_of(location))
    return next((row for table in tables for row in table.to_pylist()), None)


def _concept(concepts: Concepts, number: int) -> dict[str, Any]:
    about = {"number": int(number), "name": concepts.names[number], "seed_images": int(concepts.sizes[number])}
    return {"concept": about | {"rare": bool(concepts.rare[number])}}


def _seed_concept(run: Run, found: Found) -> dict[str, Any]:
    if found.role != "seed" or not run.is_done("score"):
        return {}
    concepts = Concepts.of(run, labels_if_there(run))
    rows = np.flatnonzero(pc.equal(read_all(run, "seed", ["image"])["image"], found.ref.id).to_numpy())
    if not len(rows):
        return {"reason": f"{NOT_CANDIDATES['seed']} It has no box, so it draws no picks."}
    seed_row = rows[concepts.sizes[concepts.of_seed[rows]].argmin()]  # its rarest object
    if concepts.stray[seed_row]:
        return {"reason": f"{NOT_CANDIDATES['seed']} {STRAY}", "stray": True}
    return _concept(concepts, concepts.of_seed[seed_row])


def _decision(run: Run, image: str, file: EmbeddingsFile) -> dict[str, Any]:
    """The outcome, reason and scores of a pool image that passed the filters."""
    concepts = Concepts.of(run, labels_if_there(run))
    all_fates, ids, table = fates(run, file, decisions(run, concepts))
    row = int(np.argmax(ids == id_numbers([image])[0]))
    fate = Fate(all_fates[row])
    (scores,) = table.slice(row, 1).to_pylist()
    (nearest,) = seed_or_examples(run, ["source", "member"]).slice(scores["nearest_seed"], 1).to_pylist()
    about: dict[str, Any] = {"outcome": "not picked", "nearest_seed": nearest}
    pick = _row_of(run.path(paths.SELECTION), image) if fate == Fate.PICKED else None
    if pick:
        about |= {"outcome": "picked", "rank": pick["rank"]}
        about |= {name: pick[name] for name in ("suggested_label", "words", "object_box") if pick.get(name)}
        scores |= {name: pick.get(name) for name in (*PICK_SCORES, *WORD_COLUMNS, "suggested_label")}
    about["reason"] = Reasons(run, concepts).of(fate, scores | {"id": ids[row]})
    about["scores"] = {name: round(scores[name], 4) for name in SCORE_MEANINGS if scores.get(name) is not None}
    return about | (_concept(concepts, scores["concept"]) if scores["on_target"] and run.inputs.seed_set else {})
