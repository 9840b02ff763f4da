"""What a finished retraining leaves in the run folder: the model, its clusters and the training log."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import key_of
from ..runfolder import paths
from ..runfolder.embeddings import read_images
from ..runfolder.record import Run, StageState
from ..runfolder.results import Retrained
from ..storage import file_hash
from ..training.catalogue import entry_of
from .classifier.examples import Curriculum, answers_key
from .classifier.saved import save_trained
from .common.held_out import (
    held_out_seed,
    without_ids,
)
from .common.images import (
    exported_picks,
)

if TYPE_CHECKING:
    from ..training.regimes import Trained

LOGGED_POINTS = 1000


def write_trained(run: Run, trained: "Trained", state: StageState, curriculum: Curriculum | None) -> None:
    """Write the model, its clusters if it has any, and the training log."""
    from ..models.encoder import save_encoder
    from ..training.method import Standalone

    settings = run.settings.retrain
    blend = trained.blend
    loss = trained.history["loss"]
    if curriculum:
        save_trained(run, trained.method, curriculum)
    elif isinstance(trained.method, Standalone):
        trained.method.save(run.path(paths.MODEL))
    else:
        save_encoder(trained.method.encoder, run.path(paths.MODEL), run.settings.encoder.crop)
    storage.remove(run.path(paths.CLUSTERS))
    if trained.clusters is not None:
        storage.write_table(run.path(paths.CLUSTERS), _cluster_table(run, trained.clusters))
    # The first and last loss are means over this many steps, since one step's loss is noisy.
    ends = max(1, min(len(loss) // 10, trained.plan.steps_per_epoch))
    drawn = trained.method.pool_rows_in_use()
    counts = Retrained(
        method=settings.method,
        images=trained.method.setup.images
        if drawn is None
        else run.embedded.seed - len(held_out_seed(run)) + len(drawn),
        steps=len(loss),
        epochs=trained.plan.epochs,
        first_loss=float(np.mean(loss[:ends])),
        last_loss=float(np.mean(loss[-ends:])),
        blend=blend.weight if blend else None,
    )
    if settings.student:
        counts.student = settings.student
    state.count(counts)
    if curriculum:
        state.counts |= curriculum.counts | {"answers": answers_key(run)}
    record = {"plan": asdict(trained.plan), "guard": blend and asdict(blend), "seconds": round(trained.seconds, 1)}
    storage.write_json(run.path(paths.TRAINING), state.counts | record | {"log": _thinned(trained.history)})
    weights = file_hash(run.path(paths.MODEL_WEIGHTS))
    state.result = key_of(weights, curriculum.classes) if curriculum else weights  # a class may only be renamed
    if blend and blend.weight < settings.blend:
        network = "student" if settings.student else "encoder"
        outcome = (
            f"their share in {paths.MODEL}/ was lowered to {blend.weight:g}."
            if blend.weight
            else f"{paths.MODEL}/ is the starting {network}. Try a lower retrain.learning_rate, or more images."
        )
        kept = blend.agreement[settings.blend]
        fault = (
            f"found neighbours of likeness {kept:.3f}, against {blend.agreement[blend.weight]:.3f} at {blend.weight:g}"
            if entry_of(settings).has_teacher
            else f"changed {1 - kept:.0%} of the nearest neighbours, too many for what they gained"
        )
        state.note(f"At a share of {settings.blend:g}, the trained weights {fault}. So {outcome}")


def _cluster_table(run: Run, clusters: np.ndarray) -> pa.Table:
    """Each training image with its cluster: the seed set first, then the picks, as training numbered them."""
    columns = ["id", "source", "member"]
    seed = without_ids(read_images(run, "seed", columns), held_out_seed(run))
    rows = [row | {"set": "seed"} for row in seed.to_pylist()]
    rows += [{name: record[name] for name in (*columns, "set")} for record, _ in exported_picks(run)]
    return pa.Table.from_pylist(rows).append_column("cluster", pa.array(clusters))


def _thinned(history: dict[str, list[float]]) -> dict[str, list[Any]]:
    """The training log as means over consecutive steps, each under its last `step`, so that it stays small."""
    steps = len(history["loss"])
    windows = np.array_split(np.arange(steps), min(steps, LOGGED_POINTS))
    log: dict[str, list[Any]] = {"step": [int(rows[-1]) + 1 for rows in windows]}
    for name, values in history.items():
        means = (float(np.mean(values[rows[0] : rows[-1] + 1])) for rows in windows)
        log[name] = [round(mean, 5) if math.isfinite(mean) else None for mean in means]
    return log
