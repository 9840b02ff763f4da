"""Passwords, tokens and signatures in URLs: finding them, and keeping them out of files and messages."""

import re
from urllib.parse import unquote

from .errors import InputError

HIDDEN = "***"

# `pathlib` leaves one slash after the scheme, and on Windows a backslash.
_WEB = r"(?<![a-z])(?:https?|s?ftps?|(?:web)?davs?|wss?):[/\\]+"
_BUCKET = r"(?<![a-z])(?:s3[an]?|gc?s|oss|r2):[/\\]+"
_TOKEN_FIRST = r"(?<![a-z])(?:https?|(?:web)?davs?|wss?|s3[an]?|gc?s|oss|r2|tcp|tls):[/\\]+"
_ANY = rf"(?:{_WEB}|{_BUCKET}|(?<=\w)://)"
_BEFORE_HOST = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"({_ANY})[^/\s\[:]*:(?!\d+\s)[^/]*(?=@)",  # a password, perhaps with a space
        rf"({_BUCKET})[^/\s]*:\S*(?=@)",  # a bucket has no port, and a secret key may hold slashes
        rf"({_ANY})[^/\s\[:]*:(?!\d+/|:)\S*(?=@)",  # one with a slash, and not a port
        rf"({_TOKEN_FIRST}|://(?=hf_|gh[pos]_))[^/\s]+(?=@)",  # a token alone. Other stores put a plain name here
    )
]
_SECRET_NAME = (
    r"(?:[\w.-]*[_.-])?(?:sig|auth|key|pass|pwd|jwt|hmac|sas)"
    r"|[\w.-]*(?:signature|token|secret|passw|credential|authorization|apikey|accesskey|accountkey)[\w.-]*"
)
_PARAMETER = re.compile(rf"([?&#;](?:{_SECRET_NAME})=)[^&\s]+", re.IGNORECASE)
_QUERY = re.compile(rf"({_WEB}[^\s?#]*[?#]|{_ANY}[^\s?]*\?(?=[\w.-]+=))[^\s'\"]+", re.IGNORECASE)
_URL = re.compile(_ANY, re.IGNORECASE)


def without_secrets(text: str, encodings: int = 4) -> str:
    """Text in which a URL's password and each parameter named like a secret are hidden. Other text is unchanged."""
    if not ("@" in text or "=" in text or "%" in text):
        return text
    hidden = text
    if _URL.search(text):
        for pattern in (*_BEFORE_HOST, _PARAMETER):
            hidden = pattern.sub(rf"\1{HIDDEN}", hidden)
    # Percent signs may encode a secret's marks, or a whole URL inside another, more than once.
    decoded = unquote(hidden)
    if encodings and decoded != hidden and (inner := without_secrets(decoded, encodings - 1)) != decoded:
        return inner
    return hidden


def for_message(text: str) -> str:
    """`without_secrets`, and without any URL's query, since a secret there can have any name."""
    return _QUERY.sub(rf"\1{HIDDEN}", without_secrets(text))


def refuse_secret(text: str) -> None:
    """Refuse an option or a setting that holds a URL with a secret."""
    if without_secrets(text) != text:
        raise _refusal()


def refuse_secret_location(location: str) -> None:
    """As `refuse_secret`, and also any query, or a secret that was hidden when the location was read from a table."""
    was_hidden = _URL.search(location) and re.search(r"[/\\]\*\*\*@|=\*\*\*", location)
    if was_hidden or for_message(location) != location or re.search(r"://.*\?[\w.-]+=", unquote(location)):
        raise _refusal()


def refuse_secret_address(address: str) -> None:
    """A scheduler's address is a host and a port, perhaps without a scheme. Anything more may be a secret."""
    if re.search(r"[@?#;&=]", unquote(unquote(address))):
        raise _refusal()


def _refusal() -> InputError:
    return InputError("A URL holds a password or token, which would be recorded. Pass it through the environment.")
