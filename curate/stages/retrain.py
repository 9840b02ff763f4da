"""The retrain stage: train on the seed set and the exported picks, and write `model/`."""

import math
import os
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .. import storage
from ..errors import InputError
from ..hashing import key_of
from ..models.weights import weights_file
from ..runfolder import paths
from ..runfolder.embeddings import read_all
from ..runfolder.record import Run, StageState
from ..runfolder.results import Retrained
from ..runfolder.seed_labels import seed_classes
from ..settings.keys import hashed
from ..storage import file_hash
from ..training.catalogue import check_method, entry_of
from .base import Stage
from .common.held_out import held_out_seed, key_without, leave_out, without_ids
from .common.images import exported_picks, seed_crops, training_seed, training_set
from .common.model_use import training_device

if TYPE_CHECKING:
    from ..training.regimes import Trained

LOGGED_POINTS = 1000


class Retrain(Stage):
    """Training runs in this process, and in any others that `torchrun` started, whatever the workers are."""

    name = "retrain"
    needs = ("export",)
    outputs = (paths.MODEL,)

    @staticmethod
    def check_given(run: Run) -> None:
        check_method(run.settings.retrain, run.settings.encoder, has_labels=True)  # labels may come with `retrain`

    @staticmethod
    def check(run: Run) -> None:
        weights = weights_file(run.settings.encoder)
        model = run.path(paths.MODEL)
        if weights and os.path.dirname(os.path.realpath(weights)) == os.path.realpath(model):
            raise InputError(
                f"Retraining would overwrite {model}, which is the encoder it starts from. Give a new --out."
            )
        check_method(run.settings.retrain, run.settings.encoder, has_labels=run.inputs.any_seed_labels is not None)

    @staticmethod
    def has_the_images(run: Run) -> bool:
        return run.embedded.has_images

    @cached_property
    def labels(self) -> np.ndarray | None:
        return training_labels(self.run)

    def key(self) -> str:
        run = self.run
        boxes = run.inputs.boxes and run.result("embed")
        key = key_of(run.result("export"), boxes, training_key(run, self.labels), run.settings.run.random_seed)
        return key_without(run, self.name, key)

    def is_intact(self) -> bool:
        return self.exists(paths.MODEL_WEIGHTS, paths.TRAINING)

    def work(self, state: StageState) -> None:
        from ..training import distributed

        leave_out(self.run, self.name, state)
        job = (self.run, self.labels, state.key)
        with distributed.joined():
            distributed.agreed(job)  # sends it to the other processes, which wait in `follow`
            _write(self.run, _train(*job), state)

    def skip(self) -> None:
        """Tell the other processes of `torchrun`, which wait in `follow`, that there is nothing to train."""
        if "WORLD_SIZE" in os.environ:
            from ..training import distributed

            with distributed.joined():
                distributed.agreed(None)

    def tidy(self) -> None:
        storage.remove(self.run.path(paths.CHECKPOINTS))

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.retrained
        return f"{counts.method} on {counts.images:,} images, {counts.steps:,} steps"


def is_follower() -> bool:
    """Whether `torchrun` started this process, and not as the first. It must then call `follow` and no more."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and int(os.environ.get("RANK", 0)) > 0


def training_labels(run: Run) -> np.ndarray | None:
    """The seed rows' classes if the method uses them. It refuses a method that cannot run."""
    check_method(run.settings.retrain, run.settings.encoder, has_labels=run.inputs.any_seed_labels is not None)
    return seed_classes(run) if entry_of(run.settings.retrain).uses_labels else None


def training_key(run: Run, labels: np.ndarray | None) -> str:
    """A hash of all that shapes a retraining, but for its picks and its random seed."""
    settings = run.settings
    seed = [(ref.id, box) for ref, box in seed_crops(run)]
    # The encoder's key covers the content of local weights. Training from scratch starts from none.
    start = run.embedded.encoder if settings.encoder.pretrained else hashed(settings.encoder)
    return key_of(seed, start, hashed(settings.retrain, without={"loaders"}), labels is None or labels.tolist())


def follow() -> None:
    """The whole work of any `torchrun` process but the first: receive the first one's job, and train beside it."""
    from ..training import distributed

    job: tuple[Run, np.ndarray | None, str] | None = None
    with distributed.joined():
        job = distributed.agreed(job)
        if job:
            _train(*job)


def _train(run: Run, labels: np.ndarray | None, key: str) -> "Trained":
    from ..training.distributed import own_device
    from ..training.regimes import train

    settings = run.settings
    picks = (image for _, image in exported_picks(run))
    device = own_device(training_device(run, "retrain"))
    count = run.selected.picks
    seed, labels = training_seed(run, labels)
    with training_set(settings.encoder.image_size, seed, picks, count, labels) as data:
        return train(
            settings.retrain,
            settings.encoder,
            data,
            device,
            rng_seed=settings.run.random_seed,
            checkpoint=run.path(paths.CHECKPOINTS, f"{key}.pt"),
        )


def _write(run: Run, trained: "Trained", state: StageState) -> None:
    """Write the model, its clusters if it has any, and the training log."""
    from ..models.encoder import save_encoder

    settings = run.settings.retrain
    blend = trained.blend
    loss = trained.history["loss"]
    save_encoder(trained.method.encoder, run.path(paths.MODEL), run.settings.encoder.crop)
    storage.remove(run.path(paths.CLUSTERS))
    if trained.clusters is not None:
        storage.write_table(run.path(paths.CLUSTERS), _cluster_table(run, trained.clusters))
    # The first and last loss are means over this many steps, since one step's loss is noisy.
    ends = max(1, min(len(loss) // 10, trained.plan.steps_per_epoch))
    counts = Retrained(
        method=settings.method,
        images=trained.method.setup.images,
        steps=len(loss),
        epochs=trained.plan.epochs,
        first_loss=float(np.mean(loss[:ends])),
        last_loss=float(np.mean(loss[-ends:])),
        blend=blend.weight if blend else None,
    )
    state.count(counts)
    record = {"plan": asdict(trained.plan), "guard": blend and asdict(blend), "seconds": round(trained.seconds, 1)}
    storage.write_json(run.path(paths.TRAINING), state.counts | record | {"log": _thinned(trained.history)})
    state.result = file_hash(run.path(paths.MODEL_WEIGHTS))
    if blend and blend.weight < settings.blend:
        outcome = (
            f"their share in {paths.MODEL}/ was lowered to {blend.weight:g}."
            if blend.weight
            else f"{paths.MODEL}/ is the starting encoder. Try a lower retrain.learning_rate, or more images."
        )
        state.note(
            f"At a share of {settings.blend:g}, the trained weights changed {1 - blend.agreement[settings.blend]:.0%} "
            f"of the nearest neighbours, too many for what they gained. So {outcome}"
        )


def _cluster_table(run: Run, clusters: np.ndarray) -> pa.Table:
    """Each training image with its cluster: the seed set first, then the picks, as training numbered them."""
    columns = ["id", "source", "member"]
    seed = without_ids(read_all(run, "seed", columns), held_out_seed(run))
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
