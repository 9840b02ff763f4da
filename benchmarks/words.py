"""Picks by words on `caltech`: how many are right, and how much of the pool the large model sees.

    python benchmarks/words.py TASKS_FOLDER OUT [--case NAME]

Ten off-target classes are drawn by a fixed seed, and asked for by their names in the data set. The rule's constants
were set on other classes and other words. Each run reuses the model's results from the one before, which changes no
pick; the passes that are printed are those that it would need alone. In the case `screened` the seed set is that of
`leaves`, whose pool is added, so that the screen leaves out nearly all of `caltech` but for the words.
"""

import argparse
import csv
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
from embedded_tasks import EmbeddedTasks, key_of, task_of

import curate

LACKING = ["a zebra", "a school bus", "a pumpkin", "a skateboard", "a lighthouse"]
LACKING += ["a squirrel", "a trumpet", "a hot air balloon", "a washing machine", "a wolf"]
AVOIDED = {"an airplane": "airplanes", "a motorbike": "Motorbikes", "a person's face": "Faces"}
CASES = ("named", "alone", "lacking", "avoided", "screened")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--case", choices=CASES, action="append")
    arguments = parser.parse_args()
    embedded = EmbeddedTasks(arguments.tasks, arguments.out, names=("caltech", "leaves"))
    with open(arguments.tasks / "caltech/truth.csv") as file:
        truth = {int(row["key"]): row for row in csv.DictReader(file)}
    off_target = sorted({row["label"] for row in truth.values() if row["kind"] == "near"})
    ten = np.random.default_rng(0).choice(off_target, 10, replace=False).tolist()
    seeded = {"seed_set": embedded.tars("caltech", "seed")}
    at_random = seeded | {"budget": 100, "strategy": "random"}
    cases = {
        "named": seeded | {"budget": 300, "want": ten},
        "alone": {"budget": 150, "want": ten},
        "lacking": seeded | {"budget": 300, "want": LACKING},
        "avoided": at_random | {"avoid_text": list(AVOIDED)},
        "screened": {"seed_set": embedded.tars("leaves", "seed"), "budget": 300, "want": ten}
        | {"pool": [embedded.tars(name, "pool") for name in embedded.names], "settings": {"embed.screen": True}},
    }
    last = embedded.embedded

    def label_of(pick: dict) -> str:
        task = task_of(pick["source"])
        return truth[key_of(pick["member"])]["label"] if task == "caltech" else task

    def picks_of(name: str, options: dict) -> list[tuple[str | None, str]]:
        """Each pick's words and true class."""
        nonlocal last
        out = embedded.out / "words" / name
        shutil.rmtree(out, ignore_errors=True)
        sets = {"pool": embedded.tars("caltech", "pool"), "exclude": embedded.tars("caltech", "test")}
        settings = {"score.ecle": False} | options.get("settings", {})
        run = curate.run(**sets | options | {"settings": settings}, out=out, reuse=last, until="select")
        last = out
        seen = run["stages"]["select"]["counts"].get("seen_for_words", 0)
        pool = run["stages"]["embed"]["counts"]["pool"]
        print(f"\n{name}: {len(run.picks)} picks; the model saw {seen:,} of {pool:,} images, {seen / pool:.3f} each")
        if screened_out := run["stages"]["embed"]["counts"].get("screened_out"):
            print(f"  {screened_out:,} were screened out")
        return [(pick.get("words"), label_of(pick)) for pick in run.picks.to_pylist()]

    for name in arguments.case or CASES:
        picks = picks_of(name, cases[name])
        for text in cases[name].get("want", ()):
            classes = Counter(label for words, label in picks if words == text)
            right = classes.pop(text, 0)
            print(f"  {text:20} {right:3} right of {right + classes.total():3}  {dict(classes) or ''}")
        if name == "avoided":
            held = Counter(label for _, label in picks)
            usual = Counter(label for _, label in picks_of("not-avoided", at_random))
            for text, label in AVOIDED.items():
                print(f"  {text:20} {held[label]:3} picks, against {usual[label]} without --avoid-text")


if __name__ == "__main__":
    main()
