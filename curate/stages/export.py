"""The export stage: the picks' original bytes, shuffled into WebDataset shards."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.samples import Ref
from ..data.sources import fetch
from ..data.writers.layout import Layout, arranged
from ..data.writers.webdataset import write_shard
from ..errors import InputError
from ..hashing import id_numbers, key_of, uniform_by_id
from ..progress import log, progress
from ..runfolder import paths
from ..runfolder.answers import all_answers, harvest, turned_down
from ..runfolder.boxes import box_of
from ..runfolder.embeddings import NAMED_COLUMNS, named_images, read_images, refs_of
from ..runfolder.labelling.spelling import spelt_as_known
from ..runfolder.loose_picks import write_folder
from ..runfolder.publish import refuse_replacing_inputs
from ..runfolder.record import Run, StageState
from ..runfolder.results import Exported
from ..settings.keys import hashed
from ..workers import Workers
from .base import Command, Stage, mentioned
from .common import detection_set
from .common.held_out import key_without, leave_out, left_out_by
from .common.label_studio import with_project, write_project
from .select.stage import picked_rows

Exportable = tuple[Ref, dict[str, Any]]
"""An image, and the record of its origin and scores."""


class Export(Stage):
    name = "export"
    needs = ("select",)
    outputs = (paths.SHARDS, paths.PICKS, paths.LABEL_STUDIO, paths.COCO, paths.YOLO)
    refuses_late = True

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        seed = read_images(run, "seed", ["locator"])["locator"].to_pylist() if run.settings.export.with_seed else []
        self.table = harvest(run)
        self.picks = set(picked_rows(run, ["id"])["id"].to_pylist())
        self.not_mine = self.picks & turned_down(run)
        if not (self.has_the_images(run) and all(seed)):
            raise InputError(
                f"The run started from stored embeddings without images. Its picks are in {paths.SELECTION}."
            )

    @staticmethod
    def has_the_images(run: Run) -> bool:
        """Whether every pick names its image's file, which even stored embeddings may do."""
        return all(picked_rows(run, ["locator"])["locator"].to_pylist())

    def key(self) -> str:
        run = self.run
        settings = run.settings
        key = key_of(run.result("select"), run.result("embed"), hashed(settings.export), settings.run.random_seed)
        key = key_of(key, sorted(self.not_mine)) if self.not_mine else key
        return key_without(run, self.name, with_project(run, key), with_seed=settings.export.with_seed)

    def is_intact(self) -> bool:
        """The manifest vouches for the other files. `picks.csv` is there to be edited, but must show every answer."""
        run = self.run
        if self.table.problem:
            log.warning(f"The labels cannot be read. {self.table.problem}")
        elif run.settings.export.format != "webdataset":
            ids = self.picks - self.not_mine - left_out_by(run, self.name)
            answers = all_answers(run)
            cells = self.table.labels
            meant = spelt_as_known(cells.values(), set(answers.values()))
            shown = (image in cells and meant[cells[image]] == answers.get(image, "") for image in ids)
            return self.exists(paths.PICKS_TABLE) and all(shown)
        return True

    def work(self, state: StageState) -> None:
        run = self.run
        settings = run.settings.export
        if self.table.problem:
            raise InputError(f"A new export would lose labels that cannot be read. {self.table.problem}")
        selection = storage.read_table(run.path(paths.SELECTION))
        picks = _entries(picked_rows(run, NAMED_COLUMNS), "pool", selection.to_pylist())
        # A list of paths, or a link, may lead into the old export although no input's own location does.
        refs = chain((ref for ref, _ in picks), (ref for ref, _ in named_images(run, "seed", "exclude", "avoid")))
        refuse_replacing_inputs(run, self.name, (storage.join(ref.source, ref.member) for ref in refs))
        entries = list(picks)
        if settings.with_seed:
            seed = read_images(run, "seed", NAMED_COLUMNS)
            entries += _entries(seed, "seed", seed.select(["id", "source", "member"]).to_pylist())
        left_out = leave_out(run, self.name, state, with_seed=settings.with_seed) | self.not_mine
        picks, entries = ([entry for entry in each if entry[0].id not in left_out] for each in (picks, entries))
        receipts = run.path(paths.EXPORT_RECEIPTS, state.key)
        shards = self._write_shards(entries, receipts)
        if settings.format != "webdataset":
            write_folder(run, picks, selection.column_names)
        if settings.format == "label-studio":
            write_project(run, (record for _, record in picks))
        if settings.format in detection_set.FOLDERS:
            columns = detection_set.COLUMNS
            own = read_images(run, "seed", columns) if settings.with_seed else None
            detection_set.write_detection_set(run, picked_rows(run, columns), own, left_out, state)
        state.count(Exported(images=len(entries), shards=shards))
        if self.not_mine:
            state.counts["not_mine"] = len(self.not_mine)
        state.result = key_of(sorted(ref.id for ref, _ in entries))

    def tidy(self) -> None:
        storage.remove(self.run.path(paths.EXPORT_RECEIPTS))
        harvest(self.run)  # so that the answers know what the new table shows

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.exported
        left_out = mentioned({"left out as not mine": counts.not_mine})
        return f"{counts.images:,} images in {counts.shards:,} shard{'s' * (counts.shards != 1)}{left_out}"

    def _write_shards(self, entries: list[Exportable], receipts: str) -> int:
        """Shuffle the entries into shards, and write their index. Returns the number of shards."""
        run = self.run
        ids = id_numbers(ref.id for ref, _ in entries)
        order = np.argsort(uniform_by_id(ids, run.settings.run.random_seed, "export"), kind="stable")
        size = run.settings.export.shard_size
        entries, layout = arranged([entries[row] for row in order], self.workers.map)
        shards = [entries[start : start + size] for start in range(0, len(entries), size)]
        index = []
        with progress("Exporting", len(entries)) as advance:
            for shard in self.workers.map(partial(_write, run.path(paths.SHARDS), receipts, layout), enumerate(shards)):
                index.append(shard)
                advance(shard["count"])
        storage.write_json(run.path(paths.SHARD_INDEX), {"count": len(entries), "shards": index})
        return len(index)


def _entries(rows: pa.Table, role: str, records: list[dict[str, Any]]) -> list[Exportable]:
    entries = []
    for ref, metadata, record in zip(refs_of(rows), rows["metadata"].to_pylist(), records, strict=True):
        box = box_of(metadata)
        added: dict[str, Any] = {"set": role}
        if box:
            added["box"] = list(box)
        entries.append((ref, record | added))
    return entries


def _is_finished(shard: str, receipt: str) -> bool:
    try:
        return storage.exists(shard) and storage.read_json(receipt)["sha256"] == storage.file_hash(shard)
    except (FileNotFoundError, ValueError):
        return False


def _write(folder: str, receipts: str, layout: Layout, job: tuple[int, list[Exportable]]) -> dict[str, Any]:
    """Write one shard, unless an interrupted export under the same key did. Returns its entry in the index."""
    number, entries = job
    name = f"{number:06d}.tar"
    receipt = storage.join(receipts, f"{name}.arranged.json")  # a shard from before `arranged` may hold other picks
    if not _is_finished(storage.join(folder, name), receipt):
        samples = fetch([ref for ref, _ in entries])
        # WebDataset ends a key at the name's first dot, so source names cannot be keys.
        keyed = ((ref.id, sample, record) for (ref, record), sample in zip(entries, samples, strict=True))
        storage.write_json(receipt, {"name": name} | write_shard(storage.join(folder, name), keyed, layout))
    return storage.read_json(receipt)
