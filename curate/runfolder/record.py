"""A run folder and its `run.json`: inputs, settings and the state of each stage."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any, Literal

import pydantic

from .. import storage
from ..errors import InputError
from ..progress import log
from ..settings import Settings
from ..settings.table import Table
from . import paths
from .results import Embedded, Exported, Retrained, Scored, Selected

FORMAT = 3
FEATURES = "embed.features"
"""Its entry in `Run.resolved` holds the names with commas between them."""


class Inputs(Table):
    """Absolute locations of all that the user brought."""

    seed_set: list[str] = []
    pools: list[str] = []
    exclude: list[str] = []
    avoid: list[str] = []
    eval_train: str | None = None
    eval_test: str | None = None
    eval_labels: str | None = None
    """A table of labels for the two evaluation sets, where they carry none themselves."""
    seed_labels: str | list[str] | None = None
    """A table, or the seed set's own location for its class folders or `.cls` fields; or a list of several."""
    later_seed_labels: str | list[str] | None = None
    """The same, given to retrain, evaluate or compare: these never reach selection."""
    metadata: str | None = None
    boxes: str | list[str] | None = None
    after: list[str] = []
    reuse: str | None = None

    @property
    def any_seed_labels(self) -> str | list[str] | None:
        return self.later_seed_labels or self.seed_labels

    def listed(self, name: str) -> list[str]:
        """The locations in one field, however many it holds."""
        value = getattr(self, name)
        return [value] if isinstance(value, str) else list(value or ())

    def locations(self) -> list[str]:
        """Every input but the other runs."""
        names = (name for name in Inputs.model_fields if name not in ("after", "reuse"))
        return [location for name in names for location in self.listed(name)]


class Carried(pydantic.BaseModel):
    """What a round took over from the one before it, and has wherever its own command names nothing."""

    inputs: Inputs
    settings: dict[str, Any]
    """By `table.key`."""
    trains: bool
    """Whether that round went on to retraining, other than by a command for a method of its own."""


class Asked(pydantic.BaseModel):
    """Hashes of what a user asked of the picks."""

    settings: str
    places: str
    """Where the images lie."""
    images: str | None
    """Which images they are, wherever they lie."""
    provisional: bool = False
    """Whether some inputs were out of reach when the picks were made."""
    by_older_release: bool = False


class StageState(pydantic.BaseModel):
    """One stage's entry in `run.json`. An "incomplete" stage finished, but could not read all its inputs."""

    state: Literal["started", "done", "incomplete", "outdated"] = "started"
    key: str
    """A hash of all that the stage depended on."""
    result: str | None = None
    """A hash of what it made, for later stages' keys. It is the key, unless the stage knows a narrower one."""
    seconds: float = 0
    counts: dict[str, Any] = {}
    notes: list[str] = []
    """What the user should know about this result; the summary and the report repeat it."""

    def count(self, result: pydantic.BaseModel) -> None:
        """Record what the stage found, as one of the types in `results.py`."""
        self.counts |= result.model_dump(exclude_unset=True)

    def note(self, text: str) -> None:
        log.warning(text)
        self.notes.append(text)


