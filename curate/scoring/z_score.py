"""Standard scores."""

import numpy as np


def z_score(values: np.ndarray) -> np.ndarray:
    """Standard scores; all zero if the values do not vary."""
    spread = values.std(ddof=1, dtype=np.float64) if len(values) > 1 else 0
    return (values - values.mean(dtype=np.float64)) / spread if spread > 0 else np.zeros(len(values))
