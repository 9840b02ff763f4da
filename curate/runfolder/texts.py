"""A text's beginning is kept in its row's metadata, as `text`, for conditions, the report and `picks.csv`."""

import json

KEPT_CHARACTERS = 1000


def cut_to(text: str, length: int = KEPT_CHARACTERS) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def text_of(metadata: str, length: int = KEPT_CHARACTERS) -> str:
    """From an embeddings file's `metadata` cell."""
    return cut_to(json.loads(metadata)["text"], length)
