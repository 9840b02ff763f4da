"""A sentence encoder, with the pooling and any further layers that its makers saved with it."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device

from ...errors import CurateError
from ...progress import log
from ..device import thread_safe
from .t5 import loading

MOST_UNKNOWN = 1 / 3
"""A text with a larger share of tokens that the model lacks brings a warning."""


class SentenceEncoder:
    """`model` is a name on Hugging Face, or `local-dir:FOLDER`. Several threads may call it at once.

    A text is padded to a length that follows from its own, in a batch whose size follows from that length. So its
    embedding does not depend on the texts beside it.
    """

    batch_size = 512
    """Texts to give at once, so that those of each length fill batches."""

    def __init__(self, model: str, device: torch.device, precision: str) -> None:
        with loading(model, "encoder.model") as name:
            options = {"use_safetensors": True, "dtype": torch.float32}
            self.model = SentenceTransformer(name, device="cpu", trust_remote_code=False, model_kwargs=options)
        checksum = hashlib.sha256()
        for weight in self.model.state_dict().values():
            checksum.update(weight.contiguous().numpy())
        self.weights_hash = checksum.hexdigest()[:16]
        self.model.eval().requires_grad_(False).to(device, getattr(torch, precision))
        self.device = device
        self.batch_tokens = 512 if device.type == "cpu" else 4096
        self.prompt = self.model.prompts.get(self.model.default_prompt_name or "")
        self._has_warned = False
        self._tokenizing = threading.Lock()  # a tokenizer keeps the last call's length

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Rows (N, D), not normalised. A text that is longer than the model reads counts by its beginning."""
        by_length = defaultdict(list)
        tokens = self._tokens(texts)
        lengths = tokens["attention_mask"].sum(dim=1)
        self._warn_if_unknown(texts, tokens["input_ids"], lengths)
        for row, length in enumerate(lengths.tolist()):
            step = 8 if length <= 32 else 32
            by_length[min(length + -length % step, self.model.max_seq_length or length)].append(row)
        found: dict[int, np.ndarray] = {}
        for length, rows in by_length.items():
            size = max(1, self.batch_tokens // length)
            for start in range(0, len(rows), size):
                some = rows[start : start + size]
                batch = [texts[row] for row in some + some[:1] * (size - len(some))]
                found.update(zip(some, self._batch(batch, length), strict=False))
        embeddings = np.stack([found[row] for row in range(len(texts))])
        if not np.isfinite(embeddings).all():
            raise CurateError("The encoder gave values that are not finite. Try --set embed.precision=float32.")
        return embeddings

    def _warn_if_unknown(self, texts: Sequence[str], ids: torch.Tensor, lengths: torch.Tensor) -> None:
        unknown = self.model.tokenizer.unk_token_id
        if self._has_warned or unknown in (None, self.model.tokenizer.pad_token_id):
            return
        shares = (ids == unknown).sum(dim=1) / lengths
        if shares.max() > MOST_UNKNOWN:
            self._has_warned = True
            log.warning(
                f"The encoder cannot read much of some texts, such as {texts[int(shares.argmax())][:60]!r}, and may "
                "take them for copies. For another language, choose a model with --set encoder.model=NAME."
            )

    def _batch(self, texts: list[str], length: int) -> np.ndarray:
        tokens = self._tokens(texts, padding="max_length", max_length=length)
        with thread_safe(self.device), torch.inference_mode():
            return self.model(batch_to_device(tokens, self.device))["sentence_embedding"].float().cpu().numpy()

    def _tokens(self, texts: Sequence[str], **options: Any) -> dict[str, Any]:
        with self._tokenizing:
            return self.model.preprocess(list(texts), prompt=self.prompt, processing_kwargs={"text": options})
