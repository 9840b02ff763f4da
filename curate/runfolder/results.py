"""What each finished stage tells later ones. These are typed views of the stage's `counts` in `run.json`."""

from pydantic import BaseModel

STORED = "stored"
"""Stands for the encoder of embeddings that the user brought."""


class Embedded(BaseModel):
    """The first five are images, by role. `earlier` are those that earlier rounds picked or vetoed."""

    seed: int
    pool: int
    exclude: int
    avoid: int
    earlier: int
    skipped: int
    """Inputs that could not be read."""
    request: str
    """A hash of the settings and locations that were asked for."""
    encoder: str
    """A hash of all that shaped the embeddings, or `STORED`."""
    stored: bool
    """Whether the seed set or the pool came as embeddings."""
    box_rows_unmatched: int = 0
    objects: dict[str, int] = {}
    """The boxes or tiles of the seed set and of the pool. An image with none counts as one."""
    boxes_by_class: dict[str, dict[str, int]] = {}
    """For those two roles. Boxes without a class are under the empty name."""
    class_numbers: dict[str, int] = {}
    """The numbers that the user's files give the classes of boxes."""
    box_homes: dict[str, list[str]] = {}
    """For a file of boxes whose names fit several images, the folders that it is about."""
    features: list[str] = []
    """The blocks in the `features` column."""
    ignored: dict[str, int] = {}
    """Files that are no pictures of their set, by extension or kind."""
    unread: str = ""
    """A hash of what listing left out, by which a change is noticed that needs no new embedding."""
    screened_out: int = 0
    """Pool images that only the small encoder has seen. `pool` counts them too."""
    screen_request: str = ""
    """A hash of what the screen was asked for, if one was tried."""
    least_passing: int = 0
    """About how many images it had to pass for the budget."""
    usual_passing: int = 0
    """About how many it would pass for a small budget."""

    @property
    def has_images(self) -> bool:
        """Whether both the seed set and the pool came as images, which ECLE and training need."""
        return not self.stored

    @property
    def has_encoder(self) -> bool:
        """Whether any input came as images, so that the run has an encoder to measure."""
        return self.encoder != STORED


class Scored(BaseModel):
    filtered: dict[str, int]
    """Pool images that were dropped, by reason."""
    eligible: int
    """Pool images that were not."""
    on_target: int
    """Eligible images that look related to the seed set."""
    screened_out: int = 0
    """Eligible images that have no scores, since they did not pass the screen."""
    strays: int = 0
    """Seed images that are unlike all the others, and were left out of the fit."""
    repeats: int = 0
    """Seed images that were left out because another image of their burst stands for them."""
    classes: list[str] = []
    """The labels that the numbers in the scores' `suggested_class` stand for."""
    seed_sizes: dict[str, int] = {}
    """The number of labelled seed images, by class."""


class Selected(BaseModel):
    picks: int
    budget: int
    strategy: str
    """A strategy's name, or `module:function` for a user's own."""
    vetoed: int
    replacements: int = 0
    """How many of the last picks took the place of those that were vetoed last."""
    failed_condition: int | None = None
    """Pool images that fail `--where`. None without a condition."""
    metadata_rows_unmatched: int = 0
    words: dict[str, int] = {}
    """The picks for each text of `--want` that is no class."""
    seen_for_words: int = 0
    """Pool images that the model for words had to judge, whether or not its result was kept from before."""
    held_back: int = 0
    """Images that would have been picked but for `--avoid-text`."""


class Exported(BaseModel):
    images: int
    shards: int
    not_mine: int = 0
    """Picks that were left out for that answer."""


class Retrained(BaseModel):
    method: str
    images: int
    steps: int
    epochs: int
    first_loss: float
    last_loss: float
    blend: float | None
    """The trained weights' share in the saved model. None when training began from random weights."""
    student: str | None = None
    classes: int = 0
    """Of a classifier, as are the rest."""
    labelled: int = 0
    not_mine: int = 0
    """Images that it was taught to turn down, by an answer or a guess."""
    answers: str | None = None
    """A hash of the answers that it learnt from."""


class Evaluated(BaseModel):
    classes: int
    train: int
    test: int


class Compared(BaseModel):
    contenders: int
    """The number of arms."""
    repeats: int
