"""The base of every table of settings."""

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    """A typed, frozen mirror of one TOML table. A field's docstring is its entry in the settings reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)
