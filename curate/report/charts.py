"""The geometry of the page's plots. `plots.html` draws it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .pool_stats import EDGES

LINE_POINTS = 200
BARS = 40
PERPLEXITY = 25


def ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """A few round numbers, from at most `low` to at least `high`."""
    span = high - low or abs(high) or 1
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 5)
    if whole:
        step = max(step, 1)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return [float(f"{i * step:.12g}") for i in range(first, last + 1)]  # rounded, or 3 * 0.1 would show its error


def line(x: Sequence[float] | np.ndarray, y: Sequence[float | None] | np.ndarray) -> dict[str, Any] | None:
    """A curve of bounded length, as means over runs of points, in per cent of the plot. None without values."""
    xs = np.asarray(x, float)
    ys = np.asarray(y, float)
    xs = xs[np.isfinite(ys)]
    ys = ys[np.isfinite(ys)]
    if len(xs) < 2:
        return None
    last = xs[-1]
    xs, ys = (np.array([run.mean() for run in np.array_split(v, min(len(v), LINE_POINTS))]) for v in (xs, ys))
    across = [tick for tick in ticks(0, last, whole=True) if tick <= last]
    up = ticks(min(0, ys.min()), max(0, ys.max()))
    points = zip(100 * xs / last, 100 - _per_cent(ys, up[0], up[-1]), strict=True)
    return {
        "points": " ".join(f"{a:.2f},{b:.2f}" for a, b in points),
        "x": _marks(across, 0, last),
        "y": _marks(up, up[0], up[-1]),
    }


def histograms(pool: np.ndarray, picks: np.ndarray) -> dict[str, Any] | None:
    """From counts between `EDGES`, each bar's share of the pool and of the picks, in per cent of the plot."""
    used = np.flatnonzero(pool + picks)
    if not len(used):
        return None
    width = math.ceil((used[-1] + 1 - used[0]) / BARS)
    starts = np.arange(used[0], used[-1] + 1, width)
    shares = [100 * np.add.reduceat(counts, starts) / max(counts.sum(), 1) for counts in (pool, picks)]
    low = EDGES[starts[0]]
    high = EDGES[starts[0]] + len(starts) * width * (EDGES[1] - EDGES[0])
    up = ticks(0, max(map(np.max, shares)))
    return {
        "bars": _per_cent(np.stack(shares, axis=1), 0, up[-1]).tolist(),
        "x": _marks([tick for tick in ticks(low, high) if low - 1e-9 <= tick <= high + 1e-9], low, high),
        "y": _marks(up, 0, up[-1], "%"),
    }


def flat_map(embeddings: np.ndarray) -> np.ndarray:
    """t-SNE of unit rows (N, D), N at least 4: (N, 2) in per cent of the plot."""
    from sklearn.manifold import TSNE

    centred = embeddings - embeddings.mean(axis=0)
    if centred.shape[1] == 1:  # t-SNE starts from two principal components
        centred = np.hstack([centred, np.zeros_like(centred)])
    if not centred.any():
        return np.full((len(centred), 2), 50.0)
    perplexity = min(PERPLEXITY, (len(centred) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=350, angle=0.8, random_state=0).fit_transform(centred)
    return (2 + 96 * (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9)).astype(float).round(1)


def _per_cent(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (100 * (values - low) / (high - low)).round(2)


def _marks(values: list[float], low: float, high: float, unit: str = "") -> list[tuple[float, str]]:
    return [(float(_per_cent(np.float64(value), low, high)), f"{value:,.10g}{unit}") for value in values]  # type: ignore[arg-type]
