"""Replacing a stage's results: they are written under `work/`, and take the old ones' place only once whole."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from .. import storage
from ..data.locations import root_of
from ..errors import InputError
from ..models.weights import weights_file
from ..storage.tree import files_under, move
from ..workers import Workers
from . import paths
from .manifest import Manifest, Written, hashes_of, present, set_aside
from .record import Run


@contextmanager
def replacing(run: Run, workers: Workers, stage: str, key: str) -> Iterator[None]:
    """Within the block, `run.path` leads the stage's results to a folder of their own. A clean exit publishes them.

    That folder is named after the key, so a stage that was stopped finds its own unfinished work there.
    """
    places = paths.RESULTS.get(stage)
    if places is None:
        yield
        return
    storage.keep_only(run.path(paths.INCOMING, stage), {key})
    incoming = f"{paths.INCOMING}/{stage}/{key}"
    run.diverted = dict.fromkeys(places, incoming)
    try:
        yield
    finally:
        run.diverted = {}
    _publish(run, workers, places, incoming)


def _publish(run: Run, workers: Workers, places: tuple[str, ...], incoming: str) -> None:
    manifest = Manifest.of(run)
    staged = present(run, (f"{incoming}/{place}" for place in places))
    new = {
        name.removeprefix(f"{incoming}/"): Written(sha256, staged[name].size, "")
        for name, sha256 in hashes_of(run, workers, list(staged)).items()
    }
    old = {name: manifest.files.pop(name) for name in manifest.under(places)}
    in_the_way = [name for name in present(run, places) if name in new or name in old]
    for name, sha256 in hashes_of(run, workers, in_the_way).items():
        unchanged = name in old and old[name].sha256 == sha256
        if name not in new:
            if unchanged:
                storage.remove(run.path(name))
            else:
                set_aside(run, name)
        elif sha256 == new[name].sha256 or unchanged:
            continue
        elif paths.is_annotation(name) and name in old and old[name].sha256 == new[name].sha256:
            storage.remove(run.path(incoming, name))  # the user's version of a caption stays with its image
        else:
            set_aside(run, name)
    manifest.files |= new
    manifest.arriving = incoming
    manifest.save(run)
    finish_publishing(run, workers, manifest)
    for name, stat in present(run, places).items():
        if name in new and not paths.is_annotation(name):
            manifest.files[name] = Written(new[name].sha256, *stat)
    manifest.save(run)
    if not storage.is_remote(run.root):
        for place in places:
            for folder, _, _ in os.walk(run.path(place), topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)  # which removes only an empty folder


def finish_publishing(run: Run, workers: Workers, manifest: Manifest) -> None:
    """Move the results that the manifest lists as arriving. The next command does so for one that was killed."""
    incoming = manifest.arriving
    if incoming is None or not paths.is_under(os.path.normpath(incoming), [paths.INCOMING]):
        return
    names = [name for rest in files_under(run.path(incoming)) if (name := rest[1:]) in manifest.files]
    # The index of the shards comes last, since readers take it to mean that they are all there.
    others = [name for name in names if name != paths.SHARD_INDEX]
    each = workers.map if storage.is_remote(run.root) else map  # on a store, a move is a copy
    list(each(_move, [(run.path(incoming, name), run.path(name)) for name in others]))
    if paths.SHARD_INDEX in names:
        move(run.path(incoming, paths.SHARD_INDEX), run.path(paths.SHARD_INDEX))
    storage.remove(run.path(incoming))
    manifest.arriving = None


def _move(job: tuple[str, str]) -> None:
    move(*job)


def refuse_replacing_inputs(run: Run, stage: str, images: Iterable[str] = ()) -> None:
    """Refuse an input that this stage would replace or delete. `images` are further locations to look at."""
    derived = paths.DERIVED.get(stage, ())
    results = paths.RESULTS.get(stage, ())
    given = [*run.inputs.locations(), *filter(None, [weights_file(run.settings.encoder)])]
    root = _real(run.root)
    for location in chain(map(root_of, given), images):
        real = _real(location)
        if real != root and not real.startswith(f"{root}/"):
            continue
        name = real.removeprefix(root).lstrip("/")
        is_written = paths.is_under(name, results) and paths.is_under(name, Manifest.of(run).files)
        if is_written or name in ("", *results) or paths.is_under(name, derived):
            raise InputError(
                f"The input {location} is among the files of {run.root} that {stage} would replace. "
                "Give a new --out, or a copy of it."
            )


def _real(location: str) -> str:
    return location if storage.is_remote(location) else os.path.realpath(location)
