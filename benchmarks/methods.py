"""Every training method from scratch on a small network, against that network untrained.

    python benchmarks/methods.py TASKS RESULTS.json [METHOD ...]

TASKS/cifar holds `seed/`, `probe/`, `test/` and `truth.csv`. Methods that RESULTS.json already has are skipped, unless
they are named. Each takes about a minute of one core. The table is printed in Markdown.
"""

import argparse
import csv
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from timm.models import register_model, resnet, vision_transformer

from curate.data.decode import decode
from curate.data.samples import Sample
from curate.data.sources import find_units
from curate.models.device import autocast, resolve_precision
from curate.models.encoder import Encoder
from curate.models.inference import pixels
from curate.scoring.ecle import ecle_in_batches
from curate.settings import EncoderSettings, Retrain
from curate.training.augment import make_views
from curate.training.batches import TrainingSet
from curate.training.catalogue import METHODS as CATALOGUE
from curate.training.loop import spread
from curate.training.method import Method
from curate.training.probes import Features, linear_probe
from curate.training.regimes import prepare, train

CPU = torch.device("cpu")
SIZE = 32
BATCH = 128
VIEWS = 4
UNTRAINED = {"small_resnet": "ResNet, untrained", "small_vit": "ViT, untrained"}
METHODS = {
    name: entry
    for name, entry in CATALOGUE.items()
    if not (entry.has_teacher or entry.draws_from_pool or entry.classifies)
}
"""Those that can learn from a seed set alone."""
EPOCHS = dict.fromkeys(METHODS, 30)
"""What fits in about a minute. They are fixed, so that a faster machine gives the same accuracies."""
EPOCHS |= dict.fromkeys(["supcon", "contrastive-clustering", "mochi", "barlow-twins", "vicreg", "ibot"], 20)
EPOCHS |= dict.fromkeys(["loco", "looc", "infomin"], 16)
EPOCHS |= dict.fromkeys(["clae", "simclr-v2-finetune", "simclr-v2-distil"], 12)


@register_model
def small_resnet(pretrained: bool = False, **options: Any) -> torch.nn.Module:
    shape = {"layers": (1, 1, 1, 1), "channels": (32, 64, 128, 128), "stem_type": "deep", "stem_width": 16}
    # With timm's defaults the untrained network would see one corner of so small an image, and be too easy to beat.
    fair = {"avg_down": True, "zero_init_last": False}
    return resnet._create_resnet("resnet18", False, block=resnet.BasicBlock, num_classes=0, **shape, **fair)


@register_model
def small_vit(pretrained: bool = False, **options: Any) -> torch.nn.Module:
    shape = {"patch_size": 8, "embed_dim": 96, "depth": 2, "num_heads": 3, "mlp_ratio": 2}
    return vision_transformer._create_vision_transformer("test_vit", False, num_classes=0, img_size=SIZE, **shape)


@dataclass(frozen=True)
class Split:
    images: list[Image.Image]
    labels: np.ndarray
    groups: np.ndarray  # "head", "mid" or "tail"


def read_task(folder: Path) -> dict[str, Split]:
    with open(folder / "truth.csv", newline="") as file:
        truth = {row["key"]: row for row in csv.DictReader(file)}
    classes, task = sorted({row["label"] for row in truth.values() if row["split"] == "test"}), {}
    for name, units in find_units({name: [str(folder / name)] for name in ("seed", "probe", "test")}).items():
        samples = [item for unit in units for item in unit.read() if isinstance(item, Sample)]
        rows = [truth[Path(sample.ref.member).stem] for sample in samples]
        labels, groups = [classes.index(row["label"]) for row in rows], [row["group"] for row in rows]
        task[name] = Split([decode(sample.image, SIZE).image for sample in samples], np.array(labels), np.array(groups))
    return task


