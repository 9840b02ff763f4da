"""The retrain stage: train on the seed set and the exported picks, and write `model/`."""

import math
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..errors import InputError
from ..hashing import key_of
from ..training.catalogue import check_method, entry_of
from .embeddings import read_all
from .encoding import weights_file
from .folder import Run, StageState
from .pictures import exported_picks, seed_shown, training_set
from .seed_labels import seed_classes
from .work import file_key
from .workers import Workers

if TYPE_CHECKING:
    from ..training.regimes import Trained

MODEL = "model"
LOG = "training.json"
CLUSTERS = "clusters.parquet"
CHECKPOINTS = ("work", "retrain")
LOGGED_POINTS = 1000


def is_follower() -> bool:
    """Whether `torchrun` started this process, and not as the first. It must then call `follow` and no more."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and int(os.environ.get("RANK", 0)) > 0


def training_labels(run: Run) -> np.ndarray | None:
    """The seed rows' classes if the method uses them. It refuses a method that cannot run."""
    check_method(run.settings.retrain, run.settings.encoder, has_labels=run.inputs.any_seed_labels is not None)
    return seed_classes(run) if entry_of(run.settings.retrain).uses_labels else None


def refuse_own_model(run: Run) -> None:
    weights, model = weights_file(run.settings.encoder), run.path(MODEL)
    if weights and os.path.dirname(os.path.realpath(weights)) == os.path.realpath(model):
        raise InputError(f"Retraining would overwrite {model}, which is the encoder it starts from. Give a new --out.")


def training_key(run: Run, labels: np.ndarray | None) -> str:
    """A hash of all that shapes a retraining, but for its picks and its random seed."""
    settings, seed = run.settings, [(ref.id, box) for ref, box in seed_shown(run)]
    # The encoder's key covers the content of local weights. Training from scratch starts from none.
    start = run.stages["embed"].counts["encoder"] if settings.encoder.pretrained else settings.encoder.model_dump()
    return key_of(seed, start, settings.retrain.model_dump(exclude={"loaders"}), labels is None or labels.tolist())


def retrain(run: Run, workers: Workers) -> None:
    """Training runs in this process, and in any others that `torchrun` started, whatever `workers` is."""
    refuse_own_model(run)
    exported, labels = run.result("export"), training_labels(run)
    boxes = run.inputs.boxes and run.result("embed")
    key = key_of(exported, boxes, training_key(run, labels), run.settings.run.random_seed)
    current = run.is_current("retrain", key, f"{MODEL}/model.safetensors", LOG)
    if current and "WORLD_SIZE" not in os.environ:
        return

    from ..training import distributed

    with distributed.joined():
        if distributed.agreed(None if current else (run, labels, key)):
            with run.stage("retrain", key) as state:
                _write(run, _train(run, labels, key), state)
            storage.remove(run.path(*CHECKPOINTS))


def follow() -> None:
    """All that a follower does: train beside the first process, on the run as that one sees it."""
    from ..training import distributed

    job: tuple[Run, np.ndarray | None, str] | None = None
    with distributed.joined():
        if job := distributed.agreed(job):
            _train(*job)


def _train(run: Run, labels: np.ndarray | None, key: str) -> "Trained":
    from ..models.device import resolve_device
    from ..training.distributed import own_device
    from ..training.regimes import train

    settings, picks = run.settings, (image for _, image in exported_picks(run))
    device, count = own_device(resolve_device(settings.run.device)), run.stages["select"].counts["picks"]
    with training_set(settings.encoder.image_size, seed_shown(run), picks, count, labels) as data:
        return train(
            settings.retrain,
            settings.encoder,
            data,
            device,
            rng_seed=settings.run.random_seed,
            checkpoint=run.path(*CHECKPOINTS, f"{key}.pt"),
        )


def _write(run: Run, trained: "Trained", state: StageState) -> None:
    from ..models.encoder import save_encoder

    settings, blend, loss = run.settings.retrain, trained.blend, trained.history["loss"]
    save_encoder(trained.method.encoder, run.path(MODEL), run.settings.encoder.crop)
    storage.remove(run.path(CLUSTERS))
    if trained.clusters is not None:
        storage.write_table(run.path(CLUSTERS), _cluster_table(run, trained.clusters))
    ends = max(1, min(len(loss) // 10, trained.plan.steps_per_epoch))
    state.counts = {
        "method": settings.method,
        "images": trained.method.setup.images,
        "steps": len(loss),
        "epochs": trained.plan.epochs,
        "first_loss": float(np.mean(loss[:ends])),
        "last_loss": float(np.mean(loss[-ends:])),
        "blend": blend and blend.weight,
    }
    record = {"plan": asdict(trained.plan), "guard": blend and asdict(blend), "seconds": round(trained.seconds, 1)}
    storage.write_json(run.path(LOG), state.counts | record | {"log": _thinned(trained.history)})
    state.result = file_key(run.path(MODEL, "model.safetensors"))
    if blend and blend.weight < settings.blend:
        outcome = (
            f"their share in {MODEL}/ was lowered to {blend.weight:g}."
            if blend.weight
            else f"{MODEL}/ is the starting encoder. Try a lower retrain.learning_rate, or more images."
        )
        state.note(
            f"At a share of {settings.blend:g}, the trained weights changed {1 - blend.agreement[settings.blend]:.0%} "
            f"of the nearest neighbours, too many for what they gained. So {outcome}"
        )


def _cluster_table(run: Run, clusters: np.ndarray) -> pa.Table:
    columns = ["id", "source", "member"]
    rows = [row | {"set": "seed"} for row in read_all(run, "seed", columns).to_pylist()]
    rows += [{name: record[name] for name in (*columns, "set")} for record, _ in exported_picks(run)]
    return pa.Table.from_pylist(rows).append_column("cluster", pa.array(clusters))


def _thinned(history: dict[str, list[float]]) -> dict[str, list[Any]]:
    """Means over runs of steps, each under its last `step`, so that a long training's log stays small."""
    steps = len(history["loss"])
    runs = np.array_split(np.arange(steps), min(steps, LOGGED_POINTS))
    log: dict[str, list[Any]] = {"step": [int(rows[-1]) + 1 for rows in runs]}
    for name, values in history.items():
        means = (float(np.mean(values[rows[0] : rows[-1] + 1])) for rows in runs)
        log[name] = [round(mean, 5) if math.isfinite(mean) else None for mean in means]
    return log
