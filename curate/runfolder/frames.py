"""Which frames a run takes from its videos."""

from ..data.frame_sampling import CHANGE, Sampling
from .record import Run


def sampling_of(run: Run) -> Sampling | None:
    """None if it reads no videos."""
    settings = run.settings.embed
    rate = settings.frame_rate
    if rate is None:
        rate = Sampling.rate if run.reads_videos else 0
    return Sampling(rate, CHANGE if settings.thin_frames else None) if rate else None
