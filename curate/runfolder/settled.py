"""When picks are settled, and whether a command asks for other ones."""

from contextlib import suppress

from .. import storage
from ..hashing import key_of
from ..settings.keys import hashed
from . import paths
from .record import Asked, Run


def asked_of(run: Run) -> Asked:
    """What the run asks of its picks now. Excluded images are no part of it: they only ever remove picks."""
    settings = run.settings
    inputs = run.inputs
    tables = [getattr(settings, name) for name in ("encoder", "embed", "filter", "scorer", "score", "select")]
    steering = inputs.seed_labels, inputs.metadata, settings.run.random_seed, run.rule
    images = None
    with suppress(FileNotFoundError, ValueError):
        listed = storage.read_json(run.path(paths.EMBEDDINGS_LIST))
        images = key_of(
            {role: sorted(content for *_, content in files) for role, files in listed.items() if role != "exclude"}
        )
    return Asked(
        settings=key_of([hashed(table, without={"weights", "loaders"}) for table in tables], steering),
        places=key_of(
            inputs.seed_set, inputs.pools, inputs.avoid, inputs.after, inputs.boxes, settings.encoder.weights
        ),
        images=images,
    )


def asks_for_other_picks(run: Run) -> bool:
    """Whether the run has other settings or inputs than its picks were made with. Inputs that moved are the same."""
    then = run.asked
    now = asked_of(run)
    return then is None or then.settings != now.settings or (then.places != now.places and then.images != now.images)


def is_settled(run: Run) -> bool:
    """Whether anyone may have come to rely on the picks: they were exported, answered or followed by a round."""
    if run.asked is None:
        return False
    if any(storage.exists(run.path(name)) for name in (paths.ANSWERS, paths.REJECTED, paths.FOLLOWED)):
        return True
    return not run.asked.provisional and ("export" in run.stages or run.asked.by_older_release)


def recall_what_was_asked(run: Run) -> None:
    """Releases up to 0.2.0 did not record it, but their current picks were made with the stored settings."""
    if run.asked is None and run.is_done("select"):
        provisional = run.stages["embed"].state == "incomplete"
        run.asked = asked_of(run).model_copy(update={"by_older_release": True, "provisional": provisional})


def mark_followed(earlier: Run) -> None:
    """Tell an earlier round that a later one builds on its picks. One that cannot be written to cannot change."""
    with suppress(OSError):
        if not storage.exists(earlier.path(paths.FOLLOWED)):
            storage.write_bytes(earlier.path(paths.FOLLOWED), b"")
