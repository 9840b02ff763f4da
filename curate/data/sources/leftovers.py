"""The loose files of a location that are no pictures: those that travel with one, and those that are left out."""

from collections.abc import Iterable, Iterator, Sequence

from ... import storage
from ..files import File, out_of_reach
from ..formats import MAX_BYTES, stem
from ..membership import annotations, free_name
from ..samples import Skipped
from ..unread import MASKS, counted_as, tally, unread
from .archives import has_image_name
from .base import Scan
from .folder import reason_to_report
from .listing import Found
from .metadata_files import is_metadata_file, rows_by_image


def with_fields(base: str, found: Sequence[Found]) -> tuple[list[Found], list[Skipped]]:
    """Give each picture below `base` its masks and its row of a metadata file.

    Returns the files that are not now part of a picture, and what there is to say of the others.
    """
    first: dict[str, Found] = {}
    found = [item for item in found if first.setdefault(item.file.name, item) is item]  # a list may repeat a file
    images = {item.file.name: item.file for item in found if has_image_name(item.file.name)}
    masks = annotations(images)
    said: list[Skipped] = list(tally(base, {MASKS: len(masks)}))
    for name, mask in sorted(masks.items()):
        for picture in mask.pictures:
            images[picture] = _with_mask(images[picture], mask.field, images[name])
    used = set(masks)
    inputs = {item.file.name: images.get(item.file.name, item.file) for item in found if item.may_be_input}
    for file in (item.file for item in found if is_metadata_file(item.file.name) and item.file.size <= MAX_BYTES):
        try:
            rows = rows_by_image(base, file.name, storage.read_bytes(file.location), inputs)
        except OSError as error:
            said.append(out_of_reach(base, file.name, error))
            rows = {}
        if rows is not None:
            used.add(file.name)
            inputs |= {name: inputs[name]._replace(row=(inputs[name].row or {}) | row) for name, row in rows.items()}
    sidecars = {stem(name) + end for name, file in inputs.items() for end, *_ in file.sidecars if isinstance(end, str)}
    return [
        item._replace(file=inputs[item.file.name]) if item.may_be_input else item
        for item in found
        if item.file.name not in used and (item.may_be_input or item.file.name not in sidecars)
    ], said


def _with_mask(picture: File, field: str, mask: File) -> File:
    taken = {end[0] for end, *_ in picture.sidecars if not isinstance(end, str)}
    return picture._replace(sidecars=(*picture.sidecars, ((free_name(field, taken), mask.name), mask.size, mask.stamp)))


def account_for(files: Sequence[File], scan: Scan) -> Iterator[Skipped]:
    """For files that no unit reads: a record of each that may hold images, and a count of the rest."""

    def look(file: File) -> Iterable[Skipped | str]:
        try:
            reason = reason_to_report(file)
        except OSError as error:
            reason = out_of_reach(file.base, file.name, error).reason
        return [unread(file.base, file.name, reason) if reason else counted_as(file.name)]

    results = scan.map(look, files)
    yield from (result for result in results if isinstance(result, Skipped))
    yield from tally(scan.location, [result for result in results if isinstance(result, str)])
