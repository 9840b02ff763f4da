"""The embed stage: every image that may matter through the encoder, and no image twice."""

from dataclasses import astuple
from functools import cached_property
from typing import Any

import pyarrow as pa

from ... import storage
from ...data.samples import Skipped
from ...data.unread import counts_in_words, ignored_counts, require_whole
from ...errors import InputError
from ...hashing import key_of
from ...progress import log
from ...runfolder import paths
from ...runfolder.answers import all_answers
from ...runfolder.embeddings import EXTRA, ROLES, SCREEN, SCREEN_SEED
from ...runfolder.manifest import remove_stale
from ...runfolder.object_files import has_objects
from ...runfolder.record import Run, StageState
from ...runfolder.results import STORED, Embedded
from ...runfolder.rounds import carry_over
from ...settings.keys import hashed
from ..base import Stage, mentioned
from ..common.exclusions import has_new_exclusions, remember_exclusions
from ..common.medium import medium_of
from .array_state import absorb_parts
from .objects import count_objects
from .passes import embedded_units
from .plan import EmbedPlan, Listed, is_embedded, plan_embed
from .screen.chosen import Embeddings, embed_aside
from .screen.small_encoder import SCREENED_IN_PARTS, plan_screen
from .screen.step import passing_images
from .screen_request import least_passing, screen_request, screen_serves
from .unit_file import read_summary


class Embed(Stage):
    name = "embed"

    @staticmethod
    def check(run: Run) -> None:
        if not run.inputs.pools:
            raise InputError("Give --pool, the images to pick from.")
        if not run.settings.encoder.pretrained:  # it is trained on the seed set first
            require_seed_set(run)

    @cached_property
    def plan(self) -> EmbedPlan:
        return plan_embed(self.run, self.workers)

    @cached_property
    def trusts_last_listing(self) -> bool:
        """Whether the inputs are taken to be as they were embedded. Listing a huge pool again can take minutes."""
        last = self.run.stages.get(self.name)
        if self.command.rescan or last is None or last.state != "done":  # an incomplete one is tried again
            return False
        is_same = self.run.embedded.request == _request(self.run)
        return is_same and screen_serves(self.run) and not has_new_exclusions(self.run)

    def key(self) -> str:
        return self.run.stages[self.name].key if self.trusts_last_listing else self.plan.key

    def is_intact(self) -> bool:
        return self.trusts_last_listing or is_embedded(self.run, self.plan)

    def skip(self) -> None:
        """Record the request, so that later commands with the same one need not list the inputs again."""
        counts = self.run.embedded.model_copy(update={"request": _request(self.run)})
        if not self.trusts_last_listing and counts.unread != _unread_key(self.plan):
            counts = counts.model_copy(update=_report_skipped(self.run, self.plan, self._skipped_in_units()))
        self.run.stages[self.name].count(counts)
        embed_aside(self.run, self.workers, all_answers(self.run))

    def _skipped_in_units(self) -> list[tuple[str, Skipped]]:
        listed = storage.read_json(self.run.path(paths.EMBEDDINGS_LIST))
        folders = {role: SCREEN if role == "pool" and SCREEN in listed else role for role in self.plan.units}
        files = [(role, name) for role, folder in folders.items() for name, *_ in listed[folder]]
        locations = [self.run.path(paths.embeddings_file(folders[role], name)) for role, name in files]
        summaries = self.workers.map(read_summary, locations)
        found = zip(files, summaries, strict=True)
        return [(role, item) for (role, _), summary in found if summary for item in summary.skipped]

    def work(self, state: StageState) -> None:
        run = self.run
        plan = self.plan
        absorb_parts(run)
        screen = plan_screen(run, self.workers, plan)
        listed: Listed = {role: [] for role in ROLES}
        skipped = self._embed(plan.of_roles(*ROLES.keys() - {"pool"}) if screen else plan, listed)
        listed["earlier"] = carry_over(run, plan.reused_runs)
        if screen:
            skipped += self._embed_screened(screen, listed, state)
        reported = _report_skipped(run, plan, skipped)
        _write_list(run, listed)
        remember_exclusions(run, plan.units["exclude"].values())
        run.resolved.pop(SCREENED_IN_PARTS, None)
        state.result = key_of(listed)
        state.count(_counts(run, plan, state, listed, reported))
        if screen or run.settings.embed.screen == "true":
            state.counts |= {"screen_request": screen_request(run), "least_passing": least_passing(run)}
        missed = [item for _, item in skipped if item.retry]
        if missed:
            state.state = "incomplete"
            state.note(
                f"{len(missed):,} inputs could not be read, such as {missed[0].source} {missed[0].member} "
                f"({missed[0].reason}). The run is incomplete: the same command tries them again."
            )

    def tidy(self) -> None:
        embed_aside(self.run, self.workers, all_answers(self.run))

    def _embed(self, plan: EmbedPlan, listed: Listed) -> list[tuple[str, Skipped]]:
        """Embed a plan's units, and add their files to `listed`. Returns what was skipped, with its role."""
        skipped = []
        width = 0
        for role, name, unit, summary in embedded_units(self.run, self.workers, plan):
            if summary.rows:
                width = width or summary.width
                if summary.width != width:
                    raise InputError(
                        f"Some embeddings are {width} wide and those of {unit.span[0]} in the {ROLES[role]} "
                        f"{summary.width}. Embed everything with the same model."
                    )
            if role == "exclude":
                require_whole(summary.skipped, ROLES[role])
            if role in ROLES:
                self.run.encoder_passes[role] += summary.passes
            listed.setdefault(role, []).append((name, summary.rows, summary.content))
            skipped += [(role, item) for item in summary.skipped]
        return skipped

    def _embed_screened(self, screen: EmbedPlan, listed: Listed, state: StageState) -> list[tuple[str, Skipped]]:
        """`_embed` for the pool, through the screen. Where that turns out not to pay, all of the pool is embedded."""
        run = self.run
        small: Listed = {}
        skipped = self._embed(screen, small)
        # The screen reads its files through the list. The old pool stays there until the new one is whole.
        location = run.path(paths.EMBEDDINGS_LIST)
        old_pool = storage.read_json(location)["pool"] if storage.exists(location) else []
        storage.write_json(location, listed | small | {"pool": old_pool})
        assert self.plan.encoding
        embeddings = Embeddings([run, *self.plan.reused_runs], self.workers, self.plan.encoding)
        passing = passing_images(embeddings)
        if passing is None:
            log.info("Much of this pool may matter, so all of it is embedded, without a screen.")
            return self._embed(self.plan.of_roles("pool"), listed)
        state.counts["usual_passing"] = passing.usual
        listed |= small | {"pool": embeddings.as_pool(passing.rows, "Embedding what passed the screen")}
        return [("pool", item) for role, item in skipped if role == SCREEN]

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.embedded
        others: dict[str, int | None] = {
            "objects in the pool": counts.objects.get("pool") if has_objects(run) else 0,
            "excluded": counts.exclude,
            "to avoid": counts.avoid,
            "from earlier rounds": counts.earlier,
            f"skipped (see {paths.SKIPPED})": counts.skipped,
            "box rows match no image": counts.box_rows_unmatched,
        }
        passed = " (no screen, since it would not pay)" if counts.screen_request else ""
        if counts.screened_out:
            passed = f" ({counts.pool - counts.screened_out:,} passed the screen)"
        ignored = f"; not pictures: {counts_in_words(counts.ignored)}" if counts.ignored else ""
        noun = medium_of(run.settings.encoder).noun
        return f"{counts.seed:,} seed and {counts.pool:,} pool {noun}s{passed}{mentioned(others)}{ignored}"


