"""The select stage: spend the budget, and write `selection.parquet`."""

import json
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ... import storage
from ...data.annotations.metadata import MetadataTable
from ...data.samples import Ref
from ...errors import InputError
from ...hashing import id_numbers, key_of
from ...runfolder import paths
from ...runfolder.embeddings import REF_COLUMNS, ids_of, read_all, refs_of, schema, vectors_of
from ...runfolder.loose_picks import discard_export
from ...runfolder.record import Run, StageState
from ...runfolder.results import Selected
from ...runfolder.rounds import settled_before
from ...selection.caps import Without, top_up
from ...selection.own_rule import by_rule
from ...selection.pool import Choice, Columns, take
from ...selection.strategies import STRATEGIES
from ...selection.strategies.colt import plain_contrast
from ...selection.strategy import Projection, Request, Strategy
from ...settings.keys import hashed
from ...training.catalogue import check_method
from ...workers import Workers
from ..base import Command, Stage, mentioned
from ..score import fitted_of
from .constraints import Constraints, rejected_ids
from .pool import StoredPool

PICK_SCORES = ("ecle", "diversity", "gain")
"""Columns that only picks have, and only under some strategies."""


class Select(Stage):
    name = "select"
    needs = ("score",)
    outputs = (paths.SELECTION, paths.REPORT)
    refuses_late = True

    def __init__(self, run: Run, workers: Workers, command: Command) -> None:
        super().__init__(run, workers, command)
        self.budget = budget_of(run)
        self.constraints = Constraints.of(run)
        self.rejected = rejected_ids(run)
        self.last_result = run.stages[self.name].result if self.name in run.stages else None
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

    def key(self) -> str:
        return key_of(self.basis, self.rejected)

    def is_intact(self) -> bool:
        """Never when the command brings the user's own function, whose code may have changed."""
        return self.command.rule is None and self.exists(paths.SELECTION, paths.SETTLED)

    def work(self, state: StageState) -> None:
        run = self.run
        rule = self.command.rule
        if run.rule and rule is None:
            raise InputError(
                f"The picks must be made again. Pass --strategy {run.rule} once more, or another strategy."
            )
        name = run.settings.select.strategy
        pool = StoredPool(run, self.workers, self.constraints.apply(state))
        request = _request(pool, STRATEGIES[name], run.settings.run.random_seed, state if rule is None else None)
        pick = partial(by_rule, rule) if rule else STRATEGIES[name].pick
        approved = _approved_picks(pool, self.basis, self.rejected)
        choice = top_up(pick, request, self.constraints.caps, approved)
        table = _selection_table(pool, choice.picks)
        if approved is not None:
            state.counts["replacements"] = len(table) - len(approved["id"])
        state.result = key_of(table.to_pydict())
        if state.result != self.last_result:
            discard_export(run)
        _write_settled(pool, choice.picks, self.rejected)
        made_from = {"basis": self.basis, "rejected": json.dumps(self.rejected)}
        storage.write_table(run.path(paths.SELECTION), table.replace_schema_metadata(made_from))
        pool.jobs.discard()
        # Constraints lie under the stage's key. Older ones go only now, since a refused command leaves the old picks.
        storage.keep_only(run.path(paths.CONSTRAINTS), {state.key})
        state.count(
            Selected(picks=len(table), budget=self.budget, strategy=run.rule or name, vetoed=len(self.rejected))
        )
        if len(table) < self.budget:
            state.note(_why_fewer(run, choice))

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.selected
        others = {
            "vetoed": counts.vetoed,
            "pool images fail the condition": counts.failed_condition,
            "metadata rows match no image": counts.metadata_rows_unmatched,
        }
        return f"{counts.picks:,} picks of a budget of {counts.budget:,} by {counts.strategy}{mentioned(others)}"


def picks_for(run: Run, workers: Workers, strategy: str, rng_seed: int) -> list[Ref]:
    """Another strategy's picks, on the run's scores and ECLE. `rng_seed` drives only the strategy's own draws."""
    constraints = Constraints.of(run)
    pool = StoredPool(run, workers, constraints.apply(StageState(key="other")))
    request = _request(pool, STRATEGIES[strategy], rng_seed, None)
    choice = top_up(STRATEGIES[strategy].pick, request, constraints.caps)
    pool.jobs.discard()
    return refs_of(pool.rows(choice.picks, REF_COLUMNS))


def budget_of(run: Run) -> int:
    if run.settings.select.budget is None:
        raise InputError("The run has no budget yet. Pass --budget N, the number of images to pick.")
    return run.settings.select.budget


