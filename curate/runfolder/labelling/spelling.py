"""Labels as people type them: other spellings of a known class or of "not mine", and likely typos."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from ...data import fields
from ...errors import InputError

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014", "''\"\"----")
NOT_MINE = "not mine"
"""The answer that turns a pick down."""
_TURNING_DOWN = (
    *(NOT_MINE, "not one of mine", "none of mine", "not ours", "not one of ours", "none of these", "none of the above"),
    *("off target", "off topic", "out of scope", "not relevant", "irrelevant", "unrelated", "reject", "rejected"),
    *("veto", "vetoed", "none"),
)
"""Each means `NOT_MINE`, unless the user has a class of that name."""
_NO_ANSWER = ("?", "??", "???", "-", "-1", "n/a", "#n/a", "nan", "null", "unsure", "not sure", "don't know", "skip")
"""Each means that the image has no answer yet, unless the user has a class of that name."""


def checked(typed: Mapping[str, str], known: Collection[str], new: Collection[str] = ()) -> dict[str, str]:
    """The labels by image id, each in its one spelling. A likely typo is refused, unless `new` names it."""
    spelt = spelt_as_known(typed.values(), known, new)
    labels = {image: spelt[label] for image, label in typed.items()}
    named = set(map(fields.tidy, new))
    if typos := likely_typos((label for label in labels.values() if label not in named), known):
        slips = "; ".join(f"{typo!r} looks like a typo of {meant!r}" for typo, meant in list(typos.items())[:10])
        way_out = f"give `curate label` the option --new-class {shlex.quote(next(iter(typos)))}"
        raise InputError(f"{slips}. Correct it or, if it is a class of its own, {way_out}. No answer was changed.")
    return labels


def folded(label: str) -> str:
    """The form in which labels are compared: without case, quotes, and the marks between or after words."""
    text = unicodedata.normalize("NFKC", fields.tidy(label)).casefold().translate(_TYPOGRAPHY).strip("'\".! ")
    text = re.sub(r"^(\d+)\.0$", r"\1", text)  # a data frame with a gap turns `3` into `3.0`
    return re.sub(r"(?<=\D)[\s_-]+|[\s_-]+(?=\D)", "", text) or text


def spelt_as_known(labels: Iterable[str], known: Collection[str], new: Collection[str] = ()) -> dict[str, str]:
    """For each label as typed: a known class, `NOT_MINE`, or the commonest spelling of a new class.

    The names in `new` count as known ones.
    """
    counts = Counter(labels)
    rarest_first = sorted(counts, key=lambda label: (counts[label], label))
    spellings = {folded(label): fields.tidy(label) for label in rarest_first}
    spellings |= {folded(words): NOT_MINE for words in _TURNING_DOWN}
    spellings |= {folded(words): "" for words in ("", *_NO_ANSWER)}
    spellings |= {folded(name): name for name in sorted(known)}
    spellings |= {folded(name): fields.tidy(name) for name in new}
    spellings[folded(NOT_MINE)] = NOT_MINE
    # One letter is a name in its own case, since `a` and `A` are two classes of letters.
    as_typed = {label for label in counts if label in known or (len(label) == 1 and label.isalpha())}
    return {label: label if label in as_typed else spellings[folded(label)] for label in counts}


def likely_typos(labels: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The labels that are nearly a known class, or that come once and are nearly a commoner one; each with that one."""
    counts = Counter(filter(None, labels))
    typos = {}
    for label in sorted(counts.keys() - {*known, NOT_MINE}):
        commoner = [other for other, count in counts.items() if count > 1] if counts[label] == 1 else []
        meant = next((name for name in (*sorted(known), NOT_MINE, *commoner) if _is_slip(label, name)), None)
        if meant:
            typos[label] = meant
    return typos


def _is_slip(typed: str, name: str) -> bool:
    """Names that differ in a number, in a last letter that stands alone, or as `cat` and `car` do, are two names."""
    if abs(len(typed) - len(name)) > 4 or re.findall(r"\d+", typed) != re.findall(r"\d+", name):
        return False
    if all(re.search(r"[\s_-]\w$", each) for each in (typed, name)) and typed[:-1] == name[:-1]:
        return False
    typed = folded(typed)
    name = folded(name)
    if min(len(typed), len(name)) < 3 or (len(typed) == len(name) == 3 and sorted(typed) != sorted(name)):
        return False
    allowed = 2 if len(name) >= 8 else 1
    return abs(len(typed) - len(name)) <= allowed and _edits(typed, name) <= allowed


def _edits(a: str, b: str) -> int:
    """The fewest letters to add, drop, change or swap with a neighbour that turn `a` into `b`."""
    rows = [list(range(len(b) + 1))]
    for i in range(1, len(a) + 1):
        row = [i]
        for j in range(1, len(b) + 1):
            row.append(min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (a[i - 1] != b[j - 1])))
            if i > 1 and j > 1 and a[i - 1] == b[j - 2] and a[i - 2] == b[j - 1]:
                row[-1] = min(row[-1], rows[-2][j - 2] + 1)
        rows.append(row)
    return rows[-1][-1]
