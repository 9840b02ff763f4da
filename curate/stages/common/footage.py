"""The frames among signed images, and which of them copy the footage of excluded videos."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.frame_sampling import TIME_MARK
from ...scoring.filters.footage import MOMENT, Timeline


def timeline_of(table: pa.Table) -> Timeline:
    """From the columns `source` and `member`."""
    moments = np.full(len(table), -1, MOMENT)
    found = pc.extract_regex(table["member"], rf"(?s)^(?P<name>.*){TIME_MARK}(?P<time>\d+\.\d+)$").combine_chunks()
    rows = np.flatnonzero(found.is_valid())
    numbers: dict[tuple[str, str], int] = {}
    for row, source, frame in zip(
        rows, table["source"].take(rows).to_pylist(), found.take(rows).to_pylist(), strict=True
    ):
        moments[row] = numbers.setdefault((source, frame["name"]), len(numbers)), float(frame["time"])
    return Timeline(moments)
