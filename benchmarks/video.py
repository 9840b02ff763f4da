"""Videos as input: how fast frames reach the encoder, whom the picks favour, and whether excluded videos leak.

    python benchmarks/video.py speed CLIPS
    python benchmarks/video.py picks CLIPS --out FOLDER
    python benchmarks/video.py leaks CLIPS --out FOLDER

CLIPS is a folder of MP4 files.
"""

import argparse
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq

import curate
from curate.data.decode import decode
from curate.data.frame_sampling import Sampling
from curate.data.samples import Sample
from curate.data.sources import find_units


def cpu_seconds(work: Callable[[], int]) -> tuple[float, int]:
    start = time.process_time()
    count = work()
    return time.process_time() - start, count


def pyav_pictures(clips: Path, rate: float) -> int:
    """PyAV's plain loop: decode all, and make an RGB picture of the first frame of each slot. Rate 0 makes none."""
    count = 0
    for path in sorted(clips.glob("*.mp4")):
        with av.open(str(path)) as container:
            container.streams.video[0].thread_count = 1
            last = -1
            for frame in container.decode(video=0):
                if rate and (slot := int(frame.time * rate)) > last:
                    last = slot
                    frame.to_image()
                    count += 1
    return count


def curate_pictures(clips: Path, rate: float) -> int:
    """All from listing the folder to the RGB pictures that the embed stage crops: ids and thinning included."""
    units = find_units({"pool": [str(clips)]}, sampling=Sampling(rate))["pool"]
    samples = (item for unit in units for item in unit.read() if isinstance(item, Sample))
    return sum(1 for sample in samples if decode(sample.image))


def speed(clips: Path, rates: list[float], repeats: int) -> None:
    print("frames/s, pictures (PyAV, curate), CPU seconds (decoding alone, PyAV, curate), curate's share of each rate")
    for rate in rates:
        works = [(pyav_pictures, 0), (pyav_pictures, rate), (curate_pictures, rate)]
        runs = [[cpu_seconds(partial(work, clips, each)) for work, each in works] for _ in range(repeats)]
        (bare, _), (theirs, wanted), (ours, kept) = map(min, zip(*runs, strict=True))
        print(f"{rate:8g}  {wanted} {kept}  {bare:.2f} {theirs:.2f} {ours:.2f}  {bare / ours:.0%} {theirs / ours:.0%}")


def write(
    path: Path, frames: Iterable[av.VideoFrame], fps: int, scale: float = 1, codec: str = "libx264", crf: int = 23
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, {"crf": str(crf), "preset": "veryfast"})
        for number, frame in enumerate(frames):
            if not number:
                size = [2 * round(side * scale / 2) for side in (frame.width, frame.height)]
                stream.codec_context.width, stream.codec_context.height = size
            frame = frame.reformat(*size, "yuv420p")
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, fps), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def frames_of(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(str(path)) as container:
        yield from container.decode(video=0)


def picks(clips: Path, out: Path, draws: int, size: int) -> None:
    """Each clip's seconds go in turn to the seed set and the pool. Poor clips give the seed set only two of theirs."""
    fps = 2
    halves = {}
    for path in sorted(clips.glob("*.mp4")):
        with av.open(str(path)) as container:
            step = round(container.streams.video[0].average_rate / fps)
        frames = list(itertools.islice(frames_of(path), 0, 24 * step, step))
        if len(frames) >= 20:
            halves[path.name] = [[frame for i, frame in enumerate(frames) if i // fps % 2 == half] for half in (0, 1)]
            write(out / "pool" / path.name, halves[path.name][1], fps)
    settings = {"embed.frame_rate": fps, "select.stop_early": False, "score.ecle": False}
    curate.run(pool=out / "pool", out=out / "embedded", until="embed", image_size=size, settings=settings)
    print(f"{len(halves)} clips. The shares of poor, rich and other clips among the picks, and in the pool:")
    for draw in range(draws):
        names = np.random.default_rng(draw).permutation(list(halves)).tolist()
        kinds = dict.fromkeys(names[:6], "poor") | dict.fromkeys(names[6:14], "rich")
        for name, kind in kinds.items():
            write(out / f"seed{draw}" / name, halves[name][0][:: 6 if kind == "poor" else 1], fps)
        curate.run(
            out / f"seed{draw}",
            budget=30,
            out=out / f"run{draw}",
            reuse=out / "embedded",
            until="select",
            settings=settings,
        )
        shares = []
        for table in (out / f"run{draw}/selection.parquet", out / "embedded/embeddings/pool"):
            members = pq.read_table(table, columns=["member"])["member"].to_pylist()
            counts = Counter(kinds.get(member.partition("#")[0]) for member in members)
            shares.append(" ".join(f"{counts[kind] / len(members):4.0%}" for kind in ("poor", "rich", None)))
        print(f"draw {draw}: picks {shares[0]}   pool {shares[1]}")


COPIES = {
    "same-size": (0, 1, {}),
    "trimmed": (7, 1, {"crf": 28}),
    "half-rate": (1, 2, {"crf": 28}),
    "smaller": (0, 1, {"scale": 0.6, "crf": 28}),
    "larger": (0, 1, {"scale": 1.5, "crf": 30}),
    "coarse": (3, 1, {"crf": 38}),
}
"""The first frame, the step between frames, and how the copy is written."""


def leaks(clips: Path, out: Path, size: int) -> None:
    """Five seconds of some clips are excluded. The pool has copies of them, and other clips that must stay."""
    paths = sorted(clips.glob("*.mp4"))
    for path in paths[1::5]:
        frames = list(itertools.islice(frames_of(path), 150))
        write(out / "exclude" / path.name, frames, 30, crf=18)
        for name, (first, step, options) in COPIES.items():
            write(out / "pool" / name / path.name, frames[first::step], 30 // step, **options)
        write(out / "pool/others" / path.name, itertools.islice(frames_of(paths[paths.index(path) - 1]), 150), 30)
    settings = {"filter.duplicates": False, "filter.junk": False, "score.ecle": False, "embed.features": "none"}
    curate.run(
        paths[3],
        out / "pool",
        5,
        out / "run",
        exclude=out / "exclude",
        until="score",
        image_size=size,
        settings=settings,
    )
    every, dropped = (
        Counter(member.partition("/")[0] for member in pq.read_table(out / "run" / table)["member"].to_pylist())
        for table in ("embeddings/pool", "filtered.parquet")
    )
    for name in [*COPIES, "others"]:
        print(f"{name:10} {dropped[name]} of {every[name]} frames dropped")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "picks", "leaks"])
    parser.add_argument("clips", type=Path)
    parser.add_argument("--out", type=Path, default=Path("video-benchmark"))
    parser.add_argument("--rates", type=float, nargs="+", default=[1, 5, 1000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--image-size", type=int, default=112)
    given = parser.parse_args()
    if given.what == "speed":
        speed(given.clips.resolve(), given.rates, given.repeats)
    elif given.what == "picks":
        picks(given.clips, given.out, given.repeats, given.image_size)
    else:
        leaks(given.clips, given.out, given.image_size)
