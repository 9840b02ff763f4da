"""Finding a run's damaged and missing files, so that the stages which made them work again."""

import json
from contextlib import suppress

import pyarrow as pa

from .. import storage
from ..errors import InputError
from ..storage.tree import Stat
from ..workers import Workers
from . import paths
from .loose_picks import names_in_table
from .manifest import KEYED_NAME, Manifest, Written, hashes_of, looks_whole, present, set_aside
from .publish import finish_publishing
from .record import Run

LOST = Written("", -1, "")
"""Listed for a file that should be there, and whose content is not known. No file matches it."""
STAGE_FILES = paths.DERIVED | paths.RESULTS


def inspect(run: Run, workers: Workers) -> None:
    """Set `run.damaged`, and move damaged derived files away so that nothing reads them. The lock is held.

    A changed result, such as the model, stays where it is until a new one is whole.
    """
    if not run.stages:
        return
    known = Manifest.read(run)
    manifest = known or Manifest()
    finish_publishing(run, workers, manifest)
    derived = _derived_files(run)
    if known is None:
        _adopt_results(run, workers, manifest)
    broken = _broken(run, workers, manifest, derived)
    for name in broken:
        set_aside(run, name)
        del derived[name]
        manifest.files.setdefault(name, LOST)
    _restore_picks(run, derived)
    manifest.record(run, workers, derived)

    results = present(run, paths.ALL_RESULTS)
    listed = {name: stat for name, stat in results.items() if name in manifest.files and not _is_for_editing(name)}
    changed = _changed(run, workers, manifest, listed)
    lost = changed | (manifest.files.keys() - derived.keys() - results.keys())
    lost |= _lacking(run, derived, has_manifest=known is not None)
    for name in lost:
        manifest.files.setdefault(name, LOST)
    run.damaged = _stages_of(run, lost)
    _discard_what_depends_on(run, manifest, lost)
    manifest.save(run)


def record_derived(run: Run, workers: Workers) -> None:
    """List the derived files as they are now, once a stage or the report has written some."""
    manifest = Manifest.of(run)
    derived = _derived_files(run)
    # The lost files of a damaged stage stay listed, which is how the next command knows of them.
    awaited = [place for stage in run.damaged for place in STAGE_FILES[stage]]
    for name in manifest.under(paths.ALL_DERIVED):
        if name not in derived and not paths.is_under(name, awaited):
            del manifest.files[name]
    manifest.record(run, workers, derived)
    manifest.save(run)
    storage.write_bytes(run.path(paths.RECORD_COPY), storage.read_bytes(run.path(paths.RECORD)))


def glance(run: Run) -> None:
    """Set `run.damaged` from names and sizes alone. It reads no large file and writes nothing, so needs no lock."""
    manifest = Manifest.of(run)
    try:
        found = present(run, (place for places in STAGE_FILES.values() for place in places))
    except FileNotFoundError:  # a running command removed a file during the listing
        return
    lost = {
        name
        for name, written in manifest.files.items()
        if name not in found or (found[name].size != written.size and not _is_for_editing(name))
    }
    run.damaged = _stages_of(run, lost)


def refuse_damaged(run: Run) -> None:
    """For a command that reads the derived files, and makes none."""
    if run.damaged & paths.DERIVED.keys():
        raise InputError(f"Files of {run.root} are damaged or missing. `curate run` makes them again.")


def _is_for_editing(name: str) -> bool:
    return name == paths.PICKS_TABLE or paths.is_annotation(name)


def _stages_of(run: Run, lost: set[str]) -> set[str]:
    """The finished stages that made any of these files."""
    finished = (stage for stage, state in run.stages.items() if state.state != "started")
    return {stage for stage in finished if any(paths.is_under(name, STAGE_FILES.get(stage, ())) for name in lost)}


def _derived_files(run: Run) -> dict[str, Stat]:
    """The derived files that are there, less what users put among the embeddings and the scores."""
    return {
        name: stat
        for name, stat in present(run, paths.ALL_DERIVED).items()
        if not paths.is_under(name, (paths.EMBEDDINGS, paths.SCORES)) or KEYED_NAME.fullmatch(name.rpartition("/")[2])
    }


def _lacking(run: Run, derived: dict[str, Stat], *, has_manifest: bool) -> set[str]:
    """What every finished stage has and this run lacks, whether or not a manifest lists it."""
    needed = {paths.EMBEDDINGS_LIST, paths.FILTERED, paths.SELECTION, paths.SETTLED}
    if score := run.stages.get("score"):
        needed.add(f"{paths.FITS}/{score.key}/fitted.safetensors")
        id_bytes = sum(stat.size for name, stat in derived.items() if paths.is_under(name, [paths.FILTERED_IDS]))
        if not has_manifest and id_bytes != 8 * sum(score.counts.get("filtered", {}).values()):
            needed.add(paths.FILTERED_IDS)
    return {name for name in needed - derived.keys() if _stages_of(run, {name})}


