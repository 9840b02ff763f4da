"""curate's sentences are written for images. In a run of other samples, they get that sample's noun."""

import re
from collections.abc import Iterable, Iterator

import jinja2.ext
from jinja2.lexer import Token, TokenStream

from ..runfolder.record import Run
from ..stages.common.medium import medium_of

_IMAGE = r"(?<!\S)(?:([Aa])n (?=image))?({})(s?)(?![\w/=-]|\.\w)"
"""As a word of a sentence, and not as a part of a path, a setting or an attribute."""


def noun_of(run: Run) -> str:
    return medium_of(run.settings.encoder).noun


def reworded(sentence: str, noun: str) -> str:
    """A clip still has a picture, and a text has none."""
    if noun == "image":
        return sentence
    pattern = _IMAGE.format("image|picture" if noun == "text" else "image")
    return re.sub(pattern, lambda found: f"{found[1] + ' ' if found[1] else ''}{noun}{found[3]}", sentence)


class Wording:
    """`reworded` for sentences that may quote the user: the run's folder, its condition, or any of these `names`."""

    def __init__(self, run: Run, names: Iterable[str] = ()) -> None:
        self.noun = noun_of(run)
        own = [text for text in (run.root, run.settings.select.where, *names) if text]
        at_risk = sorted({text for text in own if reworded(text, self.noun) != text}, key=len, reverse=True)
        self.quoted = re.compile(f"({'|'.join(map(re.escape, at_risk))})") if at_risk else None

    def __call__(self, sentence: str) -> str:
        pieces = self.quoted.split(sentence) if self.quoted else [sentence]
        return "".join(piece if place % 2 else reworded(piece, self.noun) for place, piece in enumerate(pieces))


class RewordTemplates(jinja2.ext.Extension):
    """Rewords what a template itself says, with the global `noun`. The values that fill it stay as they are."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        noun = str(self.environment.globals["noun"])
        for token in stream:
            yield token._replace(value=reworded(token.value, noun)) if token.type in ("data", "string") else token
