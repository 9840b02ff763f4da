"""Every setting of a run. Defaults live in these tables; a recipe says what differs."""

from .encoder import EncoderSettings
from .selection import Embed, Export, Filter, General, Score, Select
from .table import Table
from .training import Compare, Evaluate, Retrain, Scorer


class Settings(Table):
    run: General = General()
    encoder: EncoderSettings = EncoderSettings()
    embed: Embed = Embed()
    filter: Filter = Filter()
    scorer: Scorer = Scorer()
    score: Score = Score()
    select: Select = Select()
    export: Export = Export()
    retrain: Retrain = Retrain()
    evaluate: Evaluate = Evaluate()
    compare: Compare = Compare()
