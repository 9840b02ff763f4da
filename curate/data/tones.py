"""From deep or transparent pixels to eight bits of RGB that still show the picture."""

import math

import numpy as np
from PIL import Image, ImageFilter

_SAMPLE_PIXELS = 1 << 18
"""A range is found from about this many pixels."""
_BLOCK_VALUES = 1 << 22
_STRAY_SHARE = 0.001
"""This share of the values, at either end, may be hot or dead pixels."""
_GROUNDS = (255, 0, 128)
"""The grays that transparent pixels may take, in order of preference."""
_LEAST_CONTRAST = 48
"""An outline that is closer than this to its ground, of 255, counts as lost."""


def eight_bits(values: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Scale (H, W) or (H, W, C) numbers to 0-255, all channels alike. Pixels without data turn black."""
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLE_PIXELS))
    sample = values[::step, ::step]
    low, high = _range(sample[_has_data(sample, no_data)].astype(np.float64), values.dtype.kind == "f")
    result = np.empty(values.shape, np.uint8)
    rows = max(1, _BLOCK_VALUES // values[0].size)
    for start in range(0, len(values), rows):
        block = values[start : start + rows]
        known = np.where(_has_data(block, no_data), block.astype(np.float64), low)
        result[start : start + rows] = ((known.clip(low, high) - low) * (255 / (high - low))).round()
    return result


def _has_data(values: np.ndarray, no_data: float | None) -> np.ndarray:
    present = np.isfinite(values)
    if no_data is not None:
        with np.errstate(over="ignore"):
            present &= values != no_data
    return present


def _range(values: np.ndarray, is_float: bool) -> tuple[float, float]:
    """The values that become black and white.

    That is the least usual range that holds the picture, such as 12 bits, if the picture fills half of it. So a deep
    copy of an 8-bit image gets its tones back. Any other picture is stretched.
    """
    if not len(values):
        return 0, 1
    values = _without_fill_values(np.sort(values))
    stray = int(len(values) * _STRAY_SHARE)
    low, high = float(values[stray]), float(values[-1 - stray])
    if low == high:
        low, high = float(values[0]), float(values[-1])
    tops = [1] * is_float + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    top = next((top for top in tops if high <= top), None)
    if top and low >= 0 and (high - low >= top / 2 or high == low):
        return 0, top
    return low, high if high > low else low + max(1, abs(low))


def _without_fill_values(values: np.ndarray) -> np.ndarray:
    """Sorted values without a least or greatest one that lies further from the others than those do from each other.

    Such a value marks missing data, as -9999 does among heights, even if the file does not say so.
    """
    levels = np.unique(values)
    for below, above in ((2, 2), (2, 1), (1, 2), (2, 0), (0, 2), (1, 1), (1, 0), (0, 1)):
        kept = levels[below : len(levels) - above]
        if len(kept) < 3:
            continue
        spread = kept[-1] - kept[0]
        if (not below or kept[0] - levels[below - 1] > spread) and (not above or levels[-above] - kept[-1] > spread):
            return values[(values >= kept[0]) & (values <= kept[-1])]
    return values


def flattened(image: Image.Image) -> Image.Image:
    """An RGBA image on white; or on black or gray, if its shapes would be lost on white."""
    if image.getchannel("A").getextrema()[1] == 0:  # some programs write colours and leave the alpha channel at zero
        colours = image.convert("RGB")
        return colours if colours.getcolors(1) is None else Image.new("RGB", image.size, "white")
    flat = Image.new("RGB", image.size, (_ground(image),) * 3)
    flat.paste(image, mask=image)
    return flat


def _ground(image: Image.Image) -> int:
    """The first gray against which three quarters of the outline show, or else the best."""
    small = image.convert("LA").reduce(math.ceil(max(image.size) / 128))
    gray, alpha = np.moveaxis(np.asarray(small, np.float32), 2, 0)
    if alpha.mean() > 0.98 * 255:  # no more than rounded corners
        return _GROUNDS[0]
    outline = alpha - np.asarray(small.getchannel("A").filter(ImageFilter.MinFilter(3)))
    weight = outline if outline.any() else alpha
    lost = {ground: weight[abs(gray - ground) < _LEAST_CONTRAST].sum() for ground in _GROUNDS}
    return min(_GROUNDS, key=lambda ground: max(lost[ground], weight.sum() / 4))
