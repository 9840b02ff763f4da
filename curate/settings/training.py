"""Settings of the stages that train and measure."""

from pydantic import Field

from .table import Table


class Scorer(Table):
    """The model whose loss gives the ECLE."""

    method: str | None = None
    """A label-free method to train on the seed set. Unset: a SimCLR head on the frozen pretrained encoder."""
    reuse: str | None = None
    """Another run folder, whose seed-trained scoring model is taken instead of training one."""


class Retrain(Table):
    """Training on the seed set and the picks."""

    method: str = "simclr"
    """The training method; `curate methods` lists them."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the images. Unset: chosen from their number."""


class Evaluate(Table):
    """The probes."""


class Compare(Table):
    """Strategies against each other."""
