"""The one training loop."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Generic, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import storage
from ..data.decode import square
from ..errors import CurateError
from ..models.device import autocast
from ..models.inference import pixels
from ..models.streamline import channels_last
from ..progress import log, progress
from . import distributed
from .augment import make_views
from .batches import Batches, TrainingSet
from .method import Batch, Context, Learner, LossOutput, Method
from .optimizers import make_optimizer, set_rates
from .plan import Plan

L = TypeVar("L", bound=Learner)

CHECKPOINT_SECONDS = 60
COLLAPSED_SPREAD = 0.01
COLLAPSED_STEPS = 20
"""Training stops when the spread has stayed under `COLLAPSED_SPREAD` for this many steps after the warm-up."""


@dataclass
class Position:
    """How far training has come. With the weights and the optimizer, it is all that a checkpoint holds."""

    step: int = 0
    epoch: int = 0
    waiting: list[Tensor] = field(default_factory=list)
    """The rows of this epoch's remaining batches."""
    history: dict[str, list[float]] = field(default_factory=dict)
    """For each step: `loss`, `spread` and the method's own logs, which are NaN where it gave none."""
    seconds: float = 0


class _Forward(nn.Module):
    """A method's `loss` as a module's `forward`, the only call whose gradients DistributedDataParallel averages."""

    def __init__(self, method: Learner) -> None:
        super().__init__()
        self.method = method

    def forward(self, batch: Batch) -> LossOutput:
        return self.method.loss(batch)


