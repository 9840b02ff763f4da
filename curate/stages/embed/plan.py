"""The plan of the embed stage: its work units, its encoder, and the files that hold some of its images already."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import accumulate

from ... import storage
from ...data.decode import NEEDS_HEIC
from ...data.files import UnreadUnit, key_without_hub_stamps
from ...data.samples import Sample, Skipped, Unit
from ...data.unread import require_whole
from ...data.user_tables import shortened
from ...errors import InputError
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.boxes import Boxes
from ...runfolder.embeddings import EXTRA, ROLES, files_of
from ...runfolder.record import FEATURES, Run
from ...runfolder.results import STORED
from ...runfolder.rounds import earlier_runs
from ...workers import Workers
from ..common.encoder import Encoding, all_loaded_on, encoding_of
from ..common.medium import Medium, medium_of
from .objects import loose_images
from .screen_request import screen_serves
from .unit_file import UnitJob, read_summary

Listed = dict[str, list[tuple[str, int, str]]]
"""By role: each embeddings file's name, rows and content."""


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
    roles: tuple[str, ...] = (*ROLES, EXTRA)
    """Those whose files this encoder may have written."""

    def of_roles(self, *roles: str) -> "EmbedPlan":
        return replace(self, units={role: units for role, units in self.units.items() if role in roles})


def list_units(run: Run, cache: str | None) -> dict[str, list[Unit]]:
    """The run's inputs by role. A set without a readable image is refused."""
    inputs = run.inputs
    sets = {"seed": inputs.seed_set, "pool": inputs.pools, "exclude": inputs.exclude, "avoid": inputs.avoid}
    medium = medium_of(run.settings.encoder)
    units = medium.units(run, {role: found for role, found in sets.items() if found}, [run.root], cache)
    require_whole((item for _, item in _unread({"exclude": units.get("exclude", [])})), ROLES["exclude"])
    for role, found in units.items():
        _require_a_sample(medium, role, sets[role], found)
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
    boxes = Boxes.of(run)
    boxes = boxes and boxes.among(loose_images(all_units))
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
    units = by_file_name(listing, (encoder, boxes and boxes.key), [run, *reused_runs], workers, ROLES)
    rounds = [other.result("select") for other in reused_runs if other.root in run.inputs.after]
    key = key_of({role: list(found) for role, found in units.items()}, rounds)
    plan = EmbedPlan(units, encoding, boxes, reused_runs, key, _unread(listing))
    if encoding and not is_embedded(run, plan):
        return replace(plan, encoding=all_loaded_on(run, workers, encoding, reused_runs))
    return plan


def by_file_name(
    listing: dict[str, list[Unit]], shaped_by: tuple, runs: list[Run], workers: Workers, roles: Collection[str]
) -> dict[str, dict[str, Unit]]:
    """Each role's units by the name of their file. The excluded set comes first, since a fault in it stops the run.

    A name also says whether pillow-heif was installed. A file that was written in the other case keeps its name,
    unless it lacks HEIC images that can now be read.
    """
    reads_heic = find_spec("pillow_heif") is not None
    files = {name: file for run in runs[::-1] for role in roles for name, file in files_of(run, role).items()}

    def names_of(unit: Unit) -> tuple[str, ...]:
        """Its file's name, and that in the other case."""
        keys = filter(None, [unit.key, key_without_hub_stamps(unit)])
        pairs = [tuple(key_of(key, (*shaped_by, heic)) for heic in (reads_heic, not reads_heic)) for key in keys]
        return next((pair for pair in pairs if not files.keys().isdisjoint(pair)), pairs[0])

    names = {unit.key: names_of(unit) for units in listing.values() for unit in units}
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


def _require_a_sample(medium: Medium, role: str, locations: Sequence[str], units: list[Unit]) -> None:
    """Refuse a set without a readable sample, with the first reason that there is."""
    first = None
    for item in (item for unit in units for item in unit.read()):
        if isinstance(item, Sample) and (reason := medium.why_unreadable(item)):
            item = Skipped(item.ref.source, item.ref.member, reason)
        if not isinstance(item, Skipped):
            return
        if first is None and not item.ignored:
            first = item
    besides = " besides those given as seed, excluded or avoided images" if role == "pool" and not first else ""
    cause = f" {shortened(first.place)}: {shortened(first.reason)}." if first else ""
    given = shortened(", ".join(locations))
    raise InputError(f"The {ROLES[role]} {given} holds no readable {medium.noun}{besides}.{cause}")


def is_embedded(run: Run, plan: EmbedPlan) -> bool:
    return run.finished_under("embed", plan.key) and has_all_files(run, plan) and screen_serves(run)


def has_all_files(run: Run, plan: EmbedPlan) -> bool:
    """For a stage that has finished under the plan's key."""
    if not all(storage.exists(run.path(path)) for path in (paths.SKIPPED, paths.EMBEDDINGS_LIST)):
        return False
    names = {role: set(units) for role, units in plan.units.items()}
    if run.embedded.screened_out:  # the pool's files are not named after its units
        listed = storage.read_json(run.path(paths.EMBEDDINGS_LIST))
        names = {role: {name for name, *_ in files} for role, files in listed.items()}
    return all(set(files_of(run, role)) == wanted for role, wanted in names.items())


class OlderFiles:
    """Embeddings files that may hold some of a unit's images. Those of another encoder are left out."""

    def __init__(self, files: Sequence[str], workers: Workers, encoding: Encoding | None) -> None:
        self.files = sorted(
            (summary.span, file)
            for file, summary in zip(files, workers.map(read_summary, files), strict=True)
            if summary and summary.rows and encoding and summary.encoder == encoding.key
        )
        # A span is the names of a unit's first and last input. Both lists are sorted, so that bisecting them finds the
        # files whose span may overlap a unit's.
        self.starts = [span[0] for span, _ in self.files]
        self.furthest_ends = list(accumulate((span[1] for span, _ in self.files), max))

    def overlapping(self, span: tuple[str, str]) -> list[str]:
        first, last = span
        near = self.files[bisect_left(self.furthest_ends, first) : bisect_right(self.starts, last)]
        return [file for (_, end), file in near if end >= first]


def jobs_of(run: Run, workers: Workers, plan: EmbedPlan) -> Iterator[UnitJob]:
    """A job for each unit, with the files of this run and of reused runs that may hold its images already."""
    files = [item for each in (run, *plan.reused_runs) for role in plan.roles for item in files_of(each, role).items()]
    by_name = dict(files)
    wanted = {name for units in plan.units.values() for name in units}
    # A file that no unit is named after is of inputs that have changed, or holds what passed a screen. Most of its
    # embeddings may still serve.
    older = OlderFiles([file for name, file in files if name not in wanted], workers, plan.encoding)
    return (
        UnitJob(unit, run.path(paths.embeddings_file(role, name)), older.overlapping(unit.span), by_name.get(name))
        for role, units in plan.units.items()
        for name, unit in units.items()
    )
