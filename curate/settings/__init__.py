"""Every setting of a run. Defaults live in these tables; a recipe says what differs."""

from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from .encoder import EncoderSettings
from .selection import Embed, Export, Filter, General, Score, Select
from .table import Table
from .training import Compare, Evaluate, Retrain, Scorer

_OWN_METHODS = {"text": "calm", "clips": "support-set"}
"""The default of `retrain.method` where the samples are no images."""


class Settings(Table):
    run: General = General()
    encoder: EncoderSettings = EncoderSettings()
    embed: Embed = Embed()
    filter: Filter = Filter()
    scorer: Scorer = Scorer()
    score: Score = Score()
    select: Select = Select()
    export: Export = Export()
    retrain: Retrain = Field(Retrain(), validate_default=True)
    evaluate: Evaluate = Evaluate()
    compare: Compare = Compare()

    @field_validator("retrain")
    @classmethod
    def _with_own_method(cls, retrain: Retrain, info: ValidationInfo) -> Retrain:
        method = _OWN_METHODS.get(info.data["encoder"].samples) if "encoder" in info.data else None
        if method is None or "method" in retrain.model_fields_set:
            return retrain
        values: dict[str, Any] = {**dict(retrain), "method": method}
        return Retrain.model_construct(retrain.model_fields_set, **values)  # so that it still counts as a default
