"""The training loop's speed, as a share of the same model stepping on tensors that are already in memory.

    python benchmarks/training_speed.py IMAGES [--image-size 112] [--set encoder.model=resnet18 ...]

The two sides take turns, so that a busy machine slows both alike.
"""

import argparse
import statistics
import time
from dataclasses import replace

import numpy as np
import torch

from curate.data.annotations.labels import read_labelled
from curate.models.device import autocast, resolve_device
from curate.settings import Settings
from curate.settings.load import changed, parse_overrides
from curate.stages.common.images import training_set
from curate.storage import absolute
from curate.training.batches import Batches
from curate.training.loop import Trainer
from curate.training.regimes import prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", help="a folder, tars or Parquet files")
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=2, help="in a turn; take 50 or more on a GPU")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], metavar="TABLE.KEY=VALUE")
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    given = parser.parse_args()
    sizes = {"encoder.image_size": given.image_size, "retrain.batch_size": given.batch_size}
    settings, clock = changed(Settings(), sizes, parse_overrides(given.set)), getattr(time, given.clock)
    device = resolve_device(settings.run.device)
    shown = [(ref, None) for ref, _ in read_labelled(absolute(given.images))[: given.batch_size * given.steps]]
    if len(shown) < given.batch_size * given.steps:
        parser.error(f"{given.images} holds {len(shown)} images, fewer than a turn takes.")

    with training_set(given.image_size, shown) as data:
        method, plan = prepare(settings.retrain, settings.encoder, data, device)
        plan = replace(plan, steps=given.steps, warmup_steps=0)
        (batch,) = Batches(data, method.views, device, 0, 0).of([np.arange(given.batch_size)], 0)
        shares = []
        for turn in range(given.turns + 1):
            trainer = Trainer(method, data, plan, device, loaders=settings.retrain.loaders)
            start = clock()
            trainer.run()
            middle = clock()
            method.train()
            for _ in range(given.steps):
                with autocast(device, plan.precision):
                    loss = method.loss(batch).loss
                loss.backward()
                trainer.optimizer.step()
                trainer.optimizer.zero_grad()
            if device.type != "cpu":
                torch.accelerator.synchronize()
            loop, bare = (len(data) / seconds for seconds in (middle - start, clock() - middle))
            if turn:  # the first warms up
                shares.append(loop / bare)
                print(f"loop {loop:.1f} images/s, in memory {bare:.1f} images/s: {shares[-1]:.0%}", flush=True)
    print(f"Median: {statistics.median(shares):.0%} on {device.type} at {plan.precision}")


if __name__ == "__main__":
    main()
