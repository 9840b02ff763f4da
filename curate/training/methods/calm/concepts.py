"""An English sentence's concepts, which are its nouns and verbs, and the sentence with them out of order."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

MOST_WORDS = 64
"""A longer text counts by its beginning."""
_LONGEST_WORD = 40
_TOKEN = re.compile(r"\w+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\w+(?:-\w+)*|\S", re.IGNORECASE)
_NOUNS = ("NN0", "NN1", "NN2")
_NAME = "NP0"
_VERB = "VV"
"""Tags of the British National Corpus. The forms of be, do and have and the modal verbs have others."""


class Word(NamedTuple):
    start: int
    end: int
    lemma: str


@dataclass(frozen=True)
class Sentence:
    text: str
    nouns: list[Word]
    """Of a compound such as "tennis ball", only the last."""
    verbs: list[Word]
    names: list[Word]

    @classmethod
    def of(cls, text: str) -> "Sentence":
        text = beginning(text)
        tagged = _tagged(text)
        following = [tag for _, tag in tagged[1:]] + [""]
        words = [
            (word, tag, after)
            for (word, tag), after in zip(tagged, following, strict=False)
            if text[word.start : word.end].isalpha()
        ]
        return cls(
            text,
            [word for word, tag, after in words if tag in _NOUNS and after not in _NOUNS],
            [word for word, tag, _ in words if tag.startswith(_VERB)],
            [word for word, tag, _ in words if tag == _NAME],
        )

    @property
    def concepts(self) -> list[str]:
        """Lemmas, each once, in the order of the alphabet, which tells nothing of the sentence."""
        return sorted({word.lemma for word in (*self.nouns, *self.verbs, *self.names)})

    def scrambled(self, rng: np.random.Generator) -> str | None:
        """Nouns change places with nouns and verbs with verbs, and nothing else gives it away. None if none can."""
        moves: list[tuple[Word, str]] = []
        for group in (self.nouns, self.verbs):
            words = [_uncapitalised(self.text[word.start : word.end]) for word in group]
            if len({word.casefold() for word in words}) < 2:
                continue
            moved = [words[place] for place in rng.permutation(len(words))]
            if list(map(str.casefold, moved)) == list(map(str.casefold, words)):
                moved = moved[1:] + moved[:1]  # which always differs
            moves += [(slot, new) for slot, old, new in zip(group, words, moved, strict=True) if new != old]
        text = self.text
        for slot, word in sorted(moves, reverse=True):
            old = text[slot.start : slot.end]
            word = word if old == _uncapitalised(old) else word[0].upper() + word[1:]
            text = _with_article(text[: slot.start], word) + text[slot.end :]
        return text if moves else None


def beginning(text: str) -> str:
    """The first `MOST_WORDS` words, with single spaces."""
    return " ".join(word[0][:_LONGEST_WORD] for word in islice(re.finditer(r"\S+", text), MOST_WORDS))


def plain(text: str) -> str:
    """Its words alone. Texts that differ only in capitals, spaces and punctuation are the same."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def forms_in(text: str) -> set[str]:
    """Every word of a text, both as it stands and as its lemma, in lower case."""
    text = beginning(text)
    return {form.casefold() for word, _ in _tagged(text) for form in (word.lemma, text[word.start : word.end])}


def _tagged(text: str) -> list[tuple[Word, str]]:
    tokens = list(_TOKEN.finditer(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))
    tags = _tagger().tag_sent([token[0] for token in tokens]) if tokens else []
    return [(Word(*token.span(), lemma or token[0]), tag) for token, (_, lemma, tag) in zip(tokens, tags, strict=True)]


@cache
def _tagger() -> Any:
    from HanTa.HanoverTagger import HanoverTagger

    # Given a bare name, it would rather unpickle a file of that name in the working folder.
    return HanoverTagger(str(resources.files("HanTa").joinpath("morphmodel_en.pgz")))


def _uncapitalised(word: str) -> str:
    """A word without the capital that it owes to its place. "TV" keeps its own."""
    return word.lower() if word.istitle() else word


def _with_article(before: str, word: str) -> str:
    """`before` and then `word`, with "a" or "an" to suit it."""
    ending = "n" if re.match(r"[aeio]|u(?!ni|s[ei])|ho(?:ur|nou?r)", word, re.IGNORECASE) else ""
    return re.sub(r"(?<!\S)([Aa])n? $", rf"\1{ending} ", before) + word
