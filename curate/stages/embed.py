"""The embed stage: every image once through the encoder, and no image twice."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import accumulate

import pyarrow as pa

from .. import storage
from ..data.decode import BadImage, decode
from ..data.samples import Sample, Skipped, Unit
from ..data.sources import find_units
from ..errors import InputError
from ..hashing import key_of
from ..progress import progress
from .boxes import Boxes
from .embed_stream import embed_units
from .embed_unit import STORED, Job, read_summary
from .embeddings import PART_LIST, REF_COLUMNS, parts, refs_of
from .encoding import Encoding, encoding_of, load_embedder
from .folder import Run, StageState
from .job_array import absorb_parts
from .rounds import carry_over, earlier_runs
from .workers import Workers

INDEX = ".curate-index"
ROLES = {"seed": "seed set", "pool": "pool", "exclude": "excluded set", "avoid": "set to avoid"}

Listed = dict[str, list[tuple[str, int, str]]]
"""By role: each embeddings file's name, rows and content."""


@dataclass(frozen=True)
class Plan:
    """What embedding a run comes to, found before anything is written."""

    units: dict[str, dict[str, Unit]]
    """By role, then by the name of the unit's file."""
    encoding: Encoding | None
    boxes: Boxes | None
    lenders: list[Run]
    key: str


def list_units(run: Run, cache: str | None) -> dict[str, list[Unit]]:
    """The run's inputs by role. A set without a readable image is refused."""
    inputs = run.inputs
    sets = {"seed": inputs.seed_set, "pool": inputs.pools, "exclude": inputs.exclude, "avoid": inputs.avoid}
    units = find_units({role: found for role, found in sets.items() if found}, ignore=[run.root], cache=cache)
    for role, found in units.items():
        if not any(map(_holds_an_image, found)):
            besides = " besides those given as seed, excluded or avoided images" if role == "pool" else ""
            raise InputError(f"The {ROLES[role]} {', '.join(sets[role])} holds no readable image{besides}.")
    return {role: units.get(role, []) for role in ROLES}


def plan_embed(run: Run, workers: Workers) -> Plan:
    """Lists the inputs and loads the encoder, so that whatever is wrong with them is said before any work."""
    listing = list_units(run, run.path(INDEX))
    kinds = {unit.stored for units in listing.values() for unit in units}
    if len(kinds) > 1 and "model" not in run.settings.encoder.model_fields_set:
        raise InputError(
            "The inputs mix images and stored embeddings, which can be compared only if one model made both. "
            "Give all as embeddings, or name that model with --set encoder.model=NAME."
        )
    boxes = Boxes.checked(run.inputs.boxes) if run.inputs.boxes else None
    lenders = earlier_runs(run)
    encoding = encoding_of(run, workers) if False in kinds else None
    encoder = encoding.key if encoding else STORED
    for lender in lenders:
        if lender.stages["embed"].counts["encoder"] != encoder:
            theirs = lender.settings.encoder
            raise InputError(
                f"{lender.root} was embedded with another encoder, image size or precision ({theirs.model} at "
                f"{theirs.image_size} px), so its embeddings do not fit this run. Use the same settings."
            )
    # A new decoder may read what was skipped before.
    shaped_by = (encoder, boxes and boxes.key, find_spec("pillow_heif") is not None)
    units = {role: {key_of(unit.key, shaped_by): unit for unit in found} for role, found in listing.items()}
    rounds = [lender.result("select") for lender in lenders if lender.root in run.inputs.after]
    plan = Plan(units, encoding, boxes, lenders, key_of({role: list(found) for role, found in units.items()}, rounds))
    if encoding and not is_embedded(run, plan):
        list(workers.map(_can_load, [encoding] * workers.count))
    return plan


def embed_request(run: Run) -> str:
    """A hash of the settings and locations that embedding depends on, which needs no look at the inputs."""
    settings, inputs = run.settings, run.inputs
    trained = None if settings.encoder.pretrained else (settings.scorer.model_dump(), settings.run.random_seed)
    places = inputs.model_dump(include={"seed_set", "pools", "exclude", "avoid", "boxes", "after"})
    return key_of(settings.encoder.model_dump(), settings.embed.model_dump(), trained, places)


