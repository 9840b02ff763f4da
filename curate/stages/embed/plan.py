"""What embedding a run comes to: its work units, its encoder, and the files that hold some of its images already."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import accumulate

from ... import storage
from ...data.decode import BadImage, decode
from ...data.samples import Sample, Skipped, Unit
from ...data.sources import find_units
from ...errors import InputError
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.boxes import Boxes
from ...runfolder.embeddings import ROLES
from ...runfolder.record import Run
from ...runfolder.results import STORED
from ...runfolder.rounds import earlier_runs
from ...workers import Workers
from ..common.encoder import Encoding, encoding_of, load_embedder
from .unit_file import UnitJob, read_summary


@dataclass(frozen=True)
class EmbedPlan:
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


def plan_embed(run: Run, workers: Workers) -> EmbedPlan:
    """Lists the inputs and loads the encoder, so that whatever is wrong with them is said before any work."""
    listing = list_units(run, run.path(paths.TAR_INDEXES))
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
        if lender.embedded.encoder != encoder:
            theirs = lender.settings.encoder
            raise InputError(
                f"{lender.root} was embedded with another encoder, image size or precision ({theirs.model} at "
                f"{theirs.image_size} px), so its embeddings do not fit this run. Use the same settings."
            )
    # A new decoder may read what was skipped before.
    shaped_by = (encoder, boxes and boxes.key, find_spec("pillow_heif") is not None)
    units = {role: {key_of(unit.key, shaped_by): unit for unit in found} for role, found in listing.items()}
    rounds = [lender.result("select") for lender in lenders if lender.root in run.inputs.after]
    plan = EmbedPlan(
        units, encoding, boxes, lenders, key_of({role: list(found) for role, found in units.items()}, rounds)
    )
    if encoding and not is_embedded(run, plan):
        list(workers.map(_can_load, [encoding] * workers.count))
    return plan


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


def is_embedded(run: Run, plan: EmbedPlan) -> bool:
    return run.finished_under("embed", plan.key) and has_all_files(run, plan)


def has_all_files(run: Run, plan: EmbedPlan) -> bool:
    if not all(storage.exists(run.path(path)) for path in (paths.SKIPPED, paths.EMBEDDINGS_LIST)):
        return False
    return all(set(_files(run, role)) == set(units) for role, units in plan.units.items())


def _files(run: Run, role: str) -> dict[str, str]:
    """Locations by name."""
    names = storage.list_names(run.path(paths.EMBEDDINGS, role))
    return {n.removesuffix(".parquet"): run.path(paths.EMBEDDINGS, role, n) for n in names if n.endswith(".parquet")}


def jobs_of(run: Run, workers: Workers, plan: EmbedPlan) -> Iterator[UnitJob]:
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
    firsts = [span[0] for span, _ in donors]
    reach = list(accumulate((span[1] for span, _ in donors), max))

    def job(role: str, name: str, unit: Unit) -> UnitJob:
        near = donors[bisect_left(reach, unit.span[0]) : bisect_right(firsts, unit.span[1])]
        overlapping = [file for span, file in near if span[1] >= unit.span[0]]
        twin = lent.get(name) or next((files[name] for files in old.values() if name in files), None)
        return UnitJob(unit, run.path(paths.embeddings_file(role, name)), overlapping, twin)

    return (job(role, name, unit) for role, units in plan.units.items() for name, unit in units.items())