def require_seed_set(run: Run) -> None:
    if not run.inputs.seed_set:
        raise InputError(
            "The run has no seed set. Give --seed-set, or --want to pick by words alone; "
            "--reuse RUN takes the embeddings of a pool."
        )


def _request(run: Run) -> str:
    """A hash of the settings and locations that embedding depends on, which needs no look at the inputs."""
    settings = run.settings
    trained = None if settings.encoder.pretrained else (hashed(settings.scorer), settings.run.random_seed)
    places = run.inputs.model_dump(include={"seed_set", "pools", "exclude", "avoid", "boxes", "after"})
    return key_of(hashed(settings.encoder), hashed(settings.embed), trained, places)


def _write_list(run: Run, listed: Listed) -> None:
    """Record the embeddings files. Those of inputs that have gone are deleted."""
    unused: Listed = {} if SCREEN in listed else {role: [] for role in (SCREEN, SCREEN_SEED, EXTRA)}
    for role, files in (listed | unused).items():
        remove_stale(run.path(paths.EMBEDDINGS, role), {f"{name}.parquet" for name, *_ in files})
    storage.write_json(run.path(paths.EMBEDDINGS_LIST), listed)


def _unread_key(plan: EmbedPlan) -> str:
    return key_of([(role, *astuple(item)) for role, item in plan.unread]) if plan.unread else ""


def _report_skipped(run: Run, plan: EmbedPlan, in_units: list[tuple[str, Skipped]]) -> dict[str, Any]:
    """List the inputs that were not read. Returns the counts of `Embedded` that tell of them."""
    records = in_units + plan.unread
    skipped = [(role, item) for role, item in records if not item.ignored]
    columns = {name: [getattr(item, name) for _, item in skipped] for name in ("source", "member", "reason")}
    columns["set"] = [role for role, _ in skipped]
    storage.write_table(run.path(paths.SKIPPED), pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string()))))
    return {
        "skipped": len(skipped),
        "ignored": ignored_counts(item for _, item in records),
        "unread": _unread_key(plan),
    }


def _counts(run: Run, plan: EmbedPlan, state: StageState, listed: Listed, reported: dict[str, Any]) -> Embedded:
    images = {role: sum(rows for _, rows, _ in files) for role, files in listed.items() if role != SCREEN_SEED}
    if whole := images.pop(SCREEN, 0):
        images |= {"pool": whole, "screened_out": whole - images["pool"]}
    counts = Embedded(
        **images,
        **reported,
        request=_request(run),
        encoder=plan.encoding.key if plan.encoding else STORED,
        stored=any(unit.stored for role in ("seed", "pool") for unit in plan.units[role].values()),
    )
    if plan.encoding and not any(unit.stored for units in plan.units.values() for unit in units.values()):
        counts.features = list(plan.encoding.features)
    if plan.boxes:
        count_objects(run, plan.boxes, counts, state)
    return counts
