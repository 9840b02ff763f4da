import base64
import io
import json
import re
from pathlib import Path

import numpy as np
from PIL import Image

import curate
from tests.pictures import pictures, write_folder

MARKUP = "<img src=x onerror=alert(1)>.jpg"
LABEL = "</script><b id=label>&amp;"


def page(root):
    return Path(root, "report.html").read_text(encoding="utf-8")


def words(root):
    """The page's text, without what its script adds."""
    body = page(root).split("<body>")[1].split("<script")[0].replace("<wbr>", "")
    return " ".join(re.sub(r"<[^>]*>", " ", body).split())


def data(root):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page(root), re.DOTALL)[1])


def contents(root):
    return json.loads(Path(root, "work", "report", "contents.json").read_text())


def cards(root, keys=None):
    """What the page says of the images with these keys, or of its picks, each with its `key`."""
    found = data(root)
    return [found["images"][key] | {"key": key} for key in (found["picks"] if keys is None else keys)]


def shown(root, key):
    return Image.open(io.BytesIO(base64.b64decode(data(root)["pictures"][key]))).convert("RGB")


def clustered_run(folder, seed_sizes, budget):
    """A run of random picks on stored embeddings: a cluster for each size, with 12 pool images in each."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(len(seed_sizes), 64))
    for name, sizes in (("seed", seed_sizes), ("pool", 12)):
        np.save(folder / f"{name}.npy", rng.normal(centres.repeat(sizes, axis=0), 0.3))
    curate.run(folder / "seed.npy", folder / "pool.npy", budget, folder / "run", strategy="random")
    return folder / "run"


def labelled_sets(folder):
    """`train/` and `test/` with the kinds 0 to 2 in class folders, as arguments of `curate.run`."""
    for name, start in (("train", 1000), ("test", 2000)):
        write_folder(folder / name, {f"k{file[0]}/{file}": data for file, data in pictures([6] * 3, start).items()})
    return {"eval_train": folder / "train", "eval_test": folder / "test"}
