"""CALM's training: first its three tasks mixed, then jointly, against sentences that the model writes itself."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from ....models.text.t5 import load_t5, save_t5
from ....settings.table import Table
from ....settings.training import Retrain
from ...distributed import gather
from ...method import Batch, Context, LossOutput, Schedule, Setup, Standalone
from .tasks import Prompts, Tokens, scored, unpadded, written

SPARE_TOKENS = 8
"""The model may write this many tokens more than the batch's longest sentence has."""

Task = dict[int, Tokens]
"""The source for each row of the batch that takes part. The target is always the row's sentence."""


class CalmOptions(Table):
    joint_share: float = Field(0.1, ge=0, le=1)
    """The last share of the steps, which are joint."""
    joint: Literal["paper", "code"] = "paper"
    """`code` leaves out the two terms that start from concepts, as the authors' code does."""
    beta: float = Field(1.0, ge=0)
    """The weight of the choices in a joint step."""
    beams: int = Field(1, ge=1)
    """Of the search by which the model writes its distractors. The authors use 5."""


class Calm(Standalone):
    """Every loss is the cross-entropy of writing the true sentence: from concepts, from disorder, or given a choice."""

    schedule = Schedule(
        "adamw", 5e-4, weight_decay=0.01, batch_size=32, epochs=2, warmup_epochs=1000, clip=1.0, least_steps=100
    )  # a plan cuts the warm-up to a tenth of the run
    options_type = CalmOptions

    def __init__(self, settings: Retrain, samples: Sequence[str], setup: Setup, options: CalmOptions) -> None:
        super().__init__(settings, samples, setup, options)
        t5, tokenizer = load_t5(settings.language_model)
        self.encoder = t5
        self.width = t5.config.d_model
        self.views = self.prompts = Prompts(tokenizer)
        self.is_joint = False

    def before_step(self, context: Context) -> None:
        self.is_joint = context.step >= context.steps - round(self.options.joint_share * context.steps)

    def loss(self, batch: Batch) -> LossOutput:
        sentences = unpadded(batch.extras["sentence"])
        tasks, logs = self._joint(batch, sentences) if self.is_joint else (self._mixed(batch, sentences), {})
        device = batch.index.device
        per_sample = torch.zeros(len(sentences), device=device)
        states = torch.zeros(len(sentences), self.width, device=device)
        for name, task in tasks.items():
            if not task:
                continue
            rows = torch.tensor(list(task), device=device)
            targets = [self.prompts.ended(sentences[row]) for row in task]
            losses, states[rows] = scored(self.encoder, list(task.values()), targets)
            weight = self.options.beta if self.is_joint and name.startswith("choice") else 1
            per_sample = per_sample.index_add(0, rows, weight * losses)
            logs[name] = losses.mean()
        per_sample = gather(per_sample)
        return LossOutput(per_sample.mean(), per_sample.detach(), gather(states), logs)

    def _mixed(self, batch: Batch, sentences: list[Tokens]) -> dict[str, Task]:
        """Each sentence has the one task that it drew. The distractor is the scrambled sentence."""
        scrambled = unpadded(batch.extras["scrambled"])
        choices = self._choices(batch, sentences, {row: each for row, each in enumerate(scrambled) if each}, 0)
        tasks = self._writing(batch) | {"choice": choices}
        drawn = batch.extras["task"].tolist()
        return {
            name: {row: source for row, source in task.items() if drawn[row] == number}
            for number, (name, task) in enumerate(tasks.items())
        }

    def _joint(self, batch: Batch, sentences: list[Tokens]) -> tuple[dict[str, Task], dict[str, Tensor | float]]:
        """Each sentence has every task. What the model writes is the distractor, unless it is the sentence itself."""
        tasks = self._writing(batch)
        if self.options.joint == "code":  # a sentence whose words cannot move would be left without a loss
            tasks["from_concepts"] = {r: each for r, each in tasks["from_concepts"].items() if r not in tasks["order"]}
        longest = max(map(len, sentences)) + SPARE_TOKENS
        pairs = skipped = 0
        for number, (name, choice) in enumerate({"order": "choice", "from_concepts": "choice_from_concepts"}.items()):
            if not tasks[name] or (self.options.joint == "code" and name != "order"):
                continue
            own = written(self.encoder, list(tasks[name].values()), longest, self.options.beams)
            rows = zip(tasks[name], own, strict=True)
            distractors = {row: each for row, each in rows if not self.prompts.is_same(each, sentences[row])}
            tasks[choice] = self._choices(batch, sentences, distractors, number)
            pairs += len(own)
            skipped += len(own) - len(distractors)
        return tasks, {"skipped_choices": skipped / max(pairs, 1)}

    def _writing(self, batch: Batch) -> dict[str, Task]:
        scrambled = enumerate(unpadded(batch.extras["scrambled"]))
        return {
            "from_concepts": dict(enumerate(unpadded(batch.extras["from_concepts"]))),
            "order": {row: self.prompts.in_order(each) for row, each in scrambled if each},
        }

    def _choices(self, batch: Batch, sentences: list[Tokens], distractors: dict[int, Tokens], draw: int) -> Task:
        true_first = batch.extras["true_first"][:, draw].tolist()
        return {
            row: self.prompts.which(sentences[row], distractor, true_first=true_first[row])
            for row, distractor in distractors.items()
        }

    def save(self, folder: str) -> None:
        save_t5(self.encoder, self.prompts.tokenizer, folder)  # type: ignore[arg-type]
