"""Putting the page together, and only as much of it as has changed."""

import base64
import hashlib
import re
import shlex
from functools import cache, partial
from importlib import resources
from typing import Any

import jinja2

from .. import storage
from ..hashing import key_of
from ..runfolder import paths
from ..runfolder.answers import NOT_MINE
from ..runfolder.record import Run
from ..selection.strategies import STRATEGIES
from ..stages.evaluate.tables import COLUMNS, TITLES, difference_text, groups_line
from ..workers import Workers
from . import charts
from .contents import Contents
from .outcomes import SCORE_MEANINGS, counted, labels_if_there
from .rounds import rounds_table
from .verdict import verdict_of
from .wording import RewordTemplates, Wording, noun_of

SCRIPTS = ("dom", "view", "decisions", "thumbs", "picks", "viewer", "sections")
OFFLINE_SCRIPTS = ("offline", "vetoes")
SERVED_SCRIPTS = ("served", "labelling", "progress")
"""A page's script is `SCRIPTS`, those of its form, and `main`, in a row.

A form gives `data` and `source`, which alone know where picks, pictures and decisions are kept, and `setUpDecisions`
and `showDecisions` for the controls that decide on a pick.
"""
RECORDS = {"retrain": paths.TRAINING, "evaluate": paths.EVALUATION, "compare": paths.COMPARISON}


def write_report(run: Run, workers: Workers, *, afresh: bool = False) -> None:
    """Bring the page of a run with current picks up to date. `afresh` also looks again for images that were gone."""
    run.result("select")
    labels = labels_if_there(run)
    basis = _contents_key(run, labels)
    findings = _findings(run, is_locked=True)
    written = {"contents": basis, "page": key_of(findings, run.root, run.inputs.model_dump())}
    keys_file = run.path(paths.REPORT_KEYS)
    before = storage.read_json(keys_file) if storage.exists(keys_file) and not afresh else {}
    if before == written and storage.exists(run.path(paths.REPORT)):
        return
    storage.remove(keys_file)  # first, so that a page left half made is not taken for current
    if before.get("contents") != basis or not storage.exists(run.path(paths.REPORT_CONTENTS)):
        storage.write_json(run.path(paths.REPORT_CONTENTS), Contents(run, workers, labels).gather())
    contents = storage.read_json(run.path(paths.REPORT_CONTENTS))
    for_script = {name: contents[name] for name in ("picks", "pictures", "rare")}
    page = _render(run, contents | findings, for_script, served=False)
    storage.write_bytes(run.path(paths.REPORT), page.encode(errors="backslashreplace"))
    storage.write_json(keys_file, written)


def has_current_contents(run: Run) -> bool:
    """Whether `paths.REPORT_CONTENTS` is that of the run's picks."""
    keys_file = run.path(paths.REPORT_KEYS)
    if not (storage.exists(keys_file) and storage.exists(run.path(paths.REPORT_CONTENTS))):
        return False
    return storage.read_json(keys_file)["contents"] == _contents_key(run, labels_if_there(run))


def served_page(run: Run, contents: dict[str, Any]) -> str:
    """The form of the page that asks a server for its picks and pictures, and sends it the answers."""
    for_script = {"total": run.selected.picks, "not_mine": NOT_MINE}
    return _render(run, contents | _findings(run, is_locked=False), for_script, served=True)


def _contents_key(run: Run, labels: list[str | None] | None) -> str:
    made = [(run.stages[name].key, run.stages[name].result) for name in ("embed", "score", "select")]
    return key_of(made, run.stages["select"].counts, labels, _own_key())


def _findings(run: Run, *, is_locked: bool) -> dict[str, Any]:
    """What the page says that can change while the picks stay."""
    states = {name: state for name, state in run.stages.items() if run.is_done(name)}
    records = {
        stage: storage.read_json(run.path(name))
        for stage, name in RECORDS.items()
        if stage in states and storage.exists(run.path(name))
    }
    notes = list(map(Wording(run), dict.fromkeys(note for state in states.values() for note in state.notes)))
    return {"records": records, "verdict": verdict_of(run), "notes": notes, "rounds": rounds_table(run, keep=is_locked)}


def _render(run: Run, contents: dict[str, Any], for_script: dict[str, Any], *, served: bool) -> str:
    log = contents["records"].get("retrain", {}).get("log", {})
    scripts = [*SCRIPTS, *(SERVED_SCRIPTS if served else OFFLINE_SCRIPTS), "main"]
    script = "\n".join(['"use strict";', *(_asset("scripts", f"{name}.js") for name in scripts)])
    for_script = for_script | {name: contents[name] for name in ("images", "concept_names")}
    say = Wording(run)
    meanings = {name: say(meaning) for name, meaning in SCORE_MEANINGS.items()}
    for_script |= {"key": run.result("select"), "root": run.root, "scores": meanings, "noun": say.noun}
    strategy = STRATEGIES.get(run.selected.strategy)  # None for a user's own
    template = _templates(noun_of(run)).get_template("page.html")
    return template.render(
        contents,
        served=served,
        run=run,
        of_images=run.settings.encoder.samples == "images",
        own_rule=["--strategy", run.rule] if run.rule else [],
        meanings=meanings,
        counts={"embed": run.embedded, "score": run.scored, "select": run.selected},
        # A strategy can stop early only if its gain says what a pick is worth. Another's gain merely ranks.
        gain_is_worth=strategy is not None and strategy.stops_early,
        training_curves={name: charts.line(log["step"], values) for name, values in log.items() if name != "step"},
        style=_asset("templates", "page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=for_script,
    )


def _asset(folder: str, name: str) -> str:
    return resources.files(__package__).joinpath(folder, name).read_text(encoding="utf-8")


@cache
def _own_key() -> str:
    """A hash of this package, so that a new version of it makes its own page."""
    package = resources.files(__package__)
    folders = (package, package.joinpath("templates"), package.joinpath("scripts"))
    files = [file for folder in folders for file in folder.iterdir() if file.is_file()]
    return key_of({file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files})


@cache
def _templates(noun: str) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(partial(_asset, "templates")),
        extensions=[RewordTemplates],
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.filters |= {
        "commas": "{:,}".format,
        "counted": counted,
        "difference": difference_text,
        "looked_up": lambda key, table: table[key],
        "pieces": re.compile("(?<=[/_])(?![/_])").split,
        "quoted": shlex.quote,
    }
    templates.globals |= {"TITLES": TITLES, "COLUMNS": COLUMNS, "groups_line": groups_line, "noun": noun}
    return templates
