"""Options that several commands share. Locations are text: a `Path` would turn `s3://b` into `s3:/b`."""

from typing import Annotated

from typer import Argument, Option

from curate.names import STRATEGY_NAMES

INPUTS = "Inputs"
CONSTRAINTS = "Constraints"
MACHINE = "Where it runs"
LABELLED = "Labelled sets"

STRATEGIES = ", ".join(STRATEGY_NAMES).replace("fill", "fill (the default)", 1)

RunFolder = Annotated[str, Argument(metavar="RUN", help="The run folder.", show_default=False)]
Out = Annotated[str, Option(metavar="RUN", help="The run folder: new, empty, or an earlier run to bring up to date.")]
Budget = Annotated[int | None, Option(metavar="N", help="How many pool images to pick.")]
Strategy = Annotated[
    str | None,
    Option(metavar="NAME", help=f"{STRATEGIES}, or your module:function."),
]
Recipe = Annotated[str, Option(metavar="NAME|FILE", help="default, quick, paper, or a TOML file of settings.")]
Set = Annotated[list[str] | None, Option("--set", metavar="TABLE.KEY=VALUE", help="Change a setting. Repeatable.")]
ImageSize = Annotated[int | None, Option(metavar="PX", help="The side of what the encoder sees; 224 by default.")]
RandomSeed = Annotated[int | None, Option(metavar="K", help="The source of every random draw; 0 by default.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]


def _option(metavar: str, text: str, panel: str) -> object:
    return Option(metavar=metavar, help=text, rich_help_panel=panel)


SeedSet = Annotated[
    list[str] | None,
    _option("IMAGES", "The images you have: a folder, tars, Parquet, a list or a pattern. Repeatable.", INPUTS),
]
Pool = Annotated[list[str] | None, _option("IMAGES", "The images to pick from. Repeatable.", INPUTS)]
Exclude = Annotated[list[str] | None, _option("IMAGES", "Never pick these or copies of them. Repeatable.", INPUTS)]
Reuse = Annotated[str | None, _option("RUN", "Take the embeddings that this run has made.", INPUTS)]
Boxes = Annotated[
    list[str] | None,
    _option("BOXES", "The images' objects: COCO, YOLO, Pascal VOC, MegaDetector or a table. Repeatable.", INPUTS),
]

After = Annotated[
    list[str] | None,
    _option("RUN", "An earlier round. Its inputs, settings and answers carry over. Repeatable.", CONSTRAINTS),
]
Avoid = Annotated[
    list[str] | None, _option("IMAGES", "Hold back images that look like these. Repeatable.", CONSTRAINTS)
]
SeedLabels = Annotated[
    list[str] | None,
    _option("TABLE", "Labels of seed images; or the seed set, for its class folders. Repeatable.", CONSTRAINTS),
]
Want = Annotated[
    list[str] | None,
    _option("TEXT", "Pick more of this class, or of what these words describe. Repeatable.", CONSTRAINTS),
]
AvoidText = Annotated[list[str] | None, _option("TEXT", "Pick nothing that fits these words. Repeatable.", CONSTRAINTS)]
Metadata = Annotated[str | None, _option("TABLE", "More columns for --where and --max-per.", CONSTRAINTS)]
Where = Annotated[
    str | None, _option("CONDITION", "Pick only images that meet it, such as 'width >= 256'.", CONSTRAINTS)
]
MaxPer = Annotated[list[str] | None, _option("COLUMN=N", "At most N picks for one value. Repeatable.", CONSTRAINTS)]

EvalTrain = Annotated[str | None, _option("IMAGES", "Labelled images to fit the probes on.", LABELLED)]
EvalTest = Annotated[str | None, _option("IMAGES", "Labelled images to test the probes on.", LABELLED)]
EvalLabels = Annotated[str | None, _option("TABLE", "Their labels, if not in class folders or .cls fields.", LABELLED)]

Device = Annotated[str | None, _option("NAME", "auto (the default), cpu, cuda or mps.", MACHINE)]
WorkerCount = Annotated[int | None, _option("N", "Start a local Dask cluster of N workers.", MACHINE)]
Scheduler = Annotated[str | None, _option("ADDRESS", "Join the Dask cluster at this address.", MACHINE)]
Part = Annotated[str | None, _option("I/N", "Embed only part I of N, as one job of a job array.", MACHINE)]
