"""The failures that are told to users in one line, without a traceback."""

import difflib
from collections.abc import Iterable


class CurateError(Exception):
    """The work could not be done, and the message says why. Exit status 1."""


class InputError(CurateError, ValueError):
    """The user's input or usage is wrong, and the message says how to put it right. Exit status 2."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    choices = sorted(known)
    message = f"Unknown {kind} {name!r}."
    if nearest := difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0):
        message += f" Did you mean {nearest[0]!r}?"
    if 1 < len(choices) <= 25:
        message += f" Choices: {', '.join(choices)}."
    return InputError(message)
