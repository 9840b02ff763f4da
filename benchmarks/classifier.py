"""The classifier's balanced test accuracy, against what its labels give without it. docs/results.md has the table.

    python benchmarks/classifier.py TASKS OUT [--names leaves aerial] [--embedded FOLDER]

Each task gets one round: the seed labels, and the true answers to the default's picks. Finished work in OUT is kept.
"""

import argparse
import csv
import json
import logging
import tarfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from curate_cli.main import app

import curate
from curate import storage
from curate.data.decode import decode, square
from curate.models.inference import pixels
from curate.runfolder import paths
from curate.runfolder.answers import NOT_MINE, record_answers
from curate.runfolder.embeddings import NAMED_COLUMNS, read_all
from curate.runfolder.record import Run
from curate.runfolder.session import opened
from curate.stages.classifier.examples import Examples
from curate.stages.common.images import crops_of, read_crops, training_set
from curate.training.accuracy import accuracy
from curate.training.loop import Trainer
from curate.training.method import LossOutput, Method
from curate.training.regimes import prepare
from curate.workers import Workers

BUDGETS = {"leaves": 100, "letters": 150, "aerial": 150, "plankton": 250}
STUDENT = "mobilenetv4_conv_small.e2400_r224_in1k"
SIZE = 112
ROWS = {
    "frozen": "Logistic regression on the frozen encoder",
    "encoder": "Classifier",
    "plain": "MobileNetV4-small, fine-tuned plainly",
    "student": "Classifier with `--student` MobileNetV4-small",
}


class Plain(Method):
    """Cross-entropy on shuffled labelled images, with the classifier's network, crops, schedule and optimizer."""

    def __init__(self, classifier: Method) -> None:
        super().__init__(classifier.encoder, classifier.setup, classifier.options)
        self.views = classifier.views
        self.head = torch.nn.Linear(self.encoder.width, self.setup.classes)

    def loss(self, batch):
        features = self.encoder(batch.views[0])
        per_image = F.cross_entropy(self.head(features).float(), batch.labels, reduction="none")
        return LossOutput(per_image.mean(), per_image.detach(), features)


class Task:
    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.name = name
        self.folder = arguments.tasks / name
        self.embedded = arguments.embedded
        self.out = arguments.out.resolve() / name
        self.root = str(self.out / "run")
        self.out.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "truth.csv") as file:
            self.truth = {row["key"]: row for row in csv.DictReader(file)}

    def images(self, split: str) -> str:
        """An embedding of all tasks has their tars beside it, under names of their own."""
        linked = self.embedded and self.embedded.parent / "tars" / f"{self.name}-{split}-*.tar"
        return str(linked or self.folder / split)

    def answer(self, member: str) -> str:
        row = self.truth[member.partition(".")[0]]
        return row["label"] if row["kind"] == "target" else NOT_MINE

    def label_table(self, split: str) -> Path:
        members = [name for tar in (self.folder / split).glob("*.tar") for name in tarfile.open(tar).getnames()]  # noqa: SIM115
        rows = [f"{member},{self.answer(member)}\n" for member in members if not member.endswith(".cls")]
        table = self.out / f"{split}.csv"
        table.write_text("file,label\n" + "".join(rows))
        return table

    def one_round(self) -> None:
        curate.run(
            self.images("seed"),
            self.images("pool"),
            BUDGETS[self.name],
            self.root,
            seed_labels=self.label_table("seed"),
            eval_test=self.images("test"),
            eval_labels=self.label_table("test"),
            reuse=self.embedded,
            image_size=SIZE,
            until="select",
        )
        with opened(self.root) as run:
            picks = storage.read_table(run.path(paths.SELECTION), ["id", "member"]).to_pylist()
            record_answers(run, {pick["id"]: self.answer(pick["member"]) for pick in picks})

    def classifier(self, student: str) -> dict:
        began = time.process_time()
        app(
            ["retrain", self.root, "--method", "classifier", "--set", f"retrain.student={student}"],
            standalone_mode=False,
        )
        seconds = time.process_time() - began
        app(["evaluate", self.root], standalone_mode=False)
        record = json.loads(Path(self.root, paths.EVALUATION).read_text())
        figures = record["measures"]["classifier"]
        return {
            "accuracy": figures["retrained"]["all"],
            "frozen": figures["start"]["all"],
            "seconds": seconds,
        } | record["classifier"]

    def plain(self) -> dict:
        run = Run.read(self.root)
        examples = Examples(run, Workers())
        table, labels, _ = examples.usable(examples.given, NAMED_COLUMNS)
        mine = (labels >= 0) & (labels < len(examples.classes))
        settings = run.settings.retrain.model_copy(update={"method": "classifier", "student": STUDENT})
        cpu = torch.device("cpu")
        torch.manual_seed(0)
        with training_set(SIZE, crops_of(table.filter(mine)), labels=labels[mine]) as data:
            classifier, plan = prepare(settings, run.settings.encoder, data, cpu)
            method = Plain(classifier)
            Trainer(method, data, plan, cpu).run()
        test = crops_of(read_all(run, "exclude", NAMED_COLUMNS))
        views = pixels([square(decode(data, 2 * SIZE).image, SIZE) for data, _ in read_crops(test)])
        with torch.no_grad():
            answered = torch.cat([method.head(method.encoder(some / 255)) for some in views.split(32)]).argmax(dim=1)
        truth = np.array([examples.classes.index(self.answer(ref.member)) for ref, _ in test])
        return {"accuracy": accuracy(answered.numpy() == truth, truth), "steps": plan.steps}

    def results(self, arms: list[str]) -> dict[str, dict]:
        work = {
            "plain": self.plain,
            "student": lambda: self.classifier(STUDENT),
            "encoder": lambda: self.classifier(""),
        }
        for arm in arms:
            if not (self.out / f"{arm}.json").exists():
                if not Path(self.root, paths.ANSWERS).exists():
                    self.one_round()
                (self.out / f"{arm}.json").write_text(json.dumps(work[arm]()))
        found = {arm: json.loads((self.out / f"{arm}.json").read_text()) for arm in arms}
        frozen = [each["frozen"] for each in found.values() if "frozen" in each]
        return found | ({"frozen": {"accuracy": frozen[0]}} if frozen else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--names", nargs="+", default=list(BUDGETS), choices=list(BUDGETS))
    parser.add_argument("--arms", nargs="+", default=["plain", "student", "encoder"], choices=list(ROWS)[1:])
    parser.add_argument("--embedded", type=Path, help="the run that benchmarks/embedded_tasks.py makes, to reuse")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("curate").setLevel(logging.INFO)
    results = [Task(name, arguments).results(arguments.arms) for name in arguments.names]
    print(f"\n| | {' | '.join(arguments.names)} | Mean |\n{'|---' * (len(results) + 2)}|")
    for arm in filter(results[0].__contains__, ROWS):
        figures = [each[arm]["accuracy"] for each in results]
        print(f"| {ROWS[arm]} | {' | '.join(f'{figure:.1f}' for figure in [*figures, np.mean(figures)])} |")


if __name__ == "__main__":
    main()
