"""An index of the ways in which some images may have been cropped or turned, which shortlists their edited copies."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from ..neighbours.kmeans import kmeans
from ..neighbours.search import groups, nearest, quantise, unit
from .signature import unpack
from .windows import WHOLE, centre_squares, cut, inset, within_borders, without_borders

CUTS = (0.03, 0.1, 0.17)
"""Shares cut off one side. Any crop of up to 20% a side is within 3.5% of a combination of these."""
CROPS = np.array(
    [
        [[top, 1 - bottom], [left, 1 - right]]
        for cuts in ((0, 0.2), CUTS, (0.065,), (0.135,))  # the extremes and even crops are common
        for top, bottom, left, right in product(cuts, repeat=4)
    ],
    np.float32,
)
"""The first is the whole image."""
VIEWS = len(CROPS) + 5
"""An image is indexed as each of `CROPS`, as its centre square, without its margins, and in three quarter turns."""
FREQUENCIES = 8
MARGIN = 0.05
"""The share of a window that is ignored on each side, where a thin border would show."""
FRAME = 0.13
"""The share of each side that is cut off an image to look it up without its frame."""
PROBES = 12
"""How many inverted lists a query is compared with."""
MIN_COSINE = 0.7
TRIES = 3
"""How many views are shortlisted for an image, each of another original or in another orientation."""
BLOCK_ROWS = 4096

MATCH = np.dtype(
    [
        ("image", np.int64),
        ("mirrored", bool),
        ("trimmed", bool),
        ("window", np.float32, (2, 2)),
        ("original", np.int64),
        ("turns", np.int8),
        ("original_window", np.float32, (2, 2)),
        ("cosine", np.float32),
    ]
)
"""A window of an image, perhaps after mirroring it, that resembles one of an original after some quarter turns."""


class Gallery(NamedTuple):
    """Each view of each original is a row, numbered original * VIEWS + view, and is listed under one centre."""

    signatures: np.ndarray  # (B, SIGNATURE_BYTES)
    sizes: np.ndarray  # (B, 2) widths and heights
    centres: np.ndarray  # (K, D)
    starts: np.ndarray  # (K + 1,) where each centre's list begins in `rows` and `codes`
    rows: np.ndarray
    codes: np.ndarray  # (B * VIEWS, D) int8

    @classmethod
    def of(cls, originals: np.ndarray) -> "Gallery":
        """Index one or more records with the fields `data` (a signature) and `size`."""
        codes: np.ndarray = np.empty((len(originals), VIEWS, FREQUENCIES**2), np.int8)
        for start in range(0, len(originals), BLOCK_ROWS):
            block = originals[start : start + BLOCK_ROWS]
            luma = luma_of(block["data"])
            views = [(luma, window) for window in (*CROPS, centre_squares(block["size"]), within_borders(luma))]
            views += [(np.rot90(luma, turns, (1, 2)).copy(), WHOLE) for turns in (1, 2, 3)]
            for view, (thumbnails, windows) in enumerate(views):
                codes[start : start + BLOCK_ROWS, view] = _codes(thumbnails, windows)
        codes = codes.reshape(-1, FREQUENCIES**2)
        count = math.isqrt(len(codes))
        rng = np.random.default_rng(0)
        centres = quantise(kmeans(unit(codes[rng.integers(len(codes), size=32 * count)]), count, rng, iterations=4))
        blocks = np.array_split(codes, len(codes) // (16 * BLOCK_ROWS) + 1)
        lists = np.concatenate([nearest(block / np.float32(128), centres, 1)[1][:, 0] for block in blocks])
        rows = np.argsort(lists, kind="stable").astype(np.int32)
        used, starts = np.unique(lists[rows], return_index=True)
        signatures, sizes = originals["data"].copy(), originals["size"].copy()
        return cls(signatures, sizes, centres[used], np.append(starts, len(rows)), rows, codes[rows])

    def shortlist(self, images: np.ndarray) -> np.ndarray:
        """Up to `TRIES` `MATCH` records for each image, best first. They do not depend on the other images."""
        queries, codes = _queries(images)
        cosines, rows = self._search(codes)
        which, probe = np.nonzero(cosines >= MIN_COSINE)
        matches = queries[which]
        matches["cosine"] = cosines[which, probe]
        matches["original"], views = np.divmod(rows[which, probe], VIEWS)
        matches["turns"] = np.maximum(views - (VIEWS - 4), 0)
        order = np.lexsort((-matches["cosine"], matches["image"]))
        pair = (matches["image"] * len(self.sizes) + matches["original"]) * 8 + matches["turns"] * 2
        order = order[np.sort(np.unique((pair + matches["mirrored"])[order], return_index=True)[1])]
        owners = matches["image"][order]
        order = order[np.arange(len(order)) - np.searchsorted(owners, owners) < TRIES]
        matches, views = matches[order], views[order]

        windows = np.concatenate([CROPS, [WHOLE] * 5])[views]
        square, trimmed = views == len(CROPS), views == len(CROPS) + 1
        windows[square] = centre_squares(self.sizes[matches["original"][square]])
        windows[trimmed] = within_borders(luma_of(self.signatures[matches["original"][trimmed]]))
        matches["original_window"] = inset(windows, MARGIN)
        matches["window"] = inset(matches["window"], MARGIN)
        return matches

    def whole_codes(self) -> np.ndarray:
        """The code of each original as it is, (B, D)."""
        places = np.flatnonzero(self.rows % VIEWS == 0)
        return self.codes[places[np.argsort(self.rows[places])]]

    def _search(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best cosine and its row in each probed list, (Q, PROBES). Products of such small integers are exact."""
        queries = codes / np.float32(128)
        lists = nearest(queries, self.centres, PROBES)[1]
        cosines = np.empty(lists.size, np.float32)
        rows = np.empty(lists.size, np.int64)
        for centre, places in groups(lists.ravel()):
            start, end = self.starts[centre : centre + 2]
            best, found = nearest(queries[places // lists.shape[1]], self.codes[start:end] / np.float32(128), 1)
            cosines[places] = best[:, 0]
            rows[places] = self.rows[start + found[:, 0]]
        return cosines.reshape(lists.shape), rows.reshape(lists.shape)


def luma_of(signatures: np.ndarray) -> np.ndarray:
    return unpack(signatures)["luma"].astype(np.float32)


def _queries(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image's half of a `MATCH` for each way in which it is looked up, and the codes of those windows."""
    luma = luma_of(images["data"])
    queries = []
    codes = []
    for mirrored, thumbnails in ((False, luma), (True, luma[:, :, ::-1].copy())):
        choices = [WHOLE, within_borders(thumbnails)]
        if not mirrored:  # the original may be this image's centre square, or lie in a frame that is not plain
            choices += [centre_squares(images["size"]), np.tile(inset(WHOLE, FRAME), (len(luma), 1, 1))]
        for choice, windows in enumerate(choices):
            wanted = np.arange(len(luma)) if windows is WHOLE else np.flatnonzero((windows != WHOLE).any(axis=(1, 2)))
            chosen = windows if windows is WHOLE else windows[wanted]
            query = np.zeros(len(wanted), MATCH)
            query["image"], query["mirrored"], query["window"] = wanted, mirrored, chosen
            queries.append(query)
            query["trimmed"] = trimmed = choice == 1
            codes.append(_codes(without_borders(thumbnails[wanted]) if trimmed else thumbnails[wanted], chosen))
    return np.concatenate(queries), np.concatenate(codes)


def _codes(thumbnails: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The lowest frequencies of each window, as int8 rows of length 127."""
    side = 12
    steps = np.arange(FREQUENCIES)
    waves = np.cos(np.pi * steps[:, None] * (np.arange(side) + 0.5) / side)
    waves = unit(waves)
    spectrum = waves @ cut(thumbnails, inset(windows, MARGIN), side) @ waves.T
    # A photo's spectrum falls with the frequency. Unweighted, all photos with a bright sky would be alike.
    weighted = spectrum * np.hypot(steps[:, None], steps).astype(np.float32)
    return np.rint(127 * unit(weighted.reshape(len(thumbnails), FREQUENCIES**2))).astype(np.int8)
