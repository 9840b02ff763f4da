"""Windows on thumbnails: cutting them out, and moving one until it shows what another does.

A window is [[top, bottom], [left, right]], in fractions of its image's height and width.
"""

import numpy as np

from .signature import SIDE

WHOLE = np.array([[0, 1], [0, 1]], np.float32)
PLAIN_LEVELS = 12
"""A border's cells lie within this many levels of each other."""
OWN_BLUR = 0.4
"""How far making a thumbnail has blurred it already: a standard deviation, in cells."""


def cut(thumbnails: np.ndarray, windows: np.ndarray, side: int) -> np.ndarray:
    """Windows (N, 2, 2), or one for all, of float32 thumbnails (N, SIDE, SIDE), each resampled to `side` cells."""
    step = np.diff(windows) * np.float32(SIDE / side)
    centres = windows[..., :1] * SIDE + step * np.arange(0.5, side, dtype=np.float32)
    # Whatever a window's size, it ends up blurred by the same share of that size.
    variance = np.maximum((0.7 * step) ** 2 - OWN_BLUR**2, 0.2)[..., None]
    distance = centres[..., None] - np.arange(0.5, SIDE, dtype=np.float32)
    weights = np.exp(np.maximum(distance * distance * (-0.5 / variance), -30))
    weights /= weights @ np.ones((SIDE, 1), np.float32)
    return weights[..., 0, :, :] @ thumbnails @ weights[..., 1, :, :].swapaxes(-1, -2)


def part(windows: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The windows `inner`, which are in fractions of `windows`, in fractions of the image."""
    return windows[..., :1] + np.diff(windows) * inner


def inset(windows: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """Windows less this share of their size on each side."""
    return part(windows, WHOLE + np.float32(share) * np.array([1, -1], np.float32))


def relative(inner: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The inverse of `part`: `inner` in fractions of `windows`."""
    return (inner - windows[..., :1]) / np.diff(windows)


def area(windows: np.ndarray) -> np.ndarray:
    return np.diff(windows).clip(0).prod(axis=(-1, -2))


def centre_squares(sizes: np.ndarray) -> np.ndarray:
    """The central square of images of these widths and heights (N, 2)."""
    kept = sizes.min(axis=1, keepdims=True) / sizes[:, ::-1]
    return np.stack([1 - kept, 1 + kept], axis=2).astype(np.float32) / 2


def within_borders(thumbnails: np.ndarray) -> np.ndarray:
    """The window of each thumbnail that is left without its plain margins."""
    windows = np.empty((len(thumbnails), 2, 2), np.float32)
    for axis in (0, 1):
        low = thumbnails.min(axis=2 - axis)
        high = thumbnails.max(axis=2 - axis)
        for end, order in enumerate((slice(None), slice(None, None, -1))):
            span = np.maximum.accumulate(high[:, order], axis=1) - np.minimum.accumulate(low[:, order], axis=1)
            plain = (span <= PLAIN_LEVELS).sum(axis=1)
            # The next cell is still part border.
            windows[:, axis, end] = np.abs(end - np.where(plain, plain + 0.7, 0) / SIDE)
    return np.where(np.diff(windows) < 0.1, WHOLE, windows)


def without_borders(thumbnails: np.ndarray) -> np.ndarray:
    """Thumbnails whose plain margins repeat the nearest cell within, so that `cut` does not blur a border inwards."""
    cells = np.rint(within_borders(thumbnails) * SIDE).astype(int)
    rows, columns = (np.arange(SIDE).clip(cells[:, axis, :1], cells[:, axis, 1:] - 1) for axis in (0, 1))
    return thumbnails[np.arange(len(thumbnails))[:, None, None], rows[:, :, None], columns[:, None]]


def realign(fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One Gauss-Newton step for P pairs of patches (P, H, W), which may differ in brightness and contrast.

    Returns the windows (P, 2, 2) of `moving` that show what `fixed` shows, and the error (P,) that is expected to be
    left then, as a share of the contrast.
    """
    count, height, width = fixed.shape
    fixed, moving = _standard(fixed), _standard(moving)
    down, across = np.gradient((fixed + moving) / 2, 1 / height, 1 / width, axis=(1, 2))
    y = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    x = np.linspace(0, 1, width, dtype=np.float32)
    terms = np.stack([down * (1 - y), down * y, across * (1 - x), across * x, np.ones_like(fixed), fixed + moving], 1)
    terms = terms.reshape(count, 6, height * width)
    error = (fixed - moving).reshape(count, height * width, 1)
    # The ridge holds an edge in place where the picture says nothing about it.
    normal = terms @ terms.swapaxes(1, 2) + np.eye(6) * (0.01 * height * width)
    change = np.linalg.solve(normal, terms @ error).astype(np.float32)
    left = error - terms.swapaxes(1, 2) @ change
    return WHOLE + change[:, :4].reshape(count, 2, 2).clip(-0.1, 0.1), np.sqrt((left**2).mean(axis=(1, 2)))


def _standard(patches: np.ndarray) -> np.ndarray:
    centred = patches - patches.mean(axis=(1, 2), keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=(1, 2), keepdims=True) + 1e-3)
