"""Work units through the steps of `steps.py` as one stream. This runs on the workers.

Preparing rows and running a model are separate tasks on the same cores, and a batch may span units. So no core waits
at the end of a unit, even where a unit of large photographs holds less than one batch for each core.

Where the models are so fast that threads cannot keep up, each core takes whole units through a feeder process instead.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from ... import storage
from ...data.samples import Sample, Skipped
from ...progress import under_way
from ...runfolder.boxes import Boxes
from ...workers.feeders import InFeeder, can_send, feeders
from ..common.encoder import Encoding
from ..common.medium import medium_of
from .feeding import AskedPass, FeederChoice, answer
from .steps import Pass, Prepare, Row, Steps
from .unit_file import Draft, Summary, UnitJob

TASK_SAMPLES = 8
TASK_BYTES = 1 << 20
"""A task that prepares rows ends at either of these."""
LONGEST_BATCH = 4096
"""The most stream items in a batch. It bounds memory where few of them need the model."""

StreamItem = Row | Skipped | Draft
"""A row, an input that could not be read, or a unit's draft, which marks the end of that unit."""
Task = tuple[Draft, list[Sample | Skipped | Draft]]


def embed_units(encoding: Encoding | None, boxes: Boxes | None, jobs: Iterable[UnitJob]) -> Iterator[Summary]:
    """Write each unit's file unless it is there and complete. `encoding` is None if all units are stored."""
    if encoding is None:
        return (Draft(job).finish_stored() for job in jobs)
    return run_steps(medium_of(encoding.settings).steps(encoding, boxes), jobs)


def run_steps(steps: Steps, jobs: Iterable[UnitJob]) -> Iterator[Summary]:
    """Take each unit's samples through the steps, and write its file."""
    from ...models.device import core_count
    from ...models.inference import every_core

    jobs = iter(jobs)
    choice = FeederChoice(steps, core_count())
    first_fed: list[UnitJob] = []

    def tasks_until_feeders_pay() -> Iterator[Task]:
        for job in jobs:
            tasks = _tasks(Draft(job))
            first = next(tasks)
            if choice.pays([item for item in first[1] if isinstance(item, Sample)], job.unit.size, jobs):
                first_fed.append(job)
                return
            yield from chain([first], tasks)

    with every_core() as each:
        yield from _stream(steps, tasks_until_feeders_pay(), each)
        if first_fed:
            with feeders() as in_feeder:
                yield from each(partial(_fed, in_feeder, steps), chain(first_fed, jobs))


def _fed(in_feeder: InFeeder, steps: Steps, job: UnitJob) -> Summary:
    """One unit in a feeder, with its models on this thread."""
    if not can_send((steps, job)):
        return _whole_unit(steps, job)
    storage.check_write_guards(job.location)  # a feeder does not know whether the run's lock is still held
    asked = replace(steps, passes=tuple(AskedPass(each, number) for number, each in enumerate(steps.passes)))
    return in_feeder(_whole_unit, asked, job, serve=partial(answer, steps))


def _whole_unit(steps: Steps, job: UnitJob) -> Summary:
    (summary,) = _stream(steps, _tasks(Draft(job)), map)
    return summary


def _stream(steps: Steps, tasks: Iterable[Task], each: Callable[..., Iterator[list[StreamItem]]]) -> Iterator[Summary]:
    entries = chain.from_iterable(each(partial(_prepare, steps.prepare), tasks))
    for model_pass in steps.passes:
        entries = chain.from_iterable(each(partial(_apply, model_pass), _batches(entries, model_pass)))
    rows: list[Row] = []
    skipped: list[Skipped] = []
    for entry in entries:
        if isinstance(entry, Row):
            rows.append(entry)
            under_way(entry.embedding is not None)
        elif isinstance(entry, Skipped):
            skipped.append(entry)
        else:
            yield entry.finish_stored() if entry.job.unit.stored else entry.finish(steps.encoder, rows, skipped)
            rows = []
            skipped = []


def _tasks(draft: Draft) -> Iterator[Task]:
    """Cut a unit's inputs into tasks. The last one ends with the draft itself."""
    items: list[Sample | Skipped | Draft] = []
    size = 0
    for item in draft.images():
        items.append(item)
        size += len(item.image) if isinstance(item, Sample) else 0
        if len(items) == TASK_SAMPLES or size >= TASK_BYTES:
            yield draft, items
            items = []
            size = 0
    yield draft, [*items, draft]


def _prepare(prepare: Prepare, task: Task) -> list[StreamItem]:
    draft, items = task
    entries: list[StreamItem] = []
    for item in items:
        entries += prepare(item, draft.known) if isinstance(item, Sample) else [item]
    return entries


def _batches(entries: Iterable[StreamItem], model_pass: Pass) -> Iterator[list[StreamItem]]:
    """Cut the stream into lists that each hold one batch of views.

    A list without views ends with its unit, so that a unit which needs no model is written at once.
    """
    batch: list[StreamItem] = []
    views = 0
    size = None  # asked for at the first view, since it may load the model
    for entry in entries:
        batch.append(entry)
        if isinstance(entry, Row) and entry.view is not None:
            views += 1
            size = size or model_pass.batch_size()
        ends_without_views = views == 0 and isinstance(entry, Draft)
        if views == size or ends_without_views or len(batch) == LONGEST_BATCH:
            yield batch
            batch = []
            views = 0
    yield batch


def _apply(model_pass: Pass, batch: list[StreamItem]) -> list[StreamItem]:
    if rows := [entry for entry in batch if isinstance(entry, Row) and entry.view is not None]:
        model_pass.store(rows, model_pass.forward(model_pass.inputs(rows)))
    return batch
