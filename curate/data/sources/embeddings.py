"""Embeddings that the user made: .npy files, Parquet files with an embedding column, and clip-retrieval's output."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ... import storage
from ...errors import InputError
from ...hashing import key_of
from ..fields import as_text
from ..files import File, out_of_reach, printable, skipped
from ..formats import stem
from ..locations import look_up, split
from ..parquet import cut_rows, failed_rows, open_parquet, read_rows, row_span
from ..samples import Ref, Skipped, Unit, Vectors
from ..user_tables import column_name, shortened
from .base import Kind, Scan

UNIT_ROWS = 32_768
MAX_WIDTH = 16_384
"""Wider rows are raw pixels or feature maps, and the fit's memory grows with the square of the width."""
_EMBEDDING_COLUMNS = ("embedding", "embeddings", "image_embedding", "img_emb", "emb", "vector", "features", "feature")


@dataclass(frozen=True)
class NpyLayout:
    """Where the matrix of a .npy file lies, so that some rows can be read without the rest."""

    offset: int
    rows: int
    width: int
    dtype: str
    by_column: bool
    """True for Fortran order."""

    def read(self, location: str, start: int, stop: int) -> np.ndarray:
        size = np.dtype(self.dtype).itemsize

        def values(first: int, count: int) -> np.ndarray:
            at = self.offset + first * size
            return np.frombuffer(storage.read_bytes(location, at, at + count * size), self.dtype, count)

        if self.by_column:
            return np.stack([values(column * self.rows + start, stop - start) for column in range(self.width)], axis=1)
        return values(start * self.width, (stop - start) * self.width).reshape(-1, self.width)


@dataclass(frozen=True)
class VectorsUnit:
    """Rows `start` up to `stop` of a file of embeddings."""

    file: File
    layout: NpyLayout | str
    """The layout of a .npy file, or the name of the embedding column of a Parquet file."""
    width: int
    table: File | None
    """The Parquet file whose `columns` describe the rows."""
    columns: tuple[str, ...]
    start: int
    stop: int
    size: int
    stored: bool = True

    @property
    def key(self) -> str:
        return key_of(self.file, self.table, self.start, self.stop)

    @property
    def span(self) -> tuple[str, str]:
        return row_span(self.file, self.start, self.stop)

    def read(self) -> Iterator[Vectors | Skipped]:
        try:
            vectors, present = self._vectors()
            metadata = self._metadata()
        except (OSError, pa.ArrowException) as error:
            yield failed_rows(self.file, self.start, self.stop, error)
            return
        source = printable(self.file.location)
        rows = np.arange(self.start, self.stop)
        with np.errstate(over="ignore", invalid="ignore"):
            embeddings = vectors.astype(np.float32)
            lengths = np.einsum("nd,nd->n", embeddings, embeddings)
        good = np.isfinite(lengths) & (lengths > 0)
        for i in np.flatnonzero(~good):
            if not present[i]:
                reason = f"is missing or not {self.width} wide"
            elif lengths[i] == 0:
                reason = "is zero"
            else:
                reason = "is not finite"
            yield skipped(source, str(rows[i]), f"the embedding {reason}")
        if not good.all():
            vectors = vectors[good]
            embeddings = embeddings[good]
            rows = rows[good]
            metadata = metadata and list(compress(metadata, good))
        if len(rows):
            refs = map(Ref, self._ids(rows, vectors), repeat(source), map(str, rows.tolist()), repeat(""))
            yield Vectors(list(refs), embeddings, metadata)

    def _ids(self, rows: np.ndarray, vectors: np.ndarray) -> list[str]:
        """An id for each row, from its number and checksum. The mixing is one-to-one, so ids in a file differ."""
        x = rows.astype(np.uint64) << np.uint64(32) | np.fromiter(map(zlib.crc32, vectors), np.uint64, len(rows))
        x += np.uint64(int(key_of(self.file.name, self.file.namesakes), 16))
        for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):  # the MurmurHash3 finaliser
            x = (x ^ (x >> np.uint64(33))) * np.uint64(factor)
        return (x ^ (x >> np.uint64(33))).astype(">u8").tobytes().hex(" ", 8).split()

    def _vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """The (N, D) embeddings and an (N,) mask of those present. A missing or ragged row is all zeros."""
        if isinstance(self.layout, NpyLayout):
            return self.layout.read(self.file.location, self.start, self.stop), np.ones(self.stop - self.start, bool)
        batches = read_rows(self.file, self.start, self.stop, (self.layout,))
        cells = pa.concat_arrays([_storage_of(batch.column(0)) for _, batch in batches])
        present = pc.list_value_length(cells).fill_null(0).to_numpy() == self.width
        vectors = np.zeros((len(cells), self.width), np.float32)
        whole = cells if present.all() else cells.filter(present)
        vectors[present] = whole.flatten().to_numpy(zero_copy_only=False).reshape(-1, self.width)
        return vectors, present

    def _metadata(self) -> list[dict[str, str]] | None:
        if not self.table or not self.columns:
            return None
        names = {name: column_name(name) for name in self.columns}
        return [
            {names[name]: text for name, value in row.items() if (text := as_text(value))}
            for _, batch in read_rows(self.table, self.start, self.stop, self.columns)
            for row in batch.to_pylist()
        ]


def _storage_of(cells: pa.Array) -> pa.Array:
    """The plain lists behind an Arrow extension type, such as a tensor column."""
    return cells.storage if isinstance(cells, pa.ExtensionArray) else cells


def _scalar_columns(schema: pa.Schema) -> tuple[str, ...]:
    kinds = {field.name: getattr(field.type, "storage_type", field.type) for field in schema}
    return tuple(name for name, kind in kinds.items() if not pa.types.is_nested(kind) and "binary" not in str(kind))


