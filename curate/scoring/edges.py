"""A histogram of oriented gradients: where an image's outlines lie and how they run, whatever their colours.

Pretrained encoders group signs, digits and other aligned shapes by colour and typeface. This groups them by shape.
"""

import numpy as np

SIDE = 32
"""Of the grey thumbnail that is described."""
REGIONS = 4
"""Across and down. Each region has a histogram of its own."""
ORIENTATIONS = 8
WIDTH = REGIONS**2 * ORIENTATIONS


def edge_histograms(grey: np.ndarray) -> np.ndarray:
    """Rows (N, WIDTH) for thumbnails (N, SIDE, SIDE). A thumbnail and its negative get the same row."""
    down, across = np.gradient(grey.astype(np.float32), axis=(1, 2))
    turns = (np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS).astype(np.float32)
    # Each pixel votes for the orientations near its own. An even power makes opposite gradients alike.
    agreement = np.cos(np.arctan2(down, across)[..., None] - turns) ** 2
    votes = np.hypot(across, down)[..., None] * agreement * agreement * agreement
    side = SIDE // REGIONS
    histograms = votes.reshape(-1, REGIONS, side, REGIONS, side, ORIENTATIONS).sum(axis=(2, 4))
    # Contrast is evened out region by region, but an almost flat region's noise is not raised to full strength.
    strength = np.linalg.norm(histograms, axis=-1, keepdims=True)
    evened = histograms / (strength + 0.2 * strength.mean(axis=(1, 2), keepdims=True) + 1e-3)
    return np.sqrt(evened).reshape(len(grey), WIDTH)
