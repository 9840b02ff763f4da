"""Conditions on metadata, such as `width >= 256 and license in (cc0, "cc by")`. They are parsed, never run.

As in SQL, a comparison with a missing value is neither true nor false, and so is its negation.
"""

import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import InputError
from ..fields import as_number
from ..user_tables import column_name

_TOKEN = re.compile(r"""\s*("[^"]*"|'[^']*'|`[^`]*`|[<>=!]=|<>|&&|\|\||[<>=()\[\],]|[^\s<>=!()\[\],"'`&|]+)""")
_WORD = re.compile(r"[^<>=!()\[\],&|]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_DEPTH = 50
_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    **{"=": operator.eq, "==": operator.eq, "!=": operator.ne, "<>": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "contains": operator.contains},
}
_ORDERINGS = ("<", "<=", ">", ">=")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@dataclass(frozen=True)
class _Comparison:
    column: str
    sign: str
    value: str | float = ""

    def truth(self, metadata: Mapping[str, str]) -> bool | None:
        text = (metadata.get(self.column) or "").strip()
        if self.sign == "missing":
            return not text
        if not text:
            return None
        test = _TESTS[self.sign]
        if isinstance(self.value, float):
            try:
                number = as_number(text)
            except ValueError as error:
                if self.sign in _ORDERINGS or re.fullmatch(r"[\d,.+-]+", text):
                    raise InputError(f"The condition compares {self.column} with a number, but {error}.") from error
                return test is operator.ne
            return None if number is None else test(number, self.value)
        if _DATE.match(self.value) and self.sign != "contains":
            if not _DATE.match(text):
                raise InputError(f"The condition compares {self.column} with a date, but {text!r} is not YYYY-MM-DD.")
            # To the precision asked for, so that `taken <= 2024-01-05` takes in all of that day.
            return test(text[: len(self.value)].replace(" ", "T"), self.value.upper().replace(" ", "T"))
        return test(_folded(text), _folded(self.value))


@dataclass(frozen=True)
class _Logic:
    word: str
    operands: tuple["_Node", ...]

    def truth(self, metadata: Mapping[str, str]) -> bool | None:
        if self.word == "not":
            truth = self.operands[0].truth(metadata)
            return None if truth is None else not truth
        decisive = self.word == "or"  # one true operand decides an `or`, and one false operand an `and`
        unknown = False
        for operand in self.operands:
            truth = operand.truth(metadata)
            if truth is decisive:
                return decisive
            unknown |= truth is None
        return None if unknown else not decisive


_Node = _Comparison | _Logic


@dataclass(frozen=True)
class Condition:
    """Call it with an image's metadata to learn whether the image is kept."""

    root: _Node
    columns: frozenset[str]

    def __call__(self, metadata: Mapping[str, str]) -> bool:
        return self.root.truth(metadata) is True


def parse_condition(text: str) -> Condition:
    parser = _Parser(text)
    root = parser.either(0)
    if parser.tokens:
        raise parser.expected("`and`, `or` or the end")
    return Condition(root, frozenset(parser.columns))


class _Parser:
    """Recursive descent: `either` reads `or`, `both` reads `and`, and `single` reads `not`, brackets or one test."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.columns = set[str]()
        self.tokens: list[str] = []  # the next one is last
        position = 0
        while match := _TOKEN.match(text, position):
            self.tokens.append(match[1])
            position = match.end()
        self.tokens.reverse()
        if rest := text[position:].strip():
            raise InputError(f"Cannot read the condition {text!r} from {rest!r} on. Close quotes; write and, or, not.")

    def expected(self, what: str) -> InputError:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        return InputError(
            f"Cannot read the condition {self.text!r}: expected {what}, found {found}. "
            "An example: width >= 256 and license in (cc0, 'cc by')"
        )

    def take(self, *choices: str) -> str | None:
        return self.tokens.pop().lower() if self.tokens and self.tokens[-1].lower() in choices else None

    def need(self, *choices: str) -> str:
        if token := self.take(*choices):
            return token
        raise self.expected(" or ".join(f"`{choice}`" for choice in choices))

    def word(self, what: str) -> tuple[str, bool]:
        """A name or a value, and whether it stood in quotes."""
        if not self.tokens or not _WORD.match(self.tokens[-1]):
            raise self.expected(what)
        token = self.tokens.pop()
        return (token[1:-1], True) if token[0] in "\"'`" else (token, False)

    def either(self, depth: int) -> _Node:
        operands = [self.both(depth)]
        while self.take("or", "||"):
            operands.append(self.both(depth))
        return operands[0] if len(operands) == 1 else _Logic("or", tuple(operands))

    def both(self, depth: int) -> _Node:
        operands = [self.single(depth)]
        while self.take("and", "&&"):
            operands.append(self.single(depth))
        return operands[0] if len(operands) == 1 else _Logic("and", tuple(operands))

    def single(self, depth: int) -> _Node:
        if depth > _MAX_DEPTH:
            raise InputError(f"The condition is nested more than {_MAX_DEPTH} deep.")
        if self.take("not"):
            return _Logic("not", (self.single(depth + 1),))
        if self.take("("):
            inner = self.either(depth + 1)
            self.need(")")
            return inner
        column = column_name(self.word("a column")[0])
        self.columns.add(column)
        node: _Node
        if self.take("is"):
            negated = self.take("not")
            self.need("missing", "null", "empty")
            node = _Comparison(column, "missing")
        else:
            negated = self.take("not")
            sign = self.need("in", "contains") if negated else self.need(*_TESTS, "in")
            node = self.one_of(column) if sign == "in" else self.comparison(column, sign)
        return _Logic("not", (node,)) if negated else node

    def one_of(self, column: str) -> _Node:
        closing = ")" if self.need("(", "[") == "(" else "]"
        operands = [self.comparison(column, "=")]
        while self.need(",", closing) == ",":
            operands.append(self.comparison(column, "="))
        return _Logic("or", tuple(operands))

    def comparison(self, column: str, sign: str) -> _Comparison:
        value, quoted = self.word("a value")
        if not value.strip():
            raise InputError(f"To ask for an empty {column}, write `{column} is missing` or `{column} is not missing`.")
        is_number = re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", value, re.I) and sign != "contains"
        # `= '007'` compares text, and so does an id too long for a float. `> '256'` still compares numbers.
        meant_as_text = quoted or re.fullmatch(r"\d{16,}", value)
        if is_number and (sign in _ORDERINGS or not meant_as_text):
            return _Comparison(column, sign, float(value))
        if sign in _ORDERINGS and not quoted and not _DATE.match(value):
            raise InputError(f"`{column} {sign}` needs a number, a date as YYYY-MM-DD or quoted text, not {value}.")
        return _Comparison(column, sign, value)
