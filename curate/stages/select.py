"""The select stage: spend the budget, and write `selection.parquet`."""

import json
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.samples import Ref
from ..errors import InputError
from ..hashing import id_numbers, key_of
from ..selection.colt import Projection, plain_contrast
from ..selection.pool import Choice, Columns, take
from ..selection.strategies import STRATEGIES, Request, Rule, by_rule
from ..selection.topping import Without, top_up
from .embeddings import REF_COLUMNS, ids_of, read_all, refs_of, schema, vectors_of
from .export_files import discard_export
from .folder import Run, StageState
from .rounds import SETTLED, settled_before
from .score import fitted_of
from .steering import STEERING, Steering, rejected_ids
from .stored_pool import StoredPool
from .workers import Workers

SELECTION = "selection.parquet"
PICK_SCORES = ("ecle", "diversity", "gain")
"""Columns that only picks have, and only under some strategies."""


def select(run: Run, workers: Workers, rule: Rule | None = None) -> None:
    """`rule` is the function that `run.rule` names, when this command was given it."""
    settings, budget = run.settings, budget_of(run)
    steering, rejected = Steering.of(run), rejected_ids(run)
    scorer = settings.scorer.model_dump(), settings.score.model_dump()
    basis = key_of(run.result("score"), settings.select.model_dump(), scorer, steering.key, run.rule)
    key = key_of(basis, rejected)
    if rule is None and run.is_current("select", key, SELECTION, "/".join(SETTLED)):
        return
    if run.rule and rule is None:
        raise InputError(f"The picks must be made again. Pass --strategy {run.rule} once more, or another strategy.")
    previous = run.stages["select"].result if "select" in run.stages else None
    with run.undone_if_refused(), run.stage("select", key) as state:
        pool = StoredPool(run, workers, steering.apply(state))
        name = settings.select.strategy
        request = _request(pool, name, settings.run.random_seed, state if rule is None else None)
        strategy = partial(by_rule, rule) if rule else STRATEGIES[name]
        choice = top_up(strategy, request, steering.caps, _kept(pool, basis, rejected))
        table = _selection_table(pool, choice.picks)
        state.result = key_of(table.to_pydict())
        if state.result != previous:
            discard_export(run)
        _write_settled(pool, choice.picks, rejected)
        storage.write_table(
            run.path(SELECTION), table.replace_schema_metadata({"basis": basis, "rejected": json.dumps(rejected)})
        )
        pool.work.discard()
        storage.keep_only(run.path(*STEERING), {key})
        state.counts |= {"picks": len(table), "budget": budget, "strategy": run.rule or name, "vetoed": len(rejected)}
        if len(table) < budget:
            state.note(_why_fewer(run, choice))


def picks_for(run: Run, workers: Workers, strategy: str, rng_seed: int) -> list[Ref]:
    """Another strategy's picks, on the run's scores and ECLE. `rng_seed` drives only the strategy's own draws."""
    steering = Steering.of(run)
    pool = StoredPool(run, workers, steering.apply(StageState(key="other")))
    choice = top_up(STRATEGIES[strategy], _request(pool, strategy, rng_seed, None), steering.caps)
    pool.work.discard()
    return refs_of(pool.rows(choice.picks, REF_COLUMNS))


def budget_of(run: Run) -> int:
    if run.settings.select.budget is None:
        raise InputError("The run has no budget yet. Pass --budget N, the number of images to pick.")
    return run.settings.select.budget


def picked_rows(run: Run, columns: Sequence[str]) -> pa.Table:
    """The picks' rows of the embeddings files, in rank order."""
    return storage.read_table(run.path(*SETTLED), columns).slice(0, run.stages["select"].counts["picks"])


def _request(pool: StoredPool, strategy: str, rng_seed: int, state: StageState | None) -> Request:
    run, settings = pool.run, pool.run.settings
    seed = vectors_of(read_all(run, "seed", ["embedding"]))
    has_images = not run.stages["embed"].counts["stored"]
    wants_ecle = strategy == "mak" or (strategy == "fill" and settings.score.ecle)
    if wants_ecle and has_images:
        from .hardness import Hardness

        hardness = Hardness(pool)
        pool.hardness = hardness.within_pool if strategy == "mak" else hardness.against_seed_bank
    elif wants_ecle and strategy == "fill" and state:
        state.note("ECLE needs images, and the run started from stored embeddings: it goes on without ECLE.")

    def contrast() -> tuple[np.ndarray, Projection]:
        if not has_images:
            return plain_contrast(seed, rng_seed)
        from .hardness import Hardness

        return Hardness(pool).contrast()

    before = settled_before(run, pool.width)
    closed = np.concatenate([ids_of(before), id_numbers(rejected_ids(run))])
    return Request(
        Without(pool, {"id": closed}) if len(closed) else pool,
        seed,
        vectors_of(before.filter(before["owned"])),
        fitted_of(run),
        budget_of(run),
        rng_seed,
        contrast,
        settings.select.stop_early,
        settings.select.hardness,
        pool.work.map,
        pool.work.nearest,
    )


def _kept(pool: StoredPool, basis: str, rejected: list[str]) -> Columns | None:
    """The last picks without the vetoed ones, if vetoes are all that is new: those that were approved stay."""
    if not (rejected and storage.exists(location := pool.run.path(SELECTION))):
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
    count, where = len(picks["id"]), REF_COLUMNS[:3]
    rows, seed = pool.rows(picks, where), read_all(pool.run, "seed", where).take(picks["nearest_seed"])
    columns = {name: rows[name] for name in where} | {"rank": np.arange(count)}
    columns |= {name: picks[name] for name in pool.score_names() if name != "nearest_seed"}
    for name in PICK_SCORES:
        columns[name] = pa.array(picks.get(name, np.full(count, np.nan)).astype(np.float32), from_pandas=True)
    return pa.table(columns | {f"nearest_seed_{name}": seed[name] for name in where})


def _write_settled(pool: StoredPool, picks: Columns, rejected: list[str]) -> None:
    whole = StoredPool(pool.run, pool.workers)
    tables = []
    for images, owned in ((picks, True), (whole.with_ids(rejected) if rejected else take(picks, slice(0)), False)):
        rows = pool.rows(images, schema(1).names)
        tables.append(rows.append_column("owned", pa.array(np.full(len(rows), owned))))
    table = pa.concat_tables([*tables, settled_before(pool.run, pool.width)])
    storage.write_table(pool.run.path(*SETTLED), table.replace_schema_metadata())


def _why_fewer(run: Run, choice: Choice) -> str:
    settings, count = run.settings.select, len(choice.picks["id"])
    text = f"Picked {count:,} of a budget of {settings.budget:,}: "
    if count >= run.stages["score"].counts["eligible"] or not choice.stop_reason:
        return text + "the pool has no more eligible images."
    early = settings.stop_early and settings.strategy == "fill" and not run.rule
    return f"{text}{choice.stop_reason}." + (" --set select.stop_early=false fills it regardless." if early else "")
