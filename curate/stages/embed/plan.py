"""The plan of the embed stage: its work units, its encoder, and the files that hold some of its images already."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import accumulate

from ... import storage
from ...data.decode import NEEDS_HEIC, why_undecodable
from ...data.files import UnreadUnit
from ...data.samples import Sample, Skipped, Unit
from ...data.sources import find_units
from ...data.unread import require_whole
from ...data.user_tables import shortened
from ...errors import InputError
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.boxes import Boxes
from ...runfolder.embeddings import ROLES
from ...runfolder.record import FEATURES, Run
from ...runfolder.results import STORED
from ...runfolder.rounds import earlier_runs
from ...workers import Workers
from ..common.encoder import Encoding, all_loaded_on, encoding_of
from .unit_file import UnitJob, read_summary


@dataclass(frozen=True)
class EmbedPlan:
    """What there is to embed and with what, found before any embedding is written."""

    units: dict[str, dict[str, Unit]]
    """By role, then by the name of the unit's file."""
    encoding: Encoding | None
    boxes: Boxes | None
    reused_runs: list[Run]
    """Those named by `--after` and `--reuse`."""
    key: str
    unread: list[tuple[str, Skipped]]
    """What listing left out, each with its role. It shapes no result, and so is not part of the key."""


def list_units(run: Run, cache: str | None) -> dict[str, list[Unit]]:
    """The run's inputs by role. A set without a readable image is refused."""
    inputs = run.inputs
    sets = {"seed": inputs.seed_set, "pool": inputs.pools, "exclude": inputs.exclude, "avoid": inputs.avoid}
    units = find_units({role: found for role, found in sets.items() if found}, ignore=[run.root], cache=cache)
    require_whole((item for _, item in _unread({"exclude": units.get("exclude", [])})), ROLES["exclude"])
    for role, found in units.items():
        _require_an_image(role, sets[role], found)
    return {role: units.get(role, []) for role in ROLES}


def _unread(listing: dict[str, list[Unit]]) -> list[tuple[str, Skipped]]:
    reports = ((role, unit) for role, units in listing.items() for unit in units if isinstance(unit, UnreadUnit))
    return [(role, item) for role, unit in reports for item in unit.problems]


def plan_embed(run: Run, workers: Workers) -> EmbedPlan:
    """Lists the inputs and loads the encoder, so that whatever is wrong with them is said before any work."""
    listing = list_units(run, run.path(paths.TAR_INDEXES))
    all_units = [unit for units in listing.values() for unit in units]
    any_stored = any(unit.stored for unit in all_units)
    any_images = not all(unit.stored for unit in all_units)
    if any_stored and any_images and "model" not in run.settings.encoder.model_fields_set:
        raise InputError(
            "The inputs mix images and stored embeddings, which can be compared only if one model made both. "
            "Give all as embeddings, or name that model with --set encoder.model=NAME."
        )
    boxes = Boxes.checked(run.inputs.boxes) if run.inputs.boxes else None
    reused_runs = earlier_runs(run)
    if any_stored:  # stored embeddings have no other features, so those of the images would be of no use
        run.resolved.setdefault(FEATURES, "")
    encoding = encoding_of(run, workers) if any_images else None
    encoder = encoding.key if encoding else STORED
    for other in reused_runs:
        if other.embedded.encoder != encoder:
            theirs = other.settings.encoder
            raise InputError(
                f"{other.root} was embedded with another encoder, image size, precision or features ({theirs.model} at "
                f"{theirs.image_size} px), so its embeddings do not fit this run. Use the same settings."
            )
    units = _by_file_name(listing, (encoder, boxes and boxes.key), [run, *reused_runs], workers)
    rounds = [other.result("select") for other in reused_runs if other.root in run.inputs.after]
    key = key_of({role: list(found) for role, found in units.items()}, rounds)
    plan = EmbedPlan(units, encoding, boxes, reused_runs, key, _unread(listing))
    if encoding and not is_embedded(run, plan):
        return replace(plan, encoding=all_loaded_on(run, workers, encoding, reused_runs))
    return plan


