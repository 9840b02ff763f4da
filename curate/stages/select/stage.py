"""The select stage: spend the budget, and write `selection.parquet`."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import storage
from ...data.annotations.metadata import MetadataTable
from ...errors import InputError
from ...hashing import id_numbers, id_strings, key_of
from ...runfolder import paths
from ...runfolder.answers import NOT_MINE, all_answers, rows_of
from ...runfolder.embeddings import (
    FEATURE_COLUMNS,
    EmbeddingsFile,
    ids_of,
    map_bundles,
    read_all,
    read_rows,
    schema,
    vectors_of,
)
from ...runfolder.labelling.history import answers_in, earlier_rounds
from ...runfolder.object_rows import shown_by
from ...runfolder.record import Run, StageState
from ...runfolder.results import Selected
from ...runfolder.rounds import settled_before
from ...runfolder.settled import asked_of, asks_for_other_picks, is_settled
from ...selection.caps import Without, top_up
from ...selection.own_rule import by_rule
from ...selection.pool import Columns, Pool, take
from ...selection.strategies import STRATEGIES
from ...selection.strategies.colt import plain_contrast
from ...selection.strategy import Projection, Request, Strategy
from ...selection.vetoes import HoldingBack
from ...settings.keys import hashed
from ...training.catalogue import check_method
from ...workers import Workers
from ..base import Command, Stage, mentioned
from ..common.words import check_words
from ..score import fitted_of
from .constraints import Constraints, rejected_ids
from .pool import StoredPool
from .shortfall import why_fewer
from .table import PICK_SCORES, WORD_COLUMNS, boxes_by_words, held_back_in, rescored, selection_table
from .whole_pool import with_screened_out
from .words import Steering


class Select(Stage):
    name = "select"
    needs = ("score",)
    outputs = (paths.SELECTION, paths.REPORT)
    refuses_late = True

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        self.budget = budget_of(run)
        self.constraints = Constraints.of(run)
        self.steering = Steering(run, workers)
        self.rejected = rejected_ids(run)
        self.last_state = run.stages.get(self.name)
        settings = run.settings
        ecle = hashed(settings.scorer), hashed(settings.score)
        self.basis = key_of(run.result("score"), hashed(settings.select), ecle, self.constraints.key, run.rule)
        """A hash of all that the picks depend on, but for the vetoes."""

    @staticmethod
    def check_given(run: Run) -> None:
        Constraints.of(run)
        check_method(run.settings.scorer, run.settings.encoder, has_labels=False)
        if run.inputs.metadata:
            MetadataTable(run.inputs.metadata)

    @staticmethod
    def check(run: Run) -> None:
        budget_of(run)
        check_words(run)

    def key(self) -> str:
        return key_of(self.basis, self.rejected)

    def is_intact(self) -> bool:
        """Never when the command brings the user's own function, whose code may have changed."""
        if self.command.rule or not self.exists(paths.SELECTION, paths.SETTLED):
            return False
        return not (self.command.picks_anew and _is_held(storage.read_table(self.run.path(paths.SELECTION), [])))

    def skip(self) -> None:
        self._record_request(picked_anew=False)

    def work(self, state: StageState) -> None:
        run = self.run
        location = run.path(paths.SELECTION)
        last = storage.read_table(location) if storage.exists(location) else None
        if last is not None and self._starts_over(last):
            last = None
        settled = last["id"].to_pylist() if last is not None and self._holds(last) else []
        pool = StoredPool(run, self.workers, self.constraints.apply(self.workers, state, settled))
        if last is not None and self._new_vetoes(last) == set():
            # Only derived files were lost. Picking again could give other picks, after vetoes or an upgrade.
            table = rescored(pool, last)
            state.result = last.schema.metadata.get(b"result", key_of(last.to_pydict()).encode()).decode()
            if table.equals(last):
                table = last
            else:  # new scores are no new picks, and put nothing out of date
                table = table.replace_schema_metadata(last.schema.metadata | {b"result": state.result.encode()})
            picked_anew = False
            state.counts = (self.last_state.counts if self.last_state else {}) | state.counts
            notes = self.last_state.notes if self.last_state else []
            for note in json.loads(last.schema.metadata.get(b"notes", json.dumps(notes))):
                state.note(note)
        else:
            table = self._pick(pool, last, state)
            state.result = key_of(table.to_pydict())
            picked_anew = not _is_held(table)
        _write_settled(pool, table, self.rejected)
        if table is not last:
            storage.write_table(run.path(paths.SELECTION_COPY), table)
            storage.write_table(location, table)
        self._record_request(picked_anew=picked_anew)
        pool.jobs.discard()
        # Constraints lie under the stage's key. Older ones go only now, since a refused command leaves the old picks.
        storage.keep_only(run.path(paths.CONSTRAINTS), {state.key})
        name = run.settings.select.strategy
        state.count(
            Selected(picks=len(table), budget=self.budget, strategy=run.rule or name, vetoed=len(self.rejected))
        )

    def _starts_over(self, last: pa.Table) -> bool:
        """Whether the command wants nothing of the `last` picks, although no setting may have changed."""
        if self.command.rule:  # whose code may have changed. Picks that the user has gone through and vetoed do stay.
            return not self.rejected or self._new_vetoes(last) is None
        return self.command.picks_anew and _is_held(last)

    def _holds(self, last: pa.Table) -> bool:
        """Whether the `last` picks stay although what they were made from has changed."""
        if self._new_vetoes(last) is not None:
            return _is_held(last)
        return is_settled(self.run) and not (self.command.picks_anew or asks_for_other_picks(self.run))

    def _new_vetoes(self, last: pa.Table) -> set[str] | None:
        """The vetoes since the `last` picks. None if anything else that they depend on has changed."""
        made = last.schema.metadata or {}
        if made.get(b"basis") != self.basis.encode():
            return None
        earlier = set(json.loads(made[b"rejected"]))
        return set(self.rejected) - earlier if earlier <= set(self.rejected) else None

    def _pick(self, pool: StoredPool, last: pa.Table | None, state: StageState) -> pa.Table:
        """New picks. Of the `last` ones, all that may still be picked stay, unless other picks were asked for."""
        run = self.run
        strategy = STRATEGIES[run.settings.select.strategy]
        rule = self.command.rule
        kept = None
        held = False
        budget = self.budget
        if last is not None and self._new_vetoes(last):
            kept = _still_eligible(pool, last, self.rejected)
            held = _is_held(last)
        elif last is not None and self._holds(last):
            kept = _still_eligible(pool, last, self.rejected)
            held = True
            budget = min(budget, len(last))
        if run.rule and rule is None and (kept is None or len(kept["id"]) < budget):
            raise InputError(
                f"The picks must be made again. Pass --strategy {run.rule} once more, or another strategy."
            )
        request = _request(pool, strategy, run.settings.run.random_seed, state if rule is None else None)
        pick = partial(by_rule, rule) if rule else strategy.pick
        choice = self.steering.choose(pick, replace(request, budget=budget), self.constraints, kept)
        table = selection_table(pool, choice.picks)
        if kept is not None:
            state.counts["replacements"] = len(table) - len(kept["id"])
        self.steering.report(state, table, budget)
        held_back = (held_back_in(last) if last is not None and kept is not None else {}) | self.steering.held_back
        if len(table) < budget and run.inputs.seed_set:
            state.note(why_fewer(pool, self.constraints, choice, held_back))
        if held and last is not None:
            gone = len(set(last["id"].to_pylist()) - set(table["id"].to_pylist()))
            but = f", but for {gone:,} that can no longer be picked" if gone else ""
            state.note(
                f"Inputs, settings or answers have changed since the picks were settled. The picks stay{but}. "
                f"To pick anew, run: curate select {shlex.quote(run.root)}"
            )
        made = {"basis": self.basis, "rejected": json.dumps(self.rejected), "notes": json.dumps(state.notes)}
        made |= {"held_back": json.dumps(held_back)} if held_back else {}
        return table.replace_schema_metadata(made | ({"held": "true"} if held else {}))

    def _record_request(self, *, picked_anew: bool) -> None:
        run = self.run
        asked = asked_of(run)
        if run.asked and not picked_anew:
            asked.by_older_release = run.asked.by_older_release
        asked.provisional = run.stages["embed"].state == "incomplete"
        run.asked = asked

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.selected
        others = {
            "of them by words": sum(counts.words.values()),
            "held back by --avoid-text": counts.held_back,
            "vetoed": counts.vetoed,
            "pool images fail the condition": counts.failed_condition,
            "metadata rows match no image": counts.metadata_rows_unmatched,
        }
        return f"{counts.picks:,} picks of a budget of {counts.budget:,} by {counts.strategy}{mentioned(others)}"


