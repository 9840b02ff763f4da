"""Every name in a run folder, relative to it: `run.path(paths.SELECTION)` is a location.

Users' stored runs hold these names, so none changes without a migration. Only the lock's names are elsewhere, in
`storage/lock.py` and `storage/lease.py`, which lock a folder without knowing what it is.
"""

from collections.abc import Collection
from itertools import chain

from ..data.formats import SIDECARS, suffix

# Results, which docs/run-folder.md describes.
RECORD = "run.json"
MANIFEST = "manifest.json"
EMBEDDINGS = "embeddings"
SKIPPED = "skipped.parquet"
FILTERED = "filtered.parquet"
STRAYS = "strays.parquet"
SCORES = "scores"
SELECTION = "selection.parquet"
REJECTED = "rejected.parquet"
ANSWERS = "answers.parquet"
SHARDS = "shards"
SHARD_INDEX = f"{SHARDS}/index.json"
PICKS = "picks"
PICKS_TABLE_NAME = "picks.csv"
PICKS_TABLE = f"{PICKS}/{PICKS_TABLE_NAME}"
LABEL_STUDIO = "label-studio"
COCO = "coco"
YOLO = "yolo"
MODEL = "model"
MODEL_WEIGHTS = f"{MODEL}/model.safetensors"
MODEL_ONNX = f"{MODEL}/model.onnx"
TRAINING = "training.json"
CLUSTERS = "clusters.parquet"
EVALUATION = "evaluation.json"
COMPARISON = "comparison.json"
TO_LABEL = "to-label"
REPORT = "report.html"
SET_ASIDE = "set-aside"
DEMO_IMAGES = "demo-images"
RECORD_COPY = f"spare/{RECORD}"
"""`run.json` as it was when a stage last finished, from which a damaged one is put back."""
SELECTION_COPY = f"spare/{SELECTION}"
"""Lost picks are put back from here, since picking again might give others."""
ANSWERS_COPY = "spare/answers.json"
EARLIER_ROUNDS = "spare/earlier-rounds.json"
"""The answers and vetoes of the rounds that this one follows, for when their own folders are gone."""

OWN_PREFIX = ".curate-"
"""How the name begins of anything that curate puts in a folder before `run.json` is there."""
TAR_INDEXES = f"{OWN_PREFIX}index"
"""Where the members of each large input tar lie."""
FOLLOWED = f"{OWN_PREFIX}followed"
"""An empty file which says that a later round builds on the picks."""
JOB_ARRAY = f"{OWN_PREFIX}parts"
"""What the parts of `curate embed --part` have agreed on, and which have finished."""
JOB_ARRAY_TERMS = f"{JOB_ARRAY}/terms.json"
JOB_ARRAY_DONE = f"{JOB_ARRAY}/done"
"""A file for each finished part, named by its number, with the count of images that it sent through the encoder."""
JOB_ARRAY_DEVICES = f"{JOB_ARRAY}/devices"
"""A file for each finished part, with the devices that it used."""
JOB_ARRAY_WORK = f"{JOB_ARRAY}/work"
"""A folder for each part, in which it screens its share."""
PROBE_PREFIX = f"{OWN_PREFIX}probe-"
"""Empty files by which a cluster's workers prove that they can read and write the run folder."""