def _by_file_name(
    listing: dict[str, list[Unit]], shaped_by: tuple, runs: list[Run], workers: Workers
) -> dict[str, dict[str, Unit]]:
    """Each role's units by the name of their file. The excluded set comes first, since a fault in it stops the run.

    A name also says whether pillow-heif was installed. A file that was written in the other case keeps its name,
    unless it lacks HEIC images that can now be read.
    """
    reads_heic = find_spec("pillow_heif") is not None
    files = {name: file for run in runs[::-1] for role in ROLES for name, file in _files(run, role).items()}
    names = {
        unit.key: (key_of(unit.key, (*shaped_by, reads_heic)), key_of(unit.key, (*shaped_by, not reads_heic)))
        for units in listing.values()
        for unit in units
    }
    others = [other for name, other in names.values() if other in files and name not in files]
    summaries = workers.map(read_summary, [files[name] for name in others]) if others else []
    kept = {
        name
        for name, summary in zip(others, summaries, strict=True)
        if not (reads_heic and summary and any(item.reason == NEEDS_HEIC for item in summary.skipped))
    }
    chosen = {key: other if other in kept else name for key, (name, other) in names.items()}
    return {
        role: {chosen[unit.key]: unit for unit in listing[role] if not isinstance(unit, UnreadUnit)}
        for role in sorted(listing, key=lambda role: role != "exclude")
    }


def _require_an_image(role: str, locations: Sequence[str], units: list[Unit]) -> None:
    """Refuse a set without a readable image, with the first reason that there is."""
    first = None
    for item in (item for unit in units for item in unit.read()):
        if isinstance(item, Sample) and (reason := why_undecodable(item.image)):
            item = Skipped(item.ref.source, item.ref.member, reason)
        if not isinstance(item, Skipped):
            return
        if first is None and not item.ignored:
            first = item
    besides = " besides those given as seed, excluded or avoided images" if role == "pool" and not first else ""
    cause = f" {shortened(first.place)}: {shortened(first.reason)}." if first else ""
    raise InputError(f"The {ROLES[role]} {shortened(', '.join(locations))} holds no readable image{besides}.{cause}")


def is_embedded(run: Run, plan: EmbedPlan) -> bool:
    return run.finished_under("embed", plan.key) and has_all_files(run, plan)


def has_all_files(run: Run, plan: EmbedPlan) -> bool:
    if not all(storage.exists(run.path(path)) for path in (paths.SKIPPED, paths.EMBEDDINGS_LIST)):
        return False
    return all(set(_files(run, role)) == set(units) for role, units in plan.units.items())


def _files(run: Run, role: str) -> dict[str, str]:
    """The locations of the embeddings files that a role has in the run folder, by name."""
    names = storage.list_names(run.path(paths.EMBEDDINGS, role))
    return {n.removesuffix(".parquet"): run.path(paths.EMBEDDINGS, role, n) for n in names if n.endswith(".parquet")}


def jobs_of(run: Run, workers: Workers, plan: EmbedPlan) -> Iterator[UnitJob]:
    """A job for each unit, with the files of this run and of reused runs that may hold its images already."""
    own_files = {role: _files(run, role) for role in ROLES}
    reused_files = {
        name: file for other in plan.reused_runs for role in ROLES for name, file in _files(other, role).items()
    }
    wanted = {name for units in plan.units.values() for name in units}
    # A file that no unit is named after is of inputs that have changed. Most of its embeddings may still serve.
    spare = [
        file for files in (*own_files.values(), reused_files) for name, file in files.items() if name not in wanted
    ]
    older_files = sorted(
        (summary.span, file)
        for file, summary in zip(spare, workers.map(read_summary, spare), strict=True)
        if summary and summary.rows and plan.encoding and summary.encoder == plan.encoding.key
    )
    # A span is the names of a unit's first and last input. Both lists are sorted, so that bisecting them finds the
    # files whose span may overlap a unit's.
    starts = [span[0] for span, _ in older_files]
    furthest_ends = list(accumulate((span[1] for span, _ in older_files), max))

    def job(role: str, name: str, unit: Unit) -> UnitJob:
        first, last = unit.span
        near = older_files[bisect_left(furthest_ends, first) : bisect_right(starts, last)]
        overlapping = [file for span, file in near if span[1] >= first]
        same_file = reused_files.get(name) or next((files[name] for files in own_files.values() if name in files), None)
        return UnitJob(unit, run.path(paths.embeddings_file(role, name)), overlapping, same_file)

    return (job(role, name, unit) for role, units in plan.units.items() for name, unit in units.items())
