"""Using a run's model: `curate predict`, and `curate export --format onnx`."""

import json
from typing import Annotated

import typer
from typer import Option

from curate.errors import InputError

from . import options as o
from .common import overrides


def predict(
    folder: o.RunFolder,
    images: Annotated[
        list[str], Option(metavar="PLACE", help="Images to classify, of any kind that a pool takes. Repeatable.")
    ],
    out: Annotated[str, Option(metavar="FILE.csv", help="The table to write: path, label and confidence.")],
    boxes: o.Boxes = None,
    settings: o.Set = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Classify images with the run's classifier. An image of none of its classes gets the label "not mine".

    Example: curate predict runs/first --images new/ --out predictions.csv
    """
    from curate import storage
    from curate.runfolder.record import Run
    from curate.settings.load import changed
    from curate.stages.classifier.predict import predictions, refuse_overwriting, write_table

    run = Run.read(storage.absolute(folder))
    run.settings = changed(run.settings, overrides(settings, run__device=device))
    places = [storage.absolute(place) for place in images]
    boxes = [storage.absolute(place) for place in boxes or ()]
    inputs = [*places, *boxes]
    out = storage.absolute(out)
    refuse_overwriting(run, out, inputs)
    tally = write_table(run, predictions(run, places, boxes), out, inputs)
    counts = dict(tally.labels.most_common())
    if as_json:
        summary = {"out": out, "images": tally.labels.total(), "unreadable": tally.unreadable, "labels": counts}
        print(json.dumps(summary, indent=1))
    else:
        print(f"{tally.labels.total():,} images classified and {tally.unreadable:,} unreadable, in {out}")
        print("\n".join(f"{count:9,}  {label}" for label, count in list(counts.items())[:20]))
    if tally.out_of_reach:
        raise typer.Exit(1)


def export_model(folder: str, as_json: bool, others: list[object]) -> None:
    """It changes no setting, so a later `curate export` writes the picks as before. `others` are options for those."""
    from curate import storage
    from curate.runfolder.session import opened
    from curate.stages.classifier.onnx_export import export_onnx

    if any(value not in (None, []) for value in others):
        raise InputError("--format onnx writes the model as it is, and takes no other option but --json.")
    with opened(storage.absolute(folder)) as run:
        about = export_onnx(run)
    if as_json:
        print(json.dumps(about, indent=1))
        return
    print(f"Wrote {about['file']}. onnxruntime differs from torch by {about['difference']:.1e} at most.")
    print(about["preprocessing"])
    if "label_names" in about:
        print("The outputs are 'probabilities' and 'logits', in the order of 'label_names' in the file's metadata.")
    else:
        print("The output is 'features'.")
