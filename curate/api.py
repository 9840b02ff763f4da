"""A run folder as a Python object."""

import base64
import html
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from . import storage
from .data.decode import BadImage
from .data.fields import as_text
from .data.sources.fetching import fetch, pictured
from .data.user_tables import Table
from .errors import CurateError
from .report.explain import explain
from .report.page import write_report
from .report.thumbnails import thumbnail
from .runfolder import paths
from .runfolder.answers import NOT_MINE, all_answers, labels_of, record_answers
from .runfolder.boxes import box_of
from .runfolder.damage import glance, inspect, record_derived, refuse_damaged
from .runfolder.embeddings import NAMED_COLUMNS, refs_of
from .runfolder.labelling.given import from_table, read_given
from .runfolder.labelling.history import keep_earlier_rounds
from .runfolder.labelling.spelling import folded
from .runfolder.record import Run
from .runfolder.request import Location, Locations, absolute_locations
from .runfolder.session import opened
from .stages.classifier.predict import predicted_table
from .stages.select.stage import picked_rows
from .status import summarise, summary_lines
from .workers import Workers

SHOWN = 48
THUMBNAIL_BYTES = 4096


class RunFolder(dict[str, Any]):
    """A run. As a dict it holds the summary that `--json` prints, as of its opening or its last `label`."""

    def __init__(self, folder: Location) -> None:
        run = Run.read(storage.absolute(folder))
        glance(run)
        super().__init__(summarise(run))

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> "RunFolder":
        """The run that a command has just summarised."""
        run = cls.__new__(cls)
        run.update(summary)
        return run

    def __fspath__(self) -> str:
        return self["run"]

    @property
    def picks(self) -> pa.Table:
        """`selection.parquet`, after each pick's `path` and its `label`, which is null until it has an answer."""
        run = self._read()
        run.result("select")
        table = storage.read_table(run.path(paths.SELECTION)).replace_schema_metadata()
        answers = all_answers(run)
        places = map(storage.join, table["source"].to_pylist(), table["member"].to_pylist())
        table = table.add_column(0, "label", pa.array(map(answers.get, table["id"].to_pylist()), pa.string()))
        return table.add_column(0, "path", pa.array(places, pa.string()))

    def label(self, answers: Location | Mapping[Any, Any], *, new_classes: Collection[str] = ()) -> dict[str, Any]:
        """Do what `curate label` does, and return its counts.

        `answers` may also map ids or paths to a label, to None for "not mine", or to "" to take an answer back.
        """
        new_classes = [new_classes] if isinstance(new_classes, str) else new_classes
        with opened(self["run"]) as run:
            inspect(run, Workers())
            refuse_damaged(run)
            run.result("select")
            if isinstance(answers, str | os.PathLike):
                given = read_given(run, storage.absolute(answers))
            else:
                given = from_table(run, _as_table(answers), keep_empty=True)
            before = labels_of(run)
            new = record_answers(run, given, new_classes)
            keep_earlier_rounds(run)
            write_report(run, Workers())
            record_derived(run, Workers())
            self.update(summarise(run))
            now = labels_of(run)
            picks = set(picked_rows(run, ["id"])["id"].to_pylist())
        turning_down = {typed for image, typed in given.items() if now.get(image) == NOT_MINE}
        return {
            "read": len(given),
            "changed": sum(now.get(image) != label for image, label in before.items()),
            "labelled": sum(label != NOT_MINE for label in now.values()),
            "not_mine": sum(label == NOT_MINE for label in now.values()),
            "open": len(picks - now.keys()),
            "new_classes": new,
            "read_as_not_mine": sorted(typed for typed in turning_down if folded(typed) != folded(NOT_MINE)),
        }

    def explain(self, image: Location) -> dict[str, Any]:
        """What `curate explain --json` prints for an image's path, name or id."""
        return explain(self._read(), os.fspath(image))

    def predict(self, images: Locations, *, boxes: Locations | None = None) -> pa.Table:
        """The `path`, `label` and `confidence` that `curate predict` writes. The last two are null if unreadable."""
        return predicted_table(Run.read(self["run"]), images, boxes)

    def match(self, captions: str | Sequence[str], clips: Locations) -> tuple[np.ndarray, list[str]]:
        """For a trained run of clips: the cosine of each caption (a row) and each clip, and the clips' paths."""
        from .stages.media.clip_search import similarities

        captions = [captions] if isinstance(captions, str) else list(captions)
        return similarities(self._read(), captions, absolute_locations(clips))

    def _read(self) -> Run:
        run = Run.read(self["run"])
        glance(run)
        refuse_damaged(run)
        return run

    def _repr_html_(self) -> str:
        """What a notebook shows: the summary, and the first picks."""
        run = self._read()
        summary = html.escape("\n".join(summary_lines(run)))
        if not run.is_done("select"):
            return f"<pre>{summary}</pre>"
        pictures = _thumbnails(run)
        figures = []
        for pick in self.picks.slice(0, SHOWN).to_pylist():
            guess = pick.get("suggested_label")
            caption = html.escape(pick["label"] or (f"{guess}?" if guess else pick["member"]))
            picture = pictures.get(pick["id"])
            image = f'<img src="data:image/webp;base64,{picture}" style="height:96px" alt="">' if picture else ""
            title = html.escape(pick["path"])
            figures.append(
                f'<figure style="margin:4px" title="{title}">{image}<figcaption>{caption}</figcaption></figure>'
            )
        return f'<pre>{summary}</pre><div style="display:flex;flex-wrap:wrap">{"".join(figures)}</div>'


def _as_table(answers: Mapping[Any, Any]) -> Table:
    rows = [[str(image), NOT_MINE if label is None else as_text(label)] for image, label in answers.items()]
    return Table("answers", ["file", "label"], rows, list(range(1, len(rows) + 1)))


def _thumbnails(run: Run) -> dict[str, str]:
    """Base64 WebP of the first picks, by id. One that is gone, or only an embedding, has none."""
    rows = picked_rows(run, NAMED_COLUMNS).slice(0, SHOWN)
    pictures = {}
    for ref, metadata in zip(refs_of(rows), rows["metadata"].to_pylist(), strict=True):
        with suppress(CurateError, OSError, BadImage):
            for sample in fetch([ref], fields=False) if ref.locator else ():
                pictures[ref.id] = base64.b64encode(
                    thumbnail(pictured(ref, sample.image), box_of(metadata), THUMBNAIL_BYTES)
                ).decode()
    return pictures