def picks_for(run: Run, workers: Workers, strategy: str, rng_seed: int) -> list[str]:
    """The ids of another strategy's picks, on the run's scores and ECLE. `rng_seed` drives only its own draws.

    Random picks are of the whole pool, also where it was screened.
    """
    constraints = Constraints.of(run)
    if not run.inputs.seed_set:
        raise InputError("Comparing strategies needs a seed set, and this run picked by words alone.")
    pool = StoredPool(run, workers, constraints.apply(workers, StageState(key="other")))
    request = _request(pool, STRATEGIES[strategy], rng_seed, None)
    if strategy == "random" and run.embedded.screened_out:
        request = with_screened_out(request, pool, constraints)
    choice = top_up(STRATEGIES[strategy].pick, request, constraints.caps)
    pool.jobs.discard()
    return id_strings(choice.picks["id"])


def budget_of(run: Run) -> int:
    if run.settings.select.budget is None:
        raise InputError("The run has no budget yet. Pass --budget N, the number of images to pick.")
    return run.settings.select.budget


def picked_rows(run: Run, columns: Sequence[str]) -> pa.Table:
    """The picks' rows of the embeddings files, in rank order."""
    return read_rows(run.path(paths.SETTLED), columns).slice(0, run.selected.picks)


def _request(pool: StoredPool, strategy: Strategy, rng_seed: int, state: StageState | None) -> Request:
    """What a strategy is called with. It also gives `pool` that strategy's form of ECLE.

    Where the run has no images for an ECLE that the strategy can do without, `state` gets a note.
    """
    run = pool.run
    settings = run.settings
    seed = vectors_of(read_all(run, "seed", ["embedding"])).reshape(-1, pool.width)
    has_images = run.embedded.has_images and settings.encoder.samples == "images"
    wants_ecle = strategy.ecle == "pool" or (strategy.ecle == "bank" and settings.score.ecle)
    if wants_ecle and has_images:
        from .ecle_cache import EcleCache

        cache = EcleCache(pool, may_use_second=strategy.ecle == "bank")
        form = cache.within_pool if strategy.ecle == "pool" else cache.against_seed_bank
        pool.ecle_of = partial(form, settings.score.views or strategy.views)
    elif wants_ecle and strategy.ecle == "bank" and state and run.embedded.stored:
        state.note("ECLE needs images, and the run started from stored embeddings: it goes on without ECLE.")

    def contrast() -> tuple[np.ndarray, Projection]:
        if not has_images:
            return plain_contrast(seed, rng_seed)
        from .ecle_cache import EcleCache

        return EcleCache(pool).contrast()

    before = settled_before(run, pool.width)
    earlier = answers_in(earlier_rounds(run))
    not_mine = {image for image, label in all_answers(run).items() if label == NOT_MINE}
    closed = {"id": np.concatenate([ids_of(before), id_numbers([*rejected_ids(run), *earlier, *not_mine])])}
    owned = before.filter(before["owned"].to_numpy() & ~np.isin(ids_of(before), id_numbers(not_mine)))
    fitted = fitted_of(run)
    open_pool: Pool = Without(pool, closed) if len(closed["id"]) else pool
    # The fit has learnt from the earlier rounds, but not from what was turned down in this one.
    if vetoed := rows_of(run, {*rejected_ids(run), *(not_mine - earlier.keys())}, FEATURE_COLUMNS):
        open_pool = HoldingBack(pool, closed, fitted, fitted.space.project(pool.features_in(vetoed)))
    return Request(
        open_pool,
        seed,
        pool.features_in(owned),
        lambda: fitted,
        budget_of(run),
        rng_seed,
        contrast,
        settings.select.stop_early,
        settings.select.hardness,
        pool.jobs.map,
        pool.jobs.nearest,
    )