class Trainer(Generic[L]):
    """Trains a method in place. Every draw follows from `rng_seed` and the step, so a resumed run draws the same."""

    def __init__(
        self,
        method: L,
        data: TrainingSet,
        plan: Plan,
        device: torch.device,
        *,
        rng_seed: int = 0,
        loaders: int | None = None,
        checkpoint: str | None = None,
    ) -> None:
        self.method = method
        self.data = data
        self.plan = plan
        self.device = device
        self.rng_seed = rng_seed
        self.loaders = loaders
        self.checkpoint = checkpoint
        method.to(device)
        if device.type != "mps":  # there batch norm's backward pass fails or is wrong in this layout
            channels_last(method.encoder)
        if method.shares_batch_norm:
            distributed.share_batch_norm(method, device)
        self.optimizer = make_optimizer(method, plan)
        self.scaler = torch.GradScaler(device.type, enabled=plan.precision == "float16")
        self.at = Position()
        if checkpoint and storage.exists(checkpoint):
            self._resume(checkpoint)
        self.forward: nn.Module = _Forward(method)
        if distributed.world_size() > 1:
            self.forward = nn.parallel.DistributedDataParallel(self.forward, find_unused_parameters=True)

    def run(self) -> dict[str, list[float]]:
        """Take the remaining steps, and leave the method in eval mode. Returns `Position.history`."""
        at = self.at
        steps = self.plan.steps
        first = at.step
        batches = Batches(self.data, self.method.views, self.device, self.rng_seed, self.loaders)
        # Logs are read, and a checkpoint is considered, every `stride` steps: reading a value waits for a GPU, and
        # agreeing on a checkpoint waits for the other processes.
        stride = 1 if self.device.type == "cpu" and distributed.world_size() == 1 else 10
        unread: list[dict[str, Tensor | float]] = []
        began = saved = time.monotonic()
        earlier = at.seconds
        self.method.train()
        with torch.random.fork_rng([]), progress("Training", steps - first, "steps") as advance:
            while at.step < steps:
                at.waiting = at.waiting or self._next_epoch()
                for batch in batches.of([rows.numpy() for rows in at.waiting], at.step):
                    unread.append(self.step(batch))
                    del at.waiting[0]
                    if not at.waiting:
                        at.epoch += 1
                    advance(1)
                    if at.step % stride and at.step < steps:
                        continue
                    self._record(unread)
                    now = time.monotonic()
                    at.seconds = earlier + now - began
                    if self.checkpoint and distributed.agreed(now - saved >= CHECKPOINT_SECONDS):
                        self._save(self.checkpoint)
                        saved = time.monotonic()
        # A bad step shows in the next step's loss, but no loss follows the last one.
        if not all(weight.isfinite().all() for weight in self.method.parameters()):
            raise CurateError("Training left weights that are not finite. Lower the learning rate, or use float32.")
        self.method.eval()
        return at.history

    def step(self, batch: Batch) -> dict[str, Tensor | float]:
        """One step on a batch. Returns what is logged of it."""
        context = self.context("step")
        torch.manual_seed(int(context.rng.integers(2**62)) + distributed.rank())
        set_rates(self.optimizer, self.plan, self.at.step)
        with torch.no_grad():
            self.method.before_step(context)
        with autocast(self.device, self.plan.precision):
            output = self.forward(batch)
        self.scaler.scale(output.loss).backward()
        if self.plan.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.method.parameters(), self.plan.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.at.step += 1
        with torch.no_grad():
            self.method.after_step(context, batch)
        logs = {"loss": output.loss, "spread": spread(output.embedding.detach()), **output.logs}
        return {name: value.detach() if isinstance(value, Tensor) else value for name, value in logs.items()}

    def context(self, purpose: str) -> Context:
        """Where training stands, with a random generator of its own for this step and `purpose`."""
        plan = self.plan
        at = self.at
        rng = np.random.default_rng([self.rng_seed, 1, at.step, *purpose.encode()])
        position = at.epoch, plan.epochs, at.step, plan.steps, plan.steps_per_epoch
        return Context(*position, rng, self.embed, self.data.from_pool, self.data.budget)

    @torch.no_grad()
    def embed(
        self, function: Callable[[Tensor], Tensor], rows: np.ndarray | None = None, recipe: str | None = None
    ) -> Tensor:
        """`function` of `rows`, or of all images, in eval mode; floats come as float32.

        It sees clean views or, given a `recipe`, one augmented view of each image that is the same every time.
        """
        assert isinstance(self.method, Method)
        rows = np.arange(len(self.data)) if rows is None else rows
        size = self.method.encoder.image_size
        was_training = self.method.training
        outputs = []
        self.method.eval()
        for start in range(0, len(rows), self.plan.batch_size):
            chunk = rows[start : start + self.plan.batch_size].tolist()
            images = [self.data.images[row] for row in chunk]
            if recipe:
                rngs = [np.random.default_rng([self.rng_seed, 2, row]) for row in chunk]
                (views,) = make_views(images, rngs, recipe, size, 1, self.device)
            else:
                views = pixels([square(image, size) for image in images]).to(self.device) / 255
            with autocast(self.device, self.plan.precision):
                output = function(views)
            outputs.append(output.float() if output.is_floating_point() else output)
        self.method.train(was_training)
        return torch.cat(outputs)

    def _next_epoch(self) -> list[Tensor]:
        context = self.context("epoch")
        with torch.no_grad():
            batches = self.method.before_epoch(context)
        if batches is None:
            batches = np.array_split(context.rng.permutation(len(self.data)), self.plan.steps_per_epoch)
        return [torch.tensor(rows) for rows in distributed.agreed(batches)[: self.plan.steps - self.at.step]]

    def _record(self, unread: list[dict[str, Tensor | float]]) -> None:
        """Move logs into the history, and stop if training has gone wrong."""
        history = self.at.history
        while unread:
            logs = unread.pop(0)
            done = len(history.get("loss", ()))
            for name in dict.fromkeys([*history, *logs]):
                if name not in history:
                    history[name] = [np.nan] * done
                history[name].append(float(logs.get(name, np.nan)))
            if not np.isfinite(history["loss"][-1]):
                raise CurateError(
                    f"Training stopped at step {done + 1}: the loss is {history['loss'][-1]}. Lower the learning rate "
                    f"from {self.plan.learning_rate:.2g}, or train at precision float32."
                )
        warmed_up = self.at.step >= self.plan.warmup_steps + COLLAPSED_STEPS
        if warmed_up and max(history["spread"][-COLLAPSED_STEPS:]) < COLLAPSED_SPREAD:
            raise CurateError(
                f"Training stopped at step {self.at.step}: the features collapsed, so that all samples look alike. "
                f"Lower the learning rate from {self.plan.learning_rate:.2g}, or use a larger batch."
            )

    def _stateful(self) -> dict[str, nn.Module | torch.optim.Optimizer | torch.GradScaler]:
        return {"method": self.method, "optimizer": self.optimizer, "scaler": self.scaler}

    def _save(self, location: str) -> None:
        if distributed.rank() == 0:
            state = {name: holder.state_dict() for name, holder in self._stateful().items()}
            with storage.writing(location) as file:
                torch.save(state | {"at": vars(self.at), "plan": asdict(self.plan)}, file)

    def _resume(self, location: str) -> None:
        with storage.open_read(location) as file:
            state = torch.load(file, map_location="cpu", weights_only=True)
        saved, own = (each["param_groups"] for each in (state["optimizer"], self.optimizer.state_dict()))
        same_weights_learn = [group["params"] for group in saved] == [group["params"] for group in own]
        if state["plan"] != asdict(self.plan) or not same_weights_learn:
            log.warning("The checkpoint was made with another plan, such as another batch size. Training starts again.")
            return
        for name, holder in self._stateful().items():
            holder.load_state_dict(state[name])
        self.at = Position(**state["at"])
        log.info(f"Resuming at step {self.at.step} of {self.plan.steps}.")


def spread(embedding: Tensor) -> Tensor:
    """The root mean square distance of unit rows (N, D) from their mean: near 1 when healthy, 0 when collapsed."""
    return F.normalize(embedding.float(), dim=1).var(dim=0, correction=0).sum().sqrt()