# What the stages keep for themselves.
WORK = "work"
EMBEDDINGS_LIST = f"{WORK}/parts.json"
"""The name, row count and content hash of each embeddings file, by role."""
SCREEN_JOBS = f"{WORK}/screening"
"""What the workers need while a screen is learnt and applied."""
SEED_MODELS = f"{WORK}/scorer"
"""Models trained on the seed set alone."""
CURRENT_SEED_MODEL = f"{SEED_MODELS}/current.json"
"""The name of the folder there that holds the model which the run last used."""
SEED_MODEL_RECORD_NAME = "scorer.json"
SEED_MODEL_WEIGHTS_NAME = "method.safetensors"
FILTER_DONE = f"{WORK}/filter.json"
"""The key and counts of the last filtering that finished."""
FILTER_SCRATCH = f"{WORK}/filtering"
FILTERED_IDS = f"{WORK}/filtered"
"""The ids that the filters dropped, in a file for each embeddings file."""
EXCLUDED_UNITS = f"{WORK}/excluded.json"
"""The keys of the excluded sets' work units, as they were embedded."""
HELD_OUT = f"{WORK}/held-out"
"""Which seed images and picks copy an excluded or test image, and which of them each stage left out."""
FITS = f"{WORK}/score"
"""The fit that the scores come from, under the score stage's key."""
EXAMPLES_NAME = "examples.parquet"
"""Beside the fit of a run without a seed set: the rows of the pool images that words found to stand in for one."""
WORDS = f"{WORK}/words"
"""The embeddings of texts and images under the model for words."""
ECLE_CACHE = f"{WORK}/ecle"
ECLE_BANK_NAME = "bank.safetensors"
"""The encoded views of the seed images that serve as negatives."""
CONSTRAINTS = f"{WORK}/steering"
"""Which images meet `--where`, and their groups under `--max-per`, under the select stage's key."""
PICK_JOBS = f"{WORK}/picking"
"""The finished jobs of a selection that is under way."""
SETTLED = f"{WORK}/settled.parquet"
"""Embeddings rows of all that this round and earlier ones picked or vetoed. The column `owned` is true for picks."""
INCOMING = f"{WORK}/incoming"
"""New results that are not whole yet, by stage and key."""
EXPORT_RECEIPTS = f"{WORK}/export"
"""The hashes of the shards that an export under way has finished. Up to 0.2.0, also those of the loose picks."""
LOOSE_RECEIPT_PREFIX = "folder"
"""How the name begins of a receipt that lists loose files in `picks/`."""
CHECKPOINTS = f"{WORK}/retrain"
MADE_BY_MODEL = f"{WORK}/made"
"""An empty file, named by a hash, for each table of predictions and each ONNX file that curate wrote."""
PROBE_FEATURES = f"{WORK}/probes"
"""The labelled sets' embeddings under the starting encoder."""
CLIP_FRAMES = f"{WORK}/frames"
"""The embedding of each frame of the clips that were trained on or measured."""
COMPARE_TRIALS = f"{WORK}/compare"
"""The test results of each finished training of a comparison."""
REPORT_WORK = f"{WORK}/report"
REPORT_KEYS = f"{REPORT_WORK}/written.json"
REPORT_CONTENTS = f"{REPORT_WORK}/contents.json"
THUMBNAILS = f"{REPORT_WORK}/thumbnails.json"
ACCURACY_BY_ROUND = f"{WORK}/rounds.json"
"""The accuracies in the table over the rounds, with a hash of the labels that they come from."""

DERIVED = {
    "embed": (EMBEDDINGS, SKIPPED, EMBEDDINGS_LIST),
    "score": (STRAYS, SCORES, FILTERED, FILTER_DONE, FILTERED_IDS, FITS),
    "select": (SELECTION, SETTLED, CONSTRAINTS),
}
"""By stage: what it writes in place, and later stages read. If any of it is lost, the stage works again."""
SCORES_COME_FROM = (FILTER_DONE, FILTERED_IDS, FITS)
RESULTS = {
    "export": (SHARDS, PICKS, LABEL_STUDIO, COCO, YOLO),
    "retrain": (MODEL, TRAINING, CLUSTERS),
    "evaluate": (EVALUATION,),
    "compare": (COMPARISON,),
}
"""By stage: what people take away. It is replaced all at once, and only when the new is whole."""
FIXED_RESULTS = RESULTS | {
    "export": (SHARD_INDEX,),
    "retrain": (MODEL_WEIGHTS, f"{MODEL}/config.json", TRAINING, CLUSTERS),
}
"""The files among those that have the same name in every run."""
CACHES = (
    REPORT_WORK,
    SELECTION_COPY,
    TAR_INDEXES,
    SEED_MODELS,
    ECLE_CACHE,
    WORDS,
    SCREEN_JOBS,
    PICK_JOBS,
    CHECKPOINTS,
    PROBE_FEATURES,
    CLIP_FRAMES,
    COMPARE_TRIALS,
    HELD_OUT,
    ACCURACY_BY_ROUND,
)
"""What is made again by whoever finds it missing."""
ALL_DERIVED = (*chain.from_iterable(DERIVED.values()), *CACHES, REPORT)
ALL_RESULTS = tuple(chain.from_iterable(RESULTS.values()))


def is_under(name: str, places: Collection[str]) -> bool:
    """Whether a name is one of `places`, or lies in one."""
    return any(name == place or name.startswith(f"{place}/") for place in places)


def is_annotation(name: str) -> bool:
    """Whether it is a caption or the like beside a loose pick, which people edit."""
    return name.startswith(f"{PICKS}/") and name != PICKS_TABLE and suffix(name) in SIDECARS


def embeddings_file(role: str, name: str) -> str:
    """The embeddings of one work unit."""
    return f"{EMBEDDINGS}/{role}/{name}.parquet"


def scores_file(score_key: str, embeddings_name: str) -> str:
    """The scores of an embeddings file's images, in its order."""
    return f"{SCORES}/{score_key}-{embeddings_name}.parquet"


def constraints_name(embeddings_name: str) -> str:
    """The file, in a selection's folder under `CONSTRAINTS`, for the images of one embeddings file."""
    return f"{embeddings_name}.safetensors"