def _changed(run: Run, workers: Workers, manifest: Manifest, listed: dict[str, Stat]) -> set[str]:
    """Those of the listed files whose content differs. The others get their present stamp."""
    changed = set()
    for name, sha256 in hashes_of(run, workers, manifest.touched(listed)).items():
        if sha256 == manifest.files[name].sha256:
            manifest.files[name] = Written(sha256, *listed[name])
        else:
            changed.add(name)
    return changed


def _broken(run: Run, workers: Workers, manifest: Manifest, derived: dict[str, Stat]) -> list[str]:
    """The derived files that are not as curate wrote them.

    A stage that was stopped has written files since the manifest was. Those, and files that no manifest lists, count
    as whole if their format says so.
    """
    stopped = [stage for stage, state in run.stages.items() if state.state == "started"]
    in_flux = [place for stage in stopped for place in paths.DERIVED.get(stage, ())]
    if stopped:
        in_flux += paths.CACHES
    listed = {
        name: stat
        for name, stat in derived.items()
        if manifest.files.get(name, LOST) != LOST and not paths.is_under(name, in_flux)
    }
    broken = _changed(run, workers, manifest, listed)
    unlisted = [name for name in manifest.touched(derived) if name not in listed]
    verdicts = workers.map(looks_whole, [run.path(name) for name in unlisted])
    broken |= {name for name, whole in zip(unlisted, verdicts, strict=True) if not whole}
    # A file at the name of one that curate has yet to write is a user's.
    for stage, places in (*paths.DERIVED.items(), ("select", [paths.REPORT])):
        if stage not in run.stages:
            broken |= {name for name in places if name in derived and "/" not in name}
    return sorted(broken)


def _restore_picks(run: Run, derived: dict[str, Stat]) -> None:
    """Put back whichever of the picks and their copy is lost, and the vetoes, which the picks record too."""
    for lost, source in ((paths.SELECTION, paths.SELECTION_COPY), (paths.SELECTION_COPY, paths.SELECTION)):
        if lost not in derived and source in derived:
            storage.write_bytes(run.path(lost), storage.read_bytes(run.path(source)))
            derived |= present(run, [lost])
    location = run.path(paths.REJECTED)
    if storage.exists(location) and not looks_whole(location):
        if paths.SELECTION not in derived:
            raise InputError(f"{location} is damaged. Delete it, and give the vetoes again with --reject.")
        ids = json.loads(storage.read_table(run.path(paths.SELECTION)).schema.metadata[b"rejected"])
        set_aside(run, paths.REJECTED)
        storage.write_table(location, pa.table({"id": pa.array(ids, pa.string())}))


def _discard_what_depends_on(run: Run, manifest: Manifest, lost: set[str]) -> None:
    """Delete the files that are of use only together with a lost one."""
    if "score" in run.damaged and any(paths.is_under(name, paths.SCORES_COME_FROM) for name in lost):
        # A newer curate may filter or fit differently, and scores of two fits must not be mixed.
        for name in manifest.under(paths.DERIVED["score"]):
            storage.remove(run.path(name))
        if _stages_of(run, {paths.SETTLED}):  # the picks stay, but need their scores and concepts under the new fit
            storage.remove(run.path(paths.SETTLED))
            run.damaged.add("select")
    if any(paths.is_under(name, [paths.SEED_MODELS]) and name.count("/") > 2 for name in lost):
        for name in manifest.under([paths.SEED_MODELS]):
            if name.endswith(".json") and name.count("/") == 2:  # these say that a model is whole
                storage.remove(run.path(name))


def _adopt_results(run: Run, workers: Workers, manifest: Manifest) -> None:
    """List the results of a run without a manifest, as far as its other files tell what curate wrote."""
    found = present(run, paths.ALL_RESULTS)
    hashes = {}
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        shards = storage.read_json(run.path(paths.SHARD_INDEX))["shards"]
        hashes = {f"{paths.SHARDS}/{shard['name']}": shard["sha256"] for shard in shards}
    for receipt in storage.list_names(run.path(paths.EXPORT_RECEIPTS)):
        if receipt.startswith(paths.LOOSE_RECEIPT_PREFIX):
            with suppress(ValueError):
                listed = storage.read_json(run.path(paths.EXPORT_RECEIPTS, receipt))
                hashes |= {f"{paths.PICKS}/{name}": sha256 for name, sha256 in listed.items()}
    for name, sha256 in hashes.items():
        manifest.files[name] = Written(sha256, found[name].size if name in found else -1, "")
    manifest.pick_names = names_in_table(run)
    for name in manifest.pick_names.values():  # without a receipt, only a new export can tell that they are whole
        manifest.files.setdefault(f"{paths.PICKS}/{name}", LOST)

    # No older file holds the hashes of the rest, except the weights', which is the retrain stage's result.
    for stage, names in paths.FIXED_RESULTS.items():
        for name in names if stage in run.stages else ():
            if name in found and looks_whole(run.path(name)):
                manifest.record(run, workers, {name: found[name]})
            elif name != paths.CLUSTERS:  # which few methods write
                manifest.files[name] = LOST
    if "retrain" in run.stages and (weights := run.stages["retrain"].result) and paths.MODEL_WEIGHTS in found:
        manifest.files[paths.MODEL_WEIGHTS] = Written(weights, found[paths.MODEL_WEIGHTS].size, "")