def _is_held(selection: pa.Table) -> bool:
    """Whether these picks were kept although their inputs changed."""
    return b"held" in (selection.schema.metadata or {})


def _still_eligible(pool: StoredPool, last: pa.Table, rejected: list[str]) -> Columns:
    """The `last` picks in their order, less those that are now vetoed, filtered, ruled out or gone."""
    last = last.filter(~np.isin(ids_of(last), id_numbers(rejected)))
    found = pool.with_ids(last["id"].to_pylist())
    last = last.filter(np.isin(ids_of(last), found["id"]))
    found = take(found, np.searchsorted(found["id"], ids_of(last)))
    if boxes := boxes_by_words(last):
        found["object_box"] = np.array(list(map(boxes.get, last["id"].to_pylist())), object)
    names = [name for name in (*PICK_SCORES, *WORD_COLUMNS) if name in last.column_names]
    return found | {name: last[name].to_numpy() for name in names}


def _write_settled(pool: StoredPool, selection: pa.Table, rejected: list[str]) -> None:
    """Write the embeddings rows of the picks, then of the vetoed images, then of all that earlier rounds settled."""
    picks = selection["id"].to_pylist()
    wanted = pa.array([*picks, *rejected], pa.string())
    rows = pa.concat_tables(map_bundles("Finding the picks", pool.workers, partial(_rows_among, wanted), pool.files))
    rows = shown_by(rows, boxes_by_words(selection))
    tables = []
    for ids, owned in ((picks, True), (rejected, False)):
        found = rows.take(pc.index_in(pa.array(ids, pa.string()), rows["id"]).drop_null())
        tables.append(found.append_column("owned", pa.array(np.full(len(found), owned))))
    table = pa.concat_tables([*tables, settled_before(pool.run, pool.width)])
    storage.write_table(pool.run.path(paths.SETTLED), table.replace_schema_metadata())


def _rows_among(ids: pa.Array, bundle: list[EmbeddingsFile]) -> pa.Table:
    layout = schema(bundle[0].width)
    tables = [layout.empty_table()]
    for file in bundle:
        is_wanted = pc.is_in(file.read(["id"])["id"], ids)
        if pc.any(is_wanted).as_py():
            tables.append(file.read(layout.names).filter(is_wanted))
    return pa.concat_tables(tables)
