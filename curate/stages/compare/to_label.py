"""The picks of a comparison that still lack a label, as a folder in which to label them."""

from collections.abc import Mapping, Sequence
from itertools import count

from ... import storage
from ...data.decode import extension
from ...data.samples import Ref
from ...data.sources.fetching import fetch
from ...data.writers.loose_files import csv_file
from ...runfolder import paths
from ...runfolder.record import Run

TABLE = "labels.csv"


def offer(run: Run, unlabelled: Sequence[Ref], labelled: Sequence[Ref], labels: Mapping[str, str]) -> str:
    """Write the unlabelled images and a table to fill in, and return the table's location. Nothing is overwritten.

    The table ends with the labels that are known, so that it is enough by itself. Its order tells no image's arm.
    """
    unlabelled = sorted(unlabelled, key=lambda ref: ref.id)
    readable = [ref for ref in unlabelled if ref.locator]  # a stored embedding has no image
    names = {sample.ref.id: f"{sample.ref.id}.{extension(sample.image)}" for sample in fetch(readable)}
    known = sorted(labelled, key=lambda ref: ref.id)
    rows = ((names.get(ref.id), labels.get(ref.id), ref.id, ref.source, ref.member) for ref in (*unlabelled, *known))
    table = csv_file(("look_at", "label", "id", "source", "member"), rows)
    for number in count(1):
        folder = run.path(paths.TO_LABEL, str(number))
        location = storage.join(folder, TABLE)
        if not storage.list_names(folder):
            break
        if storage.exists(location) and storage.read_bytes(location) == table:
            return location
    for sample in fetch(readable):
        storage.write_bytes(storage.join(folder, names[sample.ref.id]), sample.image)
    storage.write_bytes(location, table)
    return location