class Run:
    """An open run folder. Only the holder of its lock calls `save` or `stage`."""

    def __init__(self, root: str, inputs: Inputs, settings: Settings) -> None:
        self.root = root
        self.inputs = inputs
        self.settings = settings
        self.resolved: dict[str, str] = {}
        """What `auto` settings came to, by `table.key`: decided once, so that resumed work matches."""
        self.stages: dict[str, StageState] = {}
        self.encoder_passes: Counter[str] = Counter()
        """Images and views that went through an encoder for selection, by role, over all commands."""
        self.rule: str | None = None
        """The name of the user's own strategy, if it made the picks. It is a label and is never imported."""
        self.asked: Asked | None = None
        """What the present picks were made for."""
        self.amended: set[str] = set()
        """The settings, by `table.key`, and the inputs that commands on single stages have changed."""
        self.carried: Carried | None = None
        self.reads_videos = True
        """False if a release that read none began the run, whose picks must stay. `embed.frame_rate` overrides it."""
        self.one_box = False
        """Whether a release up to 0.3.0 gave the run its table of boxes. It then goes on with one box an image."""
        self.damaged: set[str] = set()
        """The finished stages that have lost files, as `damage.py` finds them. It is not stored."""
        self.diverted: dict[str, str] = {}
        """For each result that a stage is writing, the folder that holds it until it is whole."""
        self._lasting: Settings | None = None

    @classmethod
    def read(cls, root: str) -> "Run":
        try:
            record = storage.read_json(storage.join(root, paths.RECORD))
            version = record["curate_format"]
        except InputError:
            raise
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            raise InputError(f"{root} is not a run folder: it has no {paths.RECORD} that curate wrote.") from None
        if version not in range(1, FORMAT + 1):
            raise InputError(f"{root} has format {version}, newer than this curate's {FORMAT}. Upgrade curate.")
        try:
            run = cls(root, Inputs.model_validate(record["inputs"]), Settings.model_validate(record["given_settings"]))
            run.resolved = record["resolved"]
            run.rule = record["rule"]
            run.asked = Asked.model_validate(record["asked"]) if record.get("asked") else None
            run.amended = set(record.get("amended", ()))
            run.carried = Carried.model_validate(record["carried"]) if record.get("carried") else None
            run.reads_videos = record.get("reads_videos", False)
            run.one_box = record.get("one_box", bool(run.inputs.boxes))
            if version == 1:  # its embeddings files have no features, and the run goes on without them
                run.resolved[FEATURES] = ""
            run.encoder_passes = Counter(record["encoder_passes"])
            run.stages = {name: StageState.model_validate(state) for name, state in record["stages"].items()}
        except (pydantic.ValidationError, KeyError) as error:
            cause = " ".join(str(error).split()[:20])
            raise InputError(f"{root}/{paths.RECORD} was edited, or written by a newer curate: {cause}") from None
        return run

    def save(self) -> None:
        packages = ("open-world-curate", "torch", "timm", "numpy", "pillow", "pyarrow")
        settings = self._lasting or self.settings
        record = {
            "curate_format": FORMAT,
            "versions": {name: metadata.version(name) for name in packages},
            "inputs": self.inputs.model_dump(),
            "settings": settings.model_dump(),
            "given_settings": settings.model_dump(exclude_unset=True),
            "resolved": self.resolved,
            "rule": self.rule,
            "asked": self.asked and self.asked.model_dump(),
            "amended": sorted(self.amended),
            "carried": self.carried and self.carried.model_dump(),
            "reads_videos": self.reads_videos,
            "one_box": self.one_box,
            "encoder_passes": self.encoder_passes,
            "stages": {name: state.model_dump() for name, state in self.stages.items()},
        }
        storage.write_json(self.path(paths.RECORD), record)

    def path(self, *names: str) -> str:
        """A location in the folder. What is not for users goes under `work/`."""
        if names and (incoming := self.diverted.get(names[0].partition("/")[0])):
            return storage.join(self.root, incoming, *names)
        return storage.join(self.root, *names)

    @contextmanager
    def trying(self, settings: Settings) -> Iterator[None]:
        """Other settings for the length of the block. They are never saved."""
        self._lasting = self.settings
        self.settings = settings
        try:
            yield
        finally:
            self.settings = self._lasting
            self._lasting = None

    def is_done(self, stage: str) -> bool:
        finished = stage in self.stages and self.stages[stage].state in ("done", "incomplete")
        return finished and stage not in self.damaged

    def result(self, stage: str) -> str:
        """The hash of what a finished stage made."""
        if not self.is_done(stage):
            way_out = f"Run: curate {stage} {shlex.quote(self.root)}"
            if stage == "embed":  # which takes its inputs, not a run folder
                way_out = "Give the command that started it again."
            lacks = f"damaged or missing files of the {stage} stage" if stage in self.damaged else None
            raise InputError(f"{self.root} has {lacks or f'no current {stage} result'}. {way_out}")
        return str(self.stages[stage].result)

    @property
    def embedded(self) -> Embedded:
        return Embedded(**self.stages["embed"].counts)

    @property
    def scored(self) -> Scored:
        return Scored(**self.stages["score"].counts)

    @property
    def selected(self) -> Selected:
        return Selected(**self.stages["select"].counts)

    @property
    def exported(self) -> Exported:
        return Exported(**self.stages["export"].counts)

    @property
    def retrained(self) -> Retrained:
        return Retrained(**self.stages["retrain"].counts)

    def finished_under(self, stage: str, key: str) -> bool:
        """Whether the stage's last work had this key and read all its inputs."""
        state = None if stage in self.damaged else self.stages.get(stage)
        return state is not None and state.key == key and state.state in ("done", "outdated")

    def confirm(self, stage: str) -> None:
        """Marks a stage as current again: an earlier one worked, and changed nothing that this one reads."""
        if self.stages[stage].state == "outdated":
            self.stages[stage].state = "done"
            self.save()

    def begin(self, name: str, key: str, dependents: Sequence[str], counts: dict[str, Any]) -> list[StageState]:
        """Marks a stage as started, and the finished ones among its `dependents` as out of date. Returns those."""
        self.stages[name] = StageState(key=key, counts=counts)
        self.damaged.discard(name)
        states = (self.stages[later] for later in dependents if later in self.stages)
        outdated = [state for state in states if state.state in ("done", "incomplete")]
        for later in outdated:
            later.state = "outdated"
        self.save()
        return outdated

    @contextmanager
    def undone_if_refused(self) -> Iterator[None]:
        """For a stage that finds wrong input only once it has started, but before it writes: its old result stands."""
        before = storage.read_bytes(self.path(paths.RECORD))
        try:
            yield
        except InputError:
            storage.write_bytes(self.path(paths.RECORD), before)
            raise

    @contextmanager
    def stage(self, name: str, key: str, dependents: Sequence[str]) -> Iterator[StageState]:
        """Marks a stage as started and, only on a clean exit, as finished."""
        before = self.stages.get(name)
        outdated = self.begin(name, key, dependents, {})
        state = self.stages[name]
        start = time.monotonic()
        yield state
        state.seconds = round(time.monotonic() - start, 2)
        state.result = state.result or key
        if state.state == "started":
            state.state = "done"
        # The same result as before, as when deleted files were made again, leaves the later stages current.
        if before and (before.key, before.result) == (key, state.result):
            for later in outdated:
                later.state = "done"
        self.save()
