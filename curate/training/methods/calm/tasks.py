"""CALM's three tasks as tokens. Training and measuring share them, so their prompts cannot differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .concepts import Sentence, plain

IGNORED = -100
"""Pads rows of tokens, and is never scored or attended to."""
MOST_TOKENS = 128
"""Of a sentence."""
FROM_CONCEPTS = "generate a sentence with the following concepts:"
IN_ORDER = "correct the order of the following sentence:"
WHICH = ("Which sentence is correct?: options: 1:", "2:")

Tokens = list[int]


@dataclass(frozen=True)
class Prompts:
    """Makes the sources and targets. As a `Collator`, it gives every task of each sentence, and draws one of them."""

    tokenizer: Any

    def tokens(self, text: str) -> Tokens:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"][:MOST_TOKENS]

    def text(self, tokens: Tokens) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def is_same(self, a: Tokens, b: Tokens) -> bool:
        return plain(self.text(a)) == plain(self.text(b))

    def ended(self, tokens: Tokens) -> Tokens:
        return [*tokens, self.tokenizer.eos_token_id]

    def from_concepts(self, concepts: Sequence[str], rng: np.random.Generator) -> Tokens:
        return self.ended(self.tokens(FROM_CONCEPTS) + self.tokens(" ".join(rng.permutation(concepts).tolist())))

    def in_order(self, scrambled: Tokens) -> Tokens:
        return self.ended(self.tokens(IN_ORDER) + scrambled)

    def which(self, true: Tokens, false: Tokens, *, true_first: bool) -> Tokens:
        first, second = (true, false) if true_first else (false, true)
        return self.ended(self.tokens(WHICH[0]) + first + self.tokens(WHICH[1]) + second)

    def collate(self, texts: Sequence[str], rngs: Sequence[np.random.Generator]) -> tuple[list[Tensor], dict]:
        """`scrambled` is empty for a sentence whose words cannot move. Its `task` is then always the first."""
        rows: dict[str, list[Tokens]] = {"sentence": [], "from_concepts": [], "scrambled": [], "true_first": []}
        tasks = []
        for text, rng in zip(texts, rngs, strict=True):
            sentence = Sentence.of(text)
            scrambled = sentence.scrambled(rng)
            rows["sentence"].append(self.tokens(sentence.text))
            rows["from_concepts"].append(self.from_concepts(sentence.concepts, rng))
            rows["scrambled"].append(self.tokens(scrambled) if scrambled else [])
            rows["true_first"].append(rng.integers(2, size=2).tolist())
            tasks.append(int(rng.integers(3)) if scrambled else 0)
        return [], {name: padded(each) for name, each in rows.items()} | {"task": torch.tensor(tasks)}


def padded(rows: Sequence[Tokens]) -> Tensor:
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, IGNORED)


def unpadded(rows: Tensor) -> list[Tokens]:
    return [[token for token in row if token != IGNORED] for row in rows.tolist()]


def mean_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """(N,) from logits (N, T, V) and targets (N, T): for each row, the mean over its own tokens."""
    losses = F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=IGNORED, reduction="none")
    return losses.view_as(targets).sum(dim=1) / (targets != IGNORED).sum(dim=1)


def scored(t5: Any, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """The loss (N,) of writing each target from its source, and the mean of the encoder's states (N, D)."""
    inputs = _inputs(t5, sources)
    labels = padded(targets).to(t5.device)
    output = t5(**inputs, decoder_input_ids=t5.prepare_decoder_input_ids_from_labels(labels), use_cache=False)
    mask = inputs["attention_mask"][..., None]
    states = (output.encoder_last_hidden_state.detach().float() * mask).sum(dim=1) / mask.sum(dim=1)
    return mean_cross_entropy(output.logits, labels), states


@torch.no_grad()
def written(t5: Any, sources: Sequence[Tokens], longest: int, beams: int = 1) -> list[Tokens]:
    """What the model writes for each source without dropout, less the tokens that start, end and pad it."""
    was_training = t5.training
    search = {"num_beams": beams, "length_penalty": 0.6, "no_repeat_ngram_size": 3} if beams > 1 else {}
    rows = t5.eval().generate(**_inputs(t5, sources), max_new_tokens=longest, do_sample=False, **search)
    t5.train(was_training)
    # Autocast has kept copies of the weights that carry no gradient, and would hand them to the next forward pass.
    torch.clear_autocast_cache()
    marks = t5.config.pad_token_id, t5.config.eos_token_id
    return [[token for token in row[1:] if token not in marks] for row in rows.tolist()]


def _inputs(t5: Any, sources: Sequence[Tokens]) -> dict[str, Tensor]:
    tokens = padded(sources).to(t5.device)
    is_token = tokens != IGNORED
    return {"input_ids": tokens.where(is_token, t5.config.pad_token_id), "attention_mask": is_token.long()}
