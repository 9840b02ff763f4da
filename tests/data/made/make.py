"""Makes the inputs in this folder with img2dataset and Hugging Face datasets, from synthetic images.

Run it in an environment of its own, since those tools pin other versions of curate's dependencies:

    python -m venv tools && tools/bin/pip install img2dataset datasets && tools/bin/python make.py
"""

import functools
import http.server
import os
import shutil
import tempfile
import threading
from pathlib import Path

from PIL import Image

os.environ |= {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled"}
HERE = Path(__file__).resolve().parent
COLOURS = ["red", "green", "blue"]


def with_img2dataset():
    from img2dataset import download

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        names = ["red", "missing", "green", "blue"]
        rows = [f"http://127.0.0.1:{server.server_port}/{name}.png,a {name} square,cc0\n" for name in names]
        Path("urls.csv").write_text("url,caption,license\n" + "".join(rows))
        for form in ("webdataset", "files", "parquet"):
            out = HERE / f"img2dataset_{form}"
            shutil.rmtree(out, ignore_errors=True)
            download(
                "urls.csv",
                output_folder=str(out),
                output_format=form,
                input_format="csv",
                caption_col="caption",
                save_additional_columns=["license"],
                image_size=16,
                thread_count=1,
            )
        server.shutdown()


def with_datasets():
    import datasets

    features = datasets.Features(
        {
            "image": datasets.Image(),
            "label": datasets.ClassLabel(names=["warm", "cool"]),
            "text": datasets.Value("string"),
        }
    )
    images = [{"bytes": Path(f"{name}.png").read_bytes(), "path": f"{name}.png"} for name in COLOURS]
    for image in images:
        os.remove(image["path"])  # or datasets keeps the path and drops the bytes
    columns = {
        "image": [*images, None, {"bytes": None, "path": "elsewhere.png"}],
        "label": [0, 1, -1, 0, 1],
        "text": [f"a {name} square" for name in [*COLOURS, "missing", "distant"]],
    }
    (HERE / "huggingface").mkdir(exist_ok=True)
    dataset = datasets.Dataset.from_dict(columns, features)
    dataset.to_parquet(HERE / "huggingface" / "train-00000-of-00001.parquet", batch_size=2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for colour in COLOURS:
            Image.new("RGB", (16, 16), colour).save(f"{colour}.png")
        with_img2dataset()
        with_datasets()