def picked_rows(run: Run, columns: Sequence[str]) -> pa.Table:
    """The picks' rows of the embeddings files, in rank order."""
    return storage.read_table(run.path(paths.SETTLED), columns).slice(0, run.selected.picks)


def _request(pool: StoredPool, strategy: Strategy, rng_seed: int, state: StageState | None) -> Request:
    """What a strategy is called with. It also gives `pool` that strategy's form of ECLE.

    Where the run has no images for an ECLE that the strategy can do without, `state` gets a note.
    """
    run = pool.run
    settings = run.settings
    seed = vectors_of(read_all(run, "seed", ["embedding"]))
    has_images = run.embedded.has_images
    wants_ecle = strategy.ecle == "pool" or (strategy.ecle == "bank" and settings.score.ecle)
    if wants_ecle and has_images:
        from .ecle_cache import EcleCache

        cache = EcleCache(pool)
        form = cache.within_pool if strategy.ecle == "pool" else cache.against_seed_bank
        pool.ecle_of = partial(form, settings.score.views or strategy.views)
    elif wants_ecle and strategy.ecle == "bank" and state:
        state.note("ECLE needs images, and the run started from stored embeddings: it goes on without ECLE.")

    def contrast() -> tuple[np.ndarray, Projection]:
        if not has_images:
            return plain_contrast(seed, rng_seed)
        from .ecle_cache import EcleCache

        return EcleCache(pool).contrast()

    before = settled_before(run, pool.width)
    ruled_out = np.concatenate([ids_of(before), id_numbers(rejected_ids(run))])
    return Request(
        Without(pool, {"id": ruled_out}) if len(ruled_out) else pool,
        seed,
        vectors_of(before.filter(before["owned"])),
        fitted_of(run),
        budget_of(run),
        rng_seed,
        contrast,
        settings.select.stop_early,
        settings.select.hardness,
        pool.jobs.map,
        pool.jobs.nearest,
    )


def _approved_picks(pool: StoredPool, basis: str, rejected: list[str]) -> Columns | None:
    """The last picks without the vetoed ones, if vetoes are all that has changed since. Otherwise None."""
    location = pool.run.path(paths.SELECTION)
    if not (rejected and storage.exists(location)):
        return None
    last = storage.read_table(location)
    made = last.schema.metadata or {}
    if made.get(b"basis") != basis.encode() or not set(json.loads(made[b"rejected"])) <= set(rejected):
        return None
    last = last.filter(~np.isin(ids_of(last), id_numbers(rejected)))
    found = pool.with_ids(last["id"].to_pylist())
    found = take(found, np.searchsorted(found["id"], ids_of(last)))
    return found | {name: last[name].to_numpy() for name in PICK_SCORES}


def _selection_table(pool: StoredPool, picks: Columns) -> pa.Table:
    count = len(picks["id"])
    where = REF_COLUMNS[:3]
    rows = pool.rows(picks, where)
    seed = read_all(pool.run, "seed", where).take(picks["nearest_seed"])
    columns = {name: rows[name] for name in where} | {"rank": np.arange(count)}
    columns |= {name: picks[name] for name in pool.score_names() if name != "nearest_seed"}
    for name in PICK_SCORES:
        columns[name] = pa.array(picks.get(name, np.full(count, np.nan)).astype(np.float32), from_pandas=True)
    return pa.table(columns | {f"nearest_seed_{name}": seed[name] for name in where})


def _write_settled(pool: StoredPool, picks: Columns, rejected: list[str]) -> None:
    """Write the embeddings rows of the picks, then of the vetoed images, then of all that earlier rounds settled."""
    unconstrained = StoredPool(pool.run, pool.workers)  # a vetoed image may fail the condition
    vetoed = unconstrained.with_ids(rejected) if rejected else take(picks, slice(0))
    tables = []
    for images, owned in ((picks, True), (vetoed, False)):
        rows = pool.rows(images, schema(1).names)
        tables.append(rows.append_column("owned", pa.array(np.full(len(rows), owned))))
    table = pa.concat_tables([*tables, settled_before(pool.run, pool.width)])
    storage.write_table(pool.run.path(paths.SETTLED), table.replace_schema_metadata())


def _why_fewer(run: Run, choice: Choice) -> str:
    settings = run.settings.select
    count = len(choice.picks["id"])
    text = f"Picked {count:,} of a budget of {settings.budget:,}: "
    if count >= run.scored.eligible or not choice.stop_reason:
        return text + "the pool has no more eligible images."
    text += f"{choice.stop_reason}."
    if settings.stop_early and STRATEGIES[settings.strategy].stops_early and not run.rule:
        text += " --set select.stop_early=false fills it regardless."
    return text
