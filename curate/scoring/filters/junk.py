"""Junk: images that are tiny, flat or noise, and more so than the seed set's own."""

from dataclasses import dataclass

import numpy as np

from .signature import SIDE, unpack

KINDS = ("tiny", "flat", "noise")
TINY_SIDE = 32
"""An image with a side of fewer pixels is tiny: it cannot fill the signature's thumbnail."""
FLAT_SPAN = 5
"""An image that spans fewer of the 255 levels is flat. Compression alone moves a flat colour by one or two."""
NOISE_CORRELATION = 0.15
"""A thumbnail whose nearby cells correlate less is noise. It is four standard errors of white noise's correlation."""
NOISE_PEAK = 5.5
"""A cell this many standard deviations from the mean is not noise but an object, such as a bird in a grainy sky."""
SEED_STRAYS = 0.01
"""The share of the seed set that may be junk itself without moving the limits."""
POOL_STRAYS = 0.5
"""The same for a sample of the pool, which stands in where a run has no seed set."""

TRAITS = np.dtype([(name, np.float32) for name in ("side", "span", "correlation", "peak", "grain")])
"""An image's short side; its thumbnail's range of levels, correlation between nearby cells and most outlying cell; and
the standard deviation of its single pixels."""


def traits_of(signatures: np.ndarray, short_side: np.ndarray) -> np.ndarray:
    """(N,) records of `TRAITS`, for (N, SIGNATURE_BYTES) signatures and the images' short sides in pixels."""
    fields = unpack(signatures)
    traits = np.empty(len(fields), TRAITS)
    traits["side"] = short_side
    traits["grain"] = fields["grain"]
    traits["span"] = np.maximum(np.ptp(fields["luma"], axis=(1, 2)), np.ptp(fields["chroma"], axis=(2, 3)).max(axis=1))
    x = fields["luma"].astype(np.float32)
    x -= x.mean(axis=(1, 2), keepdims=True)
    variance = np.maximum(_mean_product(x, x), 1e-6)
    near, far = (
        np.maximum(np.abs(_mean_product(x[:, n:], x[:, :-n])), np.abs(_mean_product(x[:, :, n:], x[:, :, :-n])))
        for n in (1, 2)
    )
    # Neighbouring cells share pixels, which correlates them even in white noise, and more if it was enlarged.
    traits["correlation"] = np.maximum(near / variance - np.where(short_side < SIDE, 0.3, 0.1), far / variance)
    traits["peak"] = np.abs(x).max(axis=(1, 2)) / np.sqrt(variance)
    return traits


def _mean_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nij->n", a, b) / (a.shape[1] * a.shape[2])


@dataclass(frozen=True)
class JunkLimits:
    """An image has to be twice as small, plain or noisy as the seed set's extremes to be junk."""

    side: float
    span: float
    grain: float

    @classmethod
    def from_seed(cls, seed: np.ndarray, share: float = SEED_STRAYS) -> "JunkLimits":
        """`seed` holds the traits of the seed set."""
        strays = int(share * len(seed))
        like_noise = seed["correlation"] < 1.5 * NOISE_CORRELATION
        return cls(
            side=min(TINY_SIDE, float(np.sort(seed["side"])[strays]) / 2),
            span=min(FLAT_SPAN, float(np.sort(seed["span"])[strays]) / 2),
            grain=2 * float(np.sort(seed["grain"] * like_noise)[-1 - strays]),
        )

    def judge(self, traits: np.ndarray) -> np.ndarray:
        """(N,) index into `KINDS`, or -1 for an image that is not junk."""
        flat = traits["span"] < self.span
        formless = (traits["correlation"] < NOISE_CORRELATION) & (traits["peak"] < NOISE_PEAK)
        # The thumbnail of a large image of noise is flat; its single pixels are not.
        noise = np.where(flat, traits["grain"] > FLAT_SPAN, formless) & (traits["grain"] > self.grain)
        return np.select([traits["side"] < self.side, flat & ~noise, noise], range(len(KINDS)), -1)
