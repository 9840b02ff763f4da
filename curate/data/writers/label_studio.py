"""Picks as a Label Studio project: its tasks, with the suggested labels as predictions, and its labelling config."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

ID = "curate_id"
"""A task's field with the image's id. Label Studio's tables have an `id` of their own."""
CHOICE = "label"
TYPED = "new_label"
"""The names of the two controls, which become columns of its tables."""
HOTKEYS = "1234567890"


def tasks_file(picks: Iterable[tuple[str, Mapping[str, Any]]]) -> bytes:
    """From each pick's path below Label Studio's document root, and its row of `selection.parquet`."""
    tasks = []
    for path, row in picks:
        task: dict[str, Any] = {"data": {"image": f"/data/local-files/?d={quote(path)}", ID: row["id"]}}
        if label := row.get("suggested_label"):
            result = {"from_name": CHOICE, "to_name": "image", "type": "choices", "value": {"choices": [label]}}
            task["predictions"] = [
                {"model_version": "curate", "score": round(row["confidence"], 4), "result": [result]}
            ]
        tasks.append(json.dumps(task, ensure_ascii=False))
    return ("[\n" + ",\n".join(tasks) + "\n]\n").encode()


def config_file(classes: Sequence[str], not_mine: str) -> bytes:
    """One choice among the classes and `not_mine`, and a box in which to type a class that is not among them."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true", maxHeight="65vh")
    choices = ElementTree.SubElement(view, "Choices", name=CHOICE, toName="image", choice="single", showInline="true")
    for label, hotkey in [*zip(classes, [*HOTKEYS, *[""] * len(classes)], strict=False), (not_mine, "n")]:
        # In a value, `$name` stands for a field of the task. An alias is stored in its place, as it is.
        shown = label.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
        attributes = {"value": shown, "alias": label if shown != label else "", "hotkey": hotkey}
        ElementTree.SubElement(choices, "Choice", {name: text for name, text in attributes.items() if text})
    typed = {
        "name": TYPED,
        "toName": "image",
        "placeholder": "Or type another class",
        "rows": "1",
        "maxSubmissions": "1",
    }
    ElementTree.SubElement(view, "TextArea", typed)
    ElementTree.indent(view)
    return (ElementTree.tostring(view, encoding="unicode") + "\n").encode()
