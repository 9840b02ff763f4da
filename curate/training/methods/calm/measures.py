"""How well a T5 does CALM's three tasks on sentences that it has not seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ....hashing import key_of
from ....progress import progress
from .concepts import Sentence, forms_in
from .method import SPARE_TOKENS
from .tasks import Prompts, scored, written

MEASURES = ("Concept coverage", "Order recovery", "Choice accuracy")
BATCH_SIZE = 64


@torch.no_grad()
def measure(t5: Any, tokenizer: Any, sentences: Sequence[Sentence], rng_seed: int) -> dict[str, np.ndarray]:
    """For each measure a value from 0 to 1 for each sentence, which is NaN where its words cannot move.

    Coverage is the share of the concepts that are in what the model writes from them. Order is recovered if it writes
    the very words of the sentence; copying the source scores 0. A choice is right if the sentence is likelier than its
    scrambled form. Both orders of the options are tried, so that always taking the first scores a half.
    """
    prompts = Prompts(tokenizer)
    coverage, recovery, choice = np.full((3, len(sentences)), np.nan)
    by_length = sorted(range(len(sentences)), key=lambda row: (len(sentences[row].text), sentences[row].text))
    with progress("Measuring", len(sentences), "sentences") as advance:
        for start in range(0, len(sentences), BATCH_SIZE):
            rows = by_length[start : start + BATCH_SIZE]
            rngs = {row: np.random.default_rng([rng_seed, int(key_of(sentences[row].text), 16)]) for row in rows}
            true = {row: prompts.tokens(sentences[row].text) for row in rows}
            longest = max(map(len, true.values())) + SPARE_TOKENS
            sources = [prompts.from_concepts(sentences[row].concepts, rngs[row]) for row in rows]
            for row, tokens in zip(rows, written(t5, sources, longest), strict=True):
                forms = forms_in(prompts.text(tokens))
                coverage[row] = np.mean([concept.casefold() in forms for concept in sentences[row].concepts])
            false = {row: prompts.tokens(text) for row in rows if (text := sentences[row].scrambled(rngs[row]))}
            if false:
                restored = written(t5, [prompts.in_order(tokens) for tokens in false.values()], longest)
                recovery[list(false)] = list(map(prompts.is_same, restored, (true[row] for row in false)))
                choice[list(false)] = _chooses_well(t5, prompts, [(true[row], false[row]) for row in false])
            advance(len(rows))
    return dict(zip(MEASURES, (coverage, recovery, choice), strict=True))


def _chooses_well(t5: Any, prompts: Prompts, pairs: list[tuple[list[int], list[int]]]) -> np.ndarray:
    right = []
    for true_first in (True, False):
        sources = [prompts.which(*pair, true_first=true_first) for pair in pairs]
        surprise = []
        for options in zip(*pairs, strict=True):
            targets = list(map(prompts.ended, options))
            surprise.append(scored(t5, sources, targets)[0].cpu().numpy() * list(map(len, targets)))
        right.append(surprise[0] < surprise[1])
    return np.mean(right, axis=0)
