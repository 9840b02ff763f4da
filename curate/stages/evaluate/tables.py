"""`evaluation.json` and `comparison.json` as lines of text. Both hold `measures`: figures by measure, then by row."""

from typing import Any

PROBES = ("linear", "few_shot", "knn")
TITLES = {"linear": "Linear probe", "few_shot": "{shots}-shot probe", "knn": "k-NN", "labelled": "With picks' labels"}
TITLES["classifier"] = "Classifier"
COLUMNS = ("all", "many", "medium", "few", "std")


def difference_text(difference: dict[str, Any]) -> str:
    return "{mean:+.1f} [{low:+.1f}, {high:+.1f}]".format(**difference)


def table_lines(record: dict[str, Any]) -> list[str]:
    rows = []
    everyone = [figures for results in record["measures"].values() for figures in results.values()]
    baselines = list(dict.fromkeys(name for figures in everyone for name in figures.get("against", ())))
    for measure, results in record["measures"].items():
        rows.append([TITLES[measure].format(**record), *COLUMNS, *(f"against {name}" for name in baselines)])
        for name, figures in results.items():
            against = figures.get("against", {})
            cells = ["-" if figures[column] is None else f"{figures[column]:.1f}" for column in COLUMNS]
            differences = [difference_text(against[other]) if other in against else "" for other in baselines]
            rows.append([f"  {name}", *cells, *differences])
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(name_width), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]


def groups_line(record: dict[str, Any]) -> str:
    return (
        "Accuracy is the mean over classes, and brackets hold 95% intervals. "
        "Many, medium and few are {rule}, counted from {from}.".format(**record["groups"])
    )