def embed(run: Run, workers: Workers, plan: Plan) -> None:
    if is_embedded(run, plan):
        run.stages["embed"].counts["request"] = embed_request(run)
        return
    with run.stage("embed", plan.key) as state:
        absorb_parts(run)
        listed: Listed = {role: [] for role in ROLES}
        skipped: list[tuple[str, Skipped]] = []
        names = [(role, name, unit) for role, units in plan.units.items() for name, unit in units.items()]
        results = workers.stream(partial(embed_units, plan.encoding, plan.boxes), jobs_of(run, workers, plan))
        width = 0
        with progress("embed", sum(unit.size for *_, unit in names), "B") as advance:
            for (role, name, unit), summary in zip(names, results, strict=True):
                if summary.rows and summary.width != (width := width or summary.width):
                    raise InputError(
                        f"Some embeddings are {width} wide and those of {unit.span[0]} in the {ROLES[role]} "
                        f"{summary.width}. Embed everything with the same model."
                    )
                listed[role].append((name, summary.rows, summary.content))
                skipped += [(role, item) for item in summary.skipped]
                run.encoder_passes[role] += summary.passes
                advance(unit.size)
        _finish(run, plan, listed, skipped, state)


def _holds_an_image(unit: Unit) -> bool:
    for item in unit.read():
        if isinstance(item, Sample):
            try:
                decode(item.image, 8)
            except BadImage:
                continue
        if not isinstance(item, Skipped):
            return True
    return False


def _can_load(encoding: Encoding) -> None:
    load_embedder(encoding)


def is_embedded(run: Run, plan: Plan) -> bool:
    return run.is_current("embed", plan.key, "skipped.parquet", "/".join(PART_LIST)) and all(
        set(_files(run, role)) == set(units) for role, units in plan.units.items()
    )


def _files(run: Run, role: str) -> dict[str, str]:
    """Locations by name."""
    names = storage.list_names(run.path("embeddings", role))
    return {n.removesuffix(".parquet"): run.path("embeddings", role, n) for n in names if n.endswith(".parquet")}


def jobs_of(run: Run, workers: Workers, plan: Plan) -> Iterator[Job]:
    """A job for each unit, with the files of this run and of its lenders that may hold its images already."""
    old = {role: _files(run, role) for role in ROLES}
    lent = {name: file for lender in plan.lenders for role in ROLES for name, file in _files(lender, role).items()}
    wanted = {name for units in plan.units.values() for name in units}
    spare = [file for files in (*old.values(), lent) for name, file in files.items() if name not in wanted]
    donors = sorted(
        (summary.span, file)
        for file, summary in zip(spare, workers.map(read_summary, spare), strict=True)
        if summary and summary.rows and plan.encoding and summary.encoder == plan.encoding.key
    )
    firsts, reach = [span[0] for span, _ in donors], list(accumulate((span[1] for span, _ in donors), max))

    def job(role: str, name: str, unit: Unit) -> Job:
        near = donors[bisect_left(reach, unit.span[0]) : bisect_right(firsts, unit.span[1])]
        overlapping = [file for span, file in near if span[1] >= unit.span[0]]
        twin = lent.get(name) or next((files[name] for files in old.values() if name in files), None)
        return Job(unit, run.path("embeddings", role, f"{name}.parquet"), overlapping, twin)

    return (job(role, name, unit) for role, units in plan.units.items() for name, unit in units.items())


def _finish(run: Run, plan: Plan, listed: Listed, skipped: list[tuple[str, Skipped]], state: StageState) -> None:
    listed["earlier"] = carry_over(run, plan.lenders)
    for role, files in listed.items():
        storage.keep_only(run.path("embeddings", role), {f"{name}.parquet" for name, *_ in files})
    storage.write_json(run.path(*PART_LIST), listed)
    columns = {name: [getattr(item, name) for _, item in skipped] for name in ("source", "member", "reason")}
    columns["set"] = [role for role, _ in skipped]
    storage.write_table(run.path("skipped.parquet"), pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string()))))

    state.result = key_of(listed)
    state.counts = {role: sum(rows for _, rows, _ in files) for role, files in listed.items()}
    state.counts |= {
        "skipped": len(skipped),
        "request": embed_request(run),
        "encoder": plan.encoding.key if plan.encoding else STORED,
        "stored": any(unit.stored for role in ("seed", "pool") for unit in plan.units[role].values()),
    }
    if plan.boxes:
        refs = (ref for role in ROLES for part in parts(run, role) for ref in refs_of(part.read(REF_COLUMNS)))
        state.counts["box_rows_unmatched"] = plan.boxes.table().check(refs)
    if missed := [item for _, item in skipped if item.retry]:
        state.state = "incomplete"
        state.note(
            f"{len(missed):,} inputs could not be read, such as {missed[0].source} {missed[0].member} "
            f"({missed[0].reason}). The run is incomplete: the same command tries them again."
        )