def embedding_column(schema: pa.Schema) -> str | None:
    """The column of lists of numbers that has a usual name, or else the only one named with `emb`, `feat` or `vec`."""
    names = []
    for field in schema:
        kind = getattr(field.type, "storage_type", field.type)
        if "list" in str(kind).partition("<")[0] and (
            pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
        ):
            names.append(field.name)
    usual = [name for wanted in _EMBEDDING_COLUMNS for name in names if name.lower() == wanted]
    likely = usual[:1] or [name for name in names if re.search("emb|feat|vec", name.lower())]
    if len(likely) > 1:
        raise InputError(f"Any of {shortened(', '.join(likely))} could be the embedding column. Name one `embedding`.")
    return likely[0] if likely else None


def column_units(file: File, parquet: pq.ParquetFile, column: str) -> list[VectorsUnit]:
    """The units of a Parquet file of embeddings. Its width is the commonest among the first rows that have any."""
    width = 0
    for batch in parquet.iter_batches(64, columns=[column], use_threads=False):
        lengths = pc.list_value_length(_storage_of(batch.column(0))).drop_null().to_numpy()
        if lengths.any():
            width = int(np.bincount(lengths[lengths > 0]).argmax())
            break
    _check_width(file, width)
    columns = _scalar_columns(parquet.schema_arrow)
    pieces = cut_rows(parquet.metadata, UNIT_ROWS) if width else []
    return [VectorsUnit(file, column, width, file, columns, *piece) for piece in pieces]


def _check_width(file: File, width: int) -> None:
    if width > MAX_WIDTH:
        raise InputError(
            f"The embeddings in {printable(file.location)} are {width:,} wide, and the limit is {MAX_WIDTH:,}. "
            "If they are pixels, give the images. Otherwise pool or project them to fewer numbers."
        )


def check_comparable(units: Sequence[Unit]) -> None:
    """Refuse a set that mixes embeddings with images, or embeddings of different widths."""
    stored = [unit for unit in units if isinstance(unit, VectorsUnit)]
    if not stored:
        return
    first = stored[0]
    if len(stored) < len(units):
        raise InputError(
            f"{printable(first.file.location)} holds embeddings, but other inputs of its set are images. "
            "Give images alone or embeddings alone."
        )
    for unit in stored:
        if unit.width != first.width:
            raise InputError(
                f"The embeddings in {printable(first.file.location)} are {first.width} wide and those in "
                f"{printable(unit.file.location)} {unit.width}. Give only files from one model."
            )


def npy_units(files: Sequence[File], scan: Scan) -> Iterator[Unit | Skipped]:
    """A file that is no matrix is an error if the user named it, and is skipped if it was found in a folder."""
    for file in files:
        named_by_user = file.location == scan.location
        if not named_by_user and re.fullmatch(r"text_emb_\d+\.npy", split(file.location)[1]):
            continue  # clip-retrieval's embeddings of captions
        try:
            layout = npy_layout(file)
        except OSError as error:
            yield out_of_reach(file.location, "", error)
        except ValueError as error:
            if named_by_user:
                raise InputError(f"Cannot take {printable(file.location)} as embeddings: {error}.") from error
            yield skipped(file.location, "", f"not embeddings: {error}")
        else:
            yield from _matrix_units(file, layout)


def npy_layout(file: File) -> NpyLayout:
    """Raises ValueError, with the reason, unless the file is a whole matrix of numbers."""
    with storage.open_read(file.location, read_ahead=1 << 12) as stream:
        version = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read_header(stream)
        offset = stream.tell()
    if len(shape) != 2 or dtype.kind not in "fiu" or shape[1] < 1:
        raise ValueError(f"it holds {dtype} of shape {shape}, not one row of numbers an image")
    if offset + shape[0] * shape[1] * dtype.itemsize > file.size:
        raise ValueError("it is cut short")
    return NpyLayout(offset, shape[0], shape[1], dtype.str, by_column)


def _matrix_units(file: File, layout: NpyLayout) -> list[VectorsUnit]:
    _check_width(file, layout.width)
    table = _table_beside(file)
    columns: tuple[str, ...] = ()
    if table:
        try:
            with open_parquet(table.location) as parquet:
                rows = parquet.metadata.num_rows
                columns = _scalar_columns(parquet.schema_arrow)
        except pa.ArrowException as error:
            raise InputError(f"{printable(table.location)} is not a whole Parquet file.") from error
        if rows != layout.rows:
            raise InputError(
                f"{printable(file.location)} has {layout.rows:,} rows, but its metadata in "
                f"{printable(table.location)} has {rows:,}. They must match row for row."
            )
    row_bytes = layout.width * np.dtype(layout.dtype).itemsize
    pieces = [(start, min(start + UNIT_ROWS, layout.rows)) for start in range(0, layout.rows, UNIT_ROWS)]
    return [VectorsUnit(file, layout, layout.width, table, columns, a, b, (b - a) * row_bytes) for a, b in pieces]


def _table_beside(file: File) -> File | None:
    """`x.parquet` for `x.npy`, or clip-retrieval's `metadata/metadata_7.parquet` for `img_emb/img_emb_7.npy`."""
    location = re.sub(r"/img_emb/img_emb_(\d+)$", r"/metadata/metadata_\1", stem(file.location)) + ".parquet"
    entry = look_up(location)
    return File(*split(location), entry.size, entry.stamp) if entry and not entry.is_folder else None


NPY_FILES = Kind(name="embeddings", extensions=("npy",), units=npy_units, has_rows=True, only_embeddings=True)
