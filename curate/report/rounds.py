"""The table over the rounds: what each cost in labels, and what it gained."""

import re
from collections import Counter
from typing import Any

import numpy as np

from ..runfolder.answers import NOT_MINE
from ..runfolder.embeddings import read_all
from ..runfolder.labelling.history import Round, all_rounds, answers_in
from ..runfolder.record import Run
from ..training.accuracy import GROUPS, class_groups
from .outcomes import clipped, labels_if_there
from .round_accuracy import FOLDS, Labels, accuracy_by_round

LEAST_GAIN = 1.0
"""In points of accuracy. A round that gains less has not paid."""
LEAST_USABLE = 0.2
LISTED_CLASSES = 30


def rounds_table(run: Run, *, keep: bool = False) -> dict[str, Any] | None:
    """Plain values, as `--json` prints them. None until some round has an answer. Only `keep` needs the lock."""
    if not (run.is_done("embed") and run.is_done("score")):
        return None
    rounds = all_rounds(run)
    answers = answers_in(rounds)
    if not answers:
        return None
    # An answer is spent in the round that first gave it, and counts there as it now stands.
    turn = {image: number for number, each in reversed(list(enumerate(rounds, 1))) for image in each.answers}
    seed = zip(read_all(run, "seed", ["id"])["id"].to_pylist(), labels_if_there(run) or (), strict=False)
    labels = {image: (name, turn[image]) for image, name in answers.items() if name != NOT_MINE}
    labels |= {image: (name, 0) for image, name in seed if name}
    figures = accuracy_by_round(run, labels, keep=keep)
    groups, rule = _groups(rounds[0], labels)
    rows = []
    for number, each in enumerate([None, *rounds]):
        given = [name for image, name in answers.items() if turn[image] == number]
        usable = sum(added == number for _, added in labels.values())
        spent = len(given) if each else usable
        row: dict[str, Any] = {"round": number}
        row |= {"run": each and each.run, "picks": each and each.picks, "labels": spent}
        row |= {"vetoes": each and len(each.vetoes), "usable": round(usable / spent, 4) if each and spent else None}
        if each or spent:
            rows.append(row | _accuracies(figures["after"].get(str(number)), groups))
    if figures["test_images"]:
        measured = f"Accuracy is measured on {figures['test_images']:,} test images."
    elif figures["after"]:
        measured = (
            f"Without a test set, accuracy is an estimate by {FOLDS}-fold cross-validation on all labels so far. Picks "
            "are harder than the usual image, so it tends to overstate the gains. --eval-test measures them."
        )
    else:
        measured = "Accuracy needs two classes, and two labelled images of one."
    pays, advice = _outlook(rows, rounds)
    return {
        "rows": rows,
        "measured_by": "test set" if figures["test_images"] else "cross-validation",
        "groups": groups,
        "another_round_may_pay": pays,
        "notes": [measured, f"The groups are fixed at the first round: {rule}.", *filter(None, [advice])],
    }


def _groups(first: Round, labels: Labels) -> tuple[dict[str, str], str]:
    """Each class's group, the largest class first, and the rule in words. A class that came later has few images."""
    start = min((turn for _, turn in labels.values()), default=0)
    sizes = first.seed_sizes or Counter(name for name, turn in labels.values() if turn == start)
    names = sorted(sizes, key=lambda name: (-sizes[name], name))
    places, rule = class_groups(np.array([sizes[name] for name in names], int))
    groups = {name: GROUPS[place] for name, place in zip(names, places, strict=True)}
    groups |= dict.fromkeys(sorted({name for name, _ in labels.values()} - groups.keys()), GROUPS[-1])
    return groups, rule.replace("seed images", "labelled images")


def _accuracies(figures: dict[str, Any] | None, groups: dict[str, str]) -> dict[str, Any]:
    """In per cent, as means over classes."""
    classes = figures["classes"] if figures else {}
    members = {"accuracy": list(classes.values())}
    members |= {group: [value for name, value in classes.items() if groups[name] == group] for group in GROUPS}
    means = {name: round(float(np.mean(values)), 2) if values else None for name, values in members.items()}
    return means | {"gain": figures and figures["gain"], "classes": classes}


def _outlook(rows: list[dict[str, Any]], rounds: list[Round]) -> tuple[bool | None, str | None]:
    """Whether another round may pay, and the reason in words. Only rounds that are mostly answered tell."""
    told = [row for row in rows if row["round"] and row["labels"] and 2 * row["labels"] >= row["picks"]]
    if not told:
        return None, None
    last = told[-1]
    gains = [row["gain"] for row in told if row["gain"]]
    unlikely = "Another round is unlikely to pay"
    if last["usable"] < LEAST_USABLE:
        return False, f"{unlikely}: only {last['usable']:.0%} of round {last['round']}'s answers were usable."
    if last["gain"] and last["gain"]["mean"] < LEAST_GAIN:
        # One flat round may be luck, unless the measure is fine enough to rule out a real gain.
        if last["gain"]["high"] < 2 * LEAST_GAIN:
            return False, f"{unlikely}: round {last['round']} gained under a point."
        if len(gains) > 1 and gains[-2]["mean"] < LEAST_GAIN:
            return False, f"{unlikely}: the last two rounds gained under a point each."
    if rounds[-1].picks < rounds[-1].budget:
        return False, f"{unlikely} with this pool and steering: the last one found fewer images than its budget."
    if not last["gain"]:
        return None, None
    gain = last["gain"]
    return True, (
        f"Another round may pay: round {last['round']} changed accuracy by {gain['mean']:+.1f} points "
        f"(95% range {gain['low']:+.1f} to {gain['high']:+.1f})."
    )


def rounds_lines(table: dict[str, Any] | None) -> list[str]:
    """The table as text, with a column for each round."""
    if table is None:
        return []
    rows = table["rows"]

    def line(title: str, values: list[Any], form: str = "{:.1f}") -> str:
        cells = ("-" if value is None else form.format(value) for value in values)
        return f"{printable(clipped(title, 30)):30}{''.join(f'{cell:>10}' for cell in cells)}"

    lines = [
        line("Rounds", [f"round {row['round']}" if row["round"] else "seed set" for row in rows], "{}"),
        line("picks", [row["picks"] for row in rows], "{:,}"),
        line("labels spent", [row["labels"] for row in rows], "{:,}"),
        line("usable", [row["usable"] for row in rows], "{:.0%}"),
        line("accuracy, %", [row["accuracy"] for row in rows]),
    ]
    latest: dict[str, float] = next((row["classes"] for row in reversed(rows) if row["classes"]), {})
    listed = sorted(latest, key=latest.__getitem__)[:LISTED_CLASSES]
    for group in GROUPS:
        if any(row[group] is not None for row in rows):
            lines.append(line(f"  {group}", [row[group] for row in rows]))
        names = (name for name, own in table["groups"].items() if own == group and name in listed)
        lines += [line(f"    {clipped(name, 26)}", [row["classes"].get(name) for row in rows]) for name in names]
    if len(latest) > len(listed):
        lines.append(f"These are the {len(listed)} weakest of {len(latest):,} classes. The report and --json have all.")
    return [*lines, *table["notes"]]


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)
