"""Patterns such as `{000..099}.tar`."""

import re
from collections.abc import Iterable

from braceexpand import braceexpand

from ...errors import InputError
from ..user_tables import shortened

MAX_BRACE_NAMES = 1_000_000
_RANGE = re.compile(r"(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?")


def brace_names(pattern: str) -> Iterable[str]:
    # The names are counted first, because braceexpand builds each range whole before it gives the first name.
    if _count(pattern) > MAX_BRACE_NAMES:
        raise InputError(f"{shortened(pattern)} names more than {MAX_BRACE_NAMES:,} files. Give their folder instead.")
    try:
        return braceexpand(pattern, escape=False)
    except ValueError:  # the braces do not pair up
        return [pattern]


def _count(pattern: str) -> int:
    """How many names a pattern gives."""
    # For each open brace: the names of its finished alternatives, and those of the present one.
    levels = [[0, 1]]
    for token in re.findall(r"\{[^{},]*\}|[{},]", pattern):
        if token == "{":
            levels.append([0, 1])
        elif token == "," and len(levels) > 1:
            levels[-1] = [sum(levels[-1]), 1]
        elif token == "}" and len(levels) > 1:
            inner = sum(levels.pop())
            levels[-1][1] *= inner
        elif (match := _RANGE.fullmatch(token[1:-1])) and match[1].isalpha() == match[2].isalpha():
            first, last = (ord(end) if end.isalpha() else int(end) for end in (match[1], match[2]))
            levels[-1][1] *= abs(last - first) // (int(match[3] or 1) or 1) + 1
    return max(map(sum, levels))
