"""Small videos for tests."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image


def scene(count, seed=0, size=(64, 48)):
    """Frames of a pan across smooth shapes, of which each differs from the last."""
    width, height = size
    cells = np.random.default_rng(seed).integers(256, size=(5, (width + count) // 10 + 2, 3), dtype=np.uint8)
    strip = np.asarray(Image.fromarray(cells).resize((width + count, height), Image.Resampling.BICUBIC))
    return [np.ascontiguousarray(strip[:, start : start + width]) for start in range(count)]


def write_video(path, frames, fps=10, codec="libx264", *, stamps=None, pixels="yuv420p", prepare=None, **options):
    """`stamps` are in frames, `prepare` may change the container and the stream, and `options` are the encoder's."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    header_first = {"movflags": "faststart"} if path.suffix.lower() in (".mp4", ".mov") else {}
    usual = {"g": 12, "bf": 2, "crf": 18, "preset": "veryfast"} if codec == "libx264" else {"g": 12}
    with av.open(str(path), "w", options=header_first) as container:
        stream = container.add_stream(codec, fps, {name: str(value) for name, value in (usual | options).items()})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        stream.codec_context.thread_count = 1
        stream.time_base = Fraction(1, fps)
        if prepare:
            prepare(container, stream)
        for stamp, array in zip(stamps or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(array, "rgb24")
            frame.pts = stamp
            frame.time_base = Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def played(path):
    """Every frame, decoded plainly from the start."""
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
