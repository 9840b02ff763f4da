"""Whether two pixel signatures show the same picture.

Re-encoding and resizing leave small errors all over a thumbnail, and smaller ones the more pixels a cell averages.
An object that is in one frame only leaves one error far above the rest. So a pair must be close on average, and its
worst cell must not stand out from its own typical error.
"""

import numpy as np

from .signature import COLOUR_SIDE, SIDE, unpack

MAX_GAIN = 1.3
"""The largest change of contrast, either way, that still makes a copy."""
MAX_SHIFT = 40
"""The largest change of mean brightness, in levels of 255."""
MAX_RELATIVE_ERROR = 0.25
"""The largest error as a share of the thumbnail's contrast. Two dark or plain images are close in levels anyway."""
ROUNDING = 2.5
"""Levels by which rounding, in the files and in both signatures, can move any cell."""
OUTLIER = 3.5
"""How many times the 95th percentile of a pair's errors its worst cell may reach."""
MAX_SLIP = 0.5
"""Cells by which two thumbnails may be out of line. A JPEG decoded at reduced size gains part of a pixel."""


def same_picture(first: np.ndarray, second: np.ndarray, first_size: np.ndarray, second_size: np.ndarray) -> np.ndarray:
    """(P,) bool for P pairs of signatures, and the widths and heights (P, 2) of their images."""
    a = unpack(first)
    b = unpack(second)
    luma_a = a["luma"].astype(np.float32)  # (P, SIDE, SIDE)
    luma_b = b["luma"].astype(np.float32)
    swap = _mean(luma_a) > _mean(luma_b)
    dim = np.where(swap, luma_b, luma_a)
    bright = np.where(swap, luma_a, luma_b)
    clipped = _widest(np.unpackbits(a["clipped"] | b["clipped"], axis=2)) > 0
    short_side = np.minimum(first_size, second_size).min(axis=1)
    resized = (first_size != second_size).any(axis=1)[:, None, None]
    pixel = np.minimum(SIDE / short_side, 1.5).astype(np.float32)[:, None, None]  # a pixel's width, in cells
    # Small images are not realigned: two garments or digits of 28 pixels may differ by little else.
    gain, relit, slip = _fit(dim, bright, clipped, may_slip=resized & (pixel <= 0.5))
    # Pixels that reach the maximum rise no further, so their cell ends anywhere between its old and expected level.
    aligned = bright - slip
    signed = aligned - np.clip(aligned, np.where(clipped, np.minimum(dim, relit), relit), relit)

    # Averaging four cells halves the noise of compression and keeps a difference of shape.
    rms = np.sqrt(_mean(_halved(signed) ** 2))
    contrast = np.sqrt(_mean(_halved(dim - _mean(dim)) ** 2))
    close = (rms < MAX_RELATIVE_ERROR * contrast) & (rms <= np.where(resized, 1.5 + 6 * pixel, 1.25 + 4 * pixel))
    mild = (gain <= MAX_GAIN) & (gain >= 1 / MAX_GAIN) & (_mean(bright - dim) <= MAX_SHIFT)
    # Resampling moves or blurs an edge, and compression makes it ring, which shows where a cell has few pixels.
    edge_share = np.where(resized, 0.1 * pixel + 0.06, 0.1 * pixel**2)
    edge = np.minimum(_widest(dim) + _widest(-dim), _widest(bright) + _widest(-bright))  # in both images
    # Highlights too small for the signature to record hold a brightened cell back too.
    lift = np.maximum(relit - dim, 0)
    error = np.maximum(signed, -signed - 0.25 * lift)
    even = error <= np.maximum(ROUNDING, OUTLIER * _typical(error)) + edge_share * edge

    tint = _colour_error(a["chroma"], b["chroma"], _mean(bright) / np.maximum(_mean(dim), 1), swap)
    # Colours shift where one channel is clipped and the others rise.
    cast = np.tile(_halved(_halved(lift * clipped)), (1, 2, 1)) / 2
    same_colours = tint <= np.clip(OUTLIER * _typical(tint), ROUNDING, 8 + 16 * pixel) + cast
    return (close & mild)[:, 0, 0] & even.all(axis=(1, 2)) & same_colours.all(axis=(1, 2))


def _fit(
    dim: np.ndarray, bright: np.ndarray, clipped: np.ndarray, may_slip: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares for `bright` = gain * `dim` + offset + the effect of a small shift and stretch.

    Returns the gain (P, 1, 1), `dim` under that gain and offset, and the effect of shift and stretch.
    """
    down, across = np.gradient((dim + bright) * (may_slip * np.float32(0.5)), axis=(1, 2))
    ramp = np.linspace(0, 1, SIDE, dtype=np.float32)
    slips = [across * ramp, across * ramp[::-1], down * ramp[:, None], down * ramp[::-1, None]]  # one for each border
    terms = np.stack([np.ones_like(dim), dim - _mean(dim), *slips], axis=1).reshape(len(dim), 6, SIDE * SIDE)
    weight = np.where(clipped, np.float32(1e-3), np.float32(1))
    weighted = terms * (weight / _mean(weight)).reshape(len(dim), 1, SIDE * SIDE)
    # The ridge draws every change but the offset to none where the cells hardly vary.
    normal = weighted @ terms.transpose(0, 2, 1) + np.diag([0.0, 1, 1, 1, 1, 1]) * SIDE * SIDE
    change = np.linalg.solve(normal, weighted @ (bright - dim).reshape(len(dim), SIDE * SIDE, 1))
    change = change.astype(np.float32).transpose(0, 2, 1)  # (P, 1, 6)
    light = change[..., :2] @ terms[:, :2]
    slip = np.clip(change[..., 2:], -MAX_SLIP, MAX_SLIP) @ terms[:, 2:]
    return 1 + change[..., 1:2], dim + light.reshape(dim.shape), slip.reshape(dim.shape)


def _halved(cells: np.ndarray) -> np.ndarray:
    """Thumbnails at half the side: the mean of each 2 x 2 block of cells."""
    rows = cells[:, ::2] + cells[:, 1::2]
    return (rows[:, :, ::2] + rows[:, :, 1::2]) / 4


def _colour_error(a: np.ndarray, b: np.ndarray, ratio: np.ndarray, swap: np.ndarray) -> np.ndarray:
    """(P, 2 * COLOUR_SIDE, COLOUR_SIDE). Brightening leaves chroma alone, or scales it by up to `ratio`."""
    a, b = (x.reshape(-1, 2 * COLOUR_SIDE, COLOUR_SIDE).astype(np.float32) - 128 for x in (a, b))
    dim = np.where(swap, b, a)
    bright = np.where(swap, a, b)
    return np.maximum(np.abs(bright - dim) - np.abs(dim * (ratio - 1)), 0)


def _mean(cells: np.ndarray) -> np.ndarray:
    return cells.mean(axis=(1, 2), keepdims=True)


def _typical(error: np.ndarray) -> np.ndarray:
    """The 95th percentile of each pair's errors, as (P, 1, 1)."""
    count = error.shape[1] * error.shape[2]
    return np.sort(error.reshape(-1, count), axis=1)[:, int(0.95 * count), None, None]


def _widest(cells: np.ndarray) -> np.ndarray:
    """The maximum over each cell and its eight neighbours."""
    for _ in range(2):
        wide = cells.copy()
        np.maximum(wide[:, 1:], cells[:, :-1], out=wide[:, 1:])
        np.maximum(wide[:, :-1], cells[:, 1:], out=wide[:, :-1])
        cells = wide.transpose(0, 2, 1)
    return cells
