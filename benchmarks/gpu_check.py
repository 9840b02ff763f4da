"""On a machine with a GPU: are its embeddings, ECLE and picks the CPU's, and does embedding keep it busy?

    python benchmarks/gpu_check.py [--weights model.safetensors]

It needs neither FAISS, Dask nor webdataset. Without a network, give the default encoder's weights as a file.
`--device cpu` tries the script itself.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from embed_speed import bare_rate
from measuring import photo, write_tar

import curate
from curate.models.device import resolve_device
from curate.runfolder.embeddings import vectors_of
from curate.settings import EncoderSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--weights")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--compared", type=int, default=400, help="pool images that both devices embed")
    parser.add_argument("--timed", type=int, default=40_000, help="images for the rate")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    encoder = EncoderSettings(weights=arguments.weights, image_size=arguments.image_size)
    settings = {f"encoder.{name}": value for name, value in encoder} | {"select.stop_early": False}

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        budget = arguments.compared // 10
        photos = [photo(number, (500, 375)) for number in range(arguments.compared + budget)]
        write_tar(root / "seed.tar", photos[:budget])
        write_tar(root / "pool.tar", photos[budget:])
        sets = {"seed_set": root / "seed.tar", "pool": root / "pool.tar", "budget": budget}
        exact = settings | {"embed.precision": "float32"}
        curate.run(**sets, out=root / "cpu", device="cpu", settings=exact, until="select")
        curate.run(**sets, out=root / "fast", device=device.type, settings=settings | {"retrain.epochs": 2})
        a, b = (vectors_of(pq.read_table(root / run / "embeddings/pool").sort_by("id")) for run in ("cpu", "fast"))
        first, second = (pq.read_table(root / run / "selection.parquet").to_pydict() for run in ("cpu", "fast"))
        ecle = dict(zip(first["id"], first["ecle"], strict=True))
        both = np.array([(ecle[i], e) for i, e in zip(second["id"], second["ecle"], strict=True) if i in ecle])

        for number in range(0, arguments.timed, 2000):
            count = min(2000, arguments.timed - number)
            write_tar(root / "timed" / f"{number}.tar", (photos[row % len(photos)] for row in range(count)))
        timed = curate.run(pool=root / "timed", out=root / "rate", device=device.type, settings=settings, until="embed")

    rate = arguments.timed / timed["stages"]["embed"]["seconds"]
    checks = {
        "least cosine to the CPU's float32 embedding": ((a * b).sum(axis=1).min(), 0.99),
        "share of the CPU's picks": (len(both) / budget, 0.7),
        "correlation with the CPU's ECLE": (np.corrcoef(both.T)[0, 1], 0.9),
        f"share of the bare model's rate, at {rate:.0f} img/s": (
            rate / bare_rate(encoder, device, arguments.timed),
            0.8,
        ),
    }
    for name, (value, least) in checks.items():
        print(f"{'ok  ' if value >= least else 'MISS'} {name}: {value:.3f} (at least {least})")
    raise SystemExit(not all(value >= least for value, least in checks.values()))


if __name__ == "__main__":
    main()