@torch.no_grad()
def probe(encoder: Encoder, task: dict[str, Split]) -> dict[str, float]:
    """Accuracy on `test` of a linear probe fitted on `probe`, and how far the test features are from collapse."""
    fit, test = (
        torch.cat([encoder(x / 255) for x in pixels(task[name].images).split(250)]) for name in ("probe", "test")
    )
    predicted = linear_probe(Features(fit.numpy(), task["probe"].labels), test.numpy())
    shares = torch.linalg.svdvals(test - test.mean(dim=0))
    return {
        "accuracy": 100 * float(np.mean(predicted == task["test"].labels)),
        "spread": float(spread(test)),
        "rank": float(torch.special.entr(shares / shares.sum()).sum().exp()),
    }


@torch.no_grad()
def tail_auroc(method: Method, seed: Split) -> float:
    """How well the ECLE tells the seed set's tail classes from its head classes; 0.5 is chance."""
    rngs = [np.random.default_rng([0, row]) for row in range(len(seed.images))]
    with autocast(CPU, resolve_precision("auto", CPU)):
        views = [
            [method.encode(x) for x in view.split(250)] for view in make_views(seed.images, rngs, "mak", SIZE, VIEWS)
        ]
    encoded = {name: torch.stack([torch.cat([part[name] for part in view]) for view in views]) for name in views[0][0]}
    scores = ecle_in_batches(encoded, method.score_pair, np.random.default_rng(0), batch_size=256, shuffles=1)
    ends = seed.groups != "mid"
    return float(roc_auc_score(seed.groups[ends] == "tail", scores[ends]))


def network_for(name: str) -> EncoderSettings:
    model = "small_vit" if "a vision transformer" in METHODS[name].needs else "small_resnet"
    return EncoderSettings(model=model, pretrained=False, image_size=SIZE)


def untrained(network: EncoderSettings, task: dict[str, Split]) -> dict[str, float]:
    """The better of the network as it is built, and with its batch norms' statistics taken from the seed set."""
    images = task["seed"].images
    encoder = prepare(Retrain(batch_size=BATCH), network, TrainingSet.unlabelled(images), CPU)[0].encoder
    built = probe(encoder, task)
    torch.optim.swa_utils.update_bn((pixels(images) / 255).split(250), encoder)
    return max(built, probe(encoder.eval(), task), key=lambda result: result["accuracy"])


def measure(name: str, task: dict[str, Split]) -> dict[str, float]:
    """Only a method that needs labels is given any."""
    seed, labelled = task["seed"], "labels" in METHODS[name].needs
    data = TrainingSet.unlabelled(seed.images)
    settings, start = Retrain(method=name, epochs=EPOCHS[name], batch_size=BATCH), time.process_time()
    method = train(settings, network_for(name), replace(data, labels=seed.labels) if labelled else data, CPU).method
    result = {"epochs": EPOCHS[name], "seconds": time.process_time() - start, **probe(method.encoder, task)}
    return result if labelled else result | {"auroc": tail_auroc(method, seed)}


def table(results: dict[str, dict[str, float]]) -> str:
    lines = [
        "| Method | Probe | Over untrained | Epochs | Seconds an epoch | Spread | Rank | Tail AUROC |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for name in filter(results.__contains__, [*UNTRAINED, *METHODS]):
        row, trained = results[name], ["", "", ""]
        if name in METHODS:
            gain = row["accuracy"] - results[network_for(name).model]["accuracy"]
            trained = [f"{gain:+.1f}", f"{row['epochs']}", f"{row['seconds'] / row['epochs']:.1f}"]
        title = f"`{name}`" if name in METHODS else UNTRAINED[name]
        auroc = f"{row['auroc']:.2f}" if "auroc" in row else ""
        cells = [title, f"{row['accuracy']:.1f}", *trained, f"{row['spread']:.2f}", f"{row['rank']:.0f}", auroc]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("methods", nargs="*", metavar="METHOD")
    arguments = parser.parse_args()
    if unknown := set(arguments.methods) - set(METHODS):
        parser.error(f"unknown methods: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    task = read_task(arguments.tasks / "cifar")
    for name in arguments.methods or [name for name in METHODS if name not in results]:
        if (network := network_for(name)).model not in results:
            results[network.model] = untrained(network, task)
        results[name] = measure(name, task)
        arguments.results.write_text(json.dumps(results, indent=1))
    print(table(results))


if __name__ == "__main__":
    main()
