"""Copies of footage: frames of a video that shows what an original video does, however coarsely it was compressed.

One such frame may differ from its original by more than another moment of the same scene does. What tells a copy is
that its frames also *change* as the original's do, over the same times. Another day at a fixed camera does not.
"""

import numpy as np

from ..neighbours.search import groups, unit
from .gallery import Gallery, luma_of
from .windows import cut, without_borders

MOMENT = np.dtype([("video", np.int64), ("time", np.float64)])
"""Which video an image is a frame of, or -1, and when."""
NEIGHBOURS = 8
"""So many frames before and after one that resembles an original are compared too."""
OVERLAP = 5
"""So many of them must be alike."""
SLACK_SECONDS = 0.25
SIDE = 16
ALIKE = 0.8
"""The least correlation between a frame and its original."""
MOVES_ALIKE = 0.85
"""The least correlation between the changes of the two videos."""


class Timeline:
    """The frames among some images, by video and in order of time."""

    def __init__(self, moments: np.ndarray) -> None:
        self.moments = moments
        order = np.argsort(moments["time"], kind="stable")
        self.rows = {video: order[index] for video, index in groups(moments["video"][order]) if video >= 0}
        self.times = {video: moments["time"][rows] for video, rows in self.rows.items()}

    def around(self, row: int) -> np.ndarray:
        video, time = self.moments[row]
        place = int(np.searchsorted(self.times[video], time))
        return self.rows[video][max(0, place - NEIGHBOURS) : place + NEIGHBOURS + 1]

    def seconds(self, video: int) -> float:
        return float(np.ptp(self.times[video]))

    def step(self, rows: np.ndarray) -> float:
        """The mean time between these frames of one video."""
        return max(float(np.ptp(self.moments["time"][rows])) / max(len(rows) - 1, 1), 0.001)

    def shown_at(self, video: int, times: np.ndarray) -> np.ndarray:
        """The row of the frame that is on screen at each time, or -1 outside the video."""
        own = self.times[video]
        places = (np.searchsorted(own, times + 0.002, side="right") - 1).clip(0)  # times are rounded to 0.001
        inside = (times >= own[0] - SLACK_SECONDS) & (times <= own[-1] + SLACK_SECONDS)
        return np.where(inside, self.rows[video][places], -1)


def copied_footage(gallery: Gallery, originals: Timeline, images: np.ndarray, frames: Timeline) -> np.ndarray:
    """For each of N records with the fields `data` and `size`, the number of the original that it copies, or -1."""
    found = np.full(len(images), -1)
    if not (originals.rows and frames.rows):
        return found
    for match in gallery.shortlist(images):
        row = int(match["image"])
        video, time = originals.moments[match["original"]]
        if found[row] >= 0 or video < 0 or frames.moments["video"][row] < 0:
            continue
        ours = frames.around(row)
        theirs = originals.shown_at(video, frames.moments["time"][ours] - frames.moments["time"][row] + time)
        # A brief overlap proves little, unless it is all of one video.
        needed = min(OVERLAP, len(ours), max(2, int(originals.seconds(video) / frames.step(ours))))
        ours, theirs = ours[theirs >= 0], theirs[theirs >= 0]
        first, second = _patches(images["data"][ours], gallery.signatures[theirs], match)
        alike = (first * second).sum(axis=1) >= ALIKE
        # The matched frame was chosen for its likeness, so it is no witness where there are enough others.
        witnesses = alike & ((ours != row) | (alike.sum() < 3))
        if alike.sum() >= needed and _move_alike(first[witnesses], second[witnesses]):
            found[ours[alike]] = theirs[alike]
    return found


def _patches(ours: np.ndarray, theirs: np.ndarray, match: np.void) -> tuple[np.ndarray, np.ndarray]:
    """What K pairs of signatures have in common under a match's crop and turn, as centred unit rows."""
    first = luma_of(ours)[:, :, :: -1 if match["mirrored"] else 1]
    first = cut(without_borders(first) if match["trimmed"] else first, match["window"], SIDE)
    second = cut(np.rot90(luma_of(theirs), match["turns"], (1, 2)), match["original_window"], SIDE)
    first, second = (each.reshape(len(each), SIDE * SIDE) for each in (first, second))
    return unit(first - first.mean(axis=1, keepdims=True)), unit(second - second.mean(axis=1, keepdims=True))


def _move_alike(first: np.ndarray, second: np.ndarray) -> bool:
    if len(first) < 2:
        return False
    ours, theirs = (np.diff(each, axis=0).ravel() for each in (first, second))
    return bool(ours @ theirs > MOVES_ALIKE * np.linalg.norm(ours) * np.linalg.norm(theirs))
