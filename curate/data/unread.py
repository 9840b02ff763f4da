"""Files that are not read: why one that may hold images is not, and a count of the rest."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from ..errors import InputError
from .files import printable
from .formats import SIDECARS, sniff, stem, suffix
from .samples import Skipped, Unread
from .user_tables import shortened

PEEK_BYTES = 2048
"""How much of a file is looked at to tell whether it may hold images."""
HIDDEN = "hidden or system"
MASKS = "masks and depth maps"
"""Besides extensions, what files are counted under."""

VIDEO = "a video that is not read: it must be a file of its own, such as an .mp4, with embed.frame_rate above 0"
ARCHIVE = "an archive or compressed file of a kind that is not read: unpack it"
PACKED = "an archive or table under another extension, or inside an archive: rename or unpack it"
ARRAYS = "arrays or records that may hold images, which are not read: save those as image files"
DOCUMENT = "a document that may hold images, which is not read: save those as image files"
FORMAT = "an image of a format that is not supported: convert it to JPEG, PNG or TIFF"
BASE64 = "text that holds images in base64, which is not read: save them as image files or as Parquet"
POINTER = "a Git LFS pointer, not the file itself: run `git lfs pull`"
PLACEHOLDER = "an iCloud placeholder, not the file itself: download it"
MISNAMED = "an image under the extension of another kind of file: rename it"

_EXTENSIONS = {
    VIDEO: "mp4 m4v mov avi mkv webm wmv flv mpg mpeg mts m2ts 3gp ogv mjpeg mjpg h264 mxf insv",
    ARCHIVE: "7z rar gz bz2 tbz tbz2 xz txz zst tzst lz4 lzma cab iso dmg sqsh squashfs z01 cbr",
    PACKED: "tar zip cbz parquet arrow feather",
    ARRAYS: "npz h5 hdf5 hdf nc mat pkl pickle pt pth safetensors tfrecord tfrecords array_record rec mdb lmdb beton "
    "mds lance bag mcap mbtiles gpkg",
    DOCUMENT: "pdf doc docx ppt pptx odt odp epub djvu",
    FORMAT: "svg svgz eps tga dds pcx hdr pfm qoi xcf jxr fits nii nrrd mha mrc czi nd2 lif ecw sid dicom "
    "raw crw nrw sr2 x3f 3fr iiq rwl",
}
_BY_EXTENSION = {extension: reason for reason, extensions in _EXTENSIONS.items() for extension in extensions.split()}
_SIGNATURES = {
    POINTER: rb"version https://git-lfs",
    VIDEO: rb"....(?:ftyp(?!M4[AB])|moov)|RIFF....AVI |\x1a\x45\xdf\xa3|FLV\x01|\0\0\x01[\xb3\xba]|\x30\x26\xb2\x75",
    ARCHIVE: rb"7z\xbc\xaf|Rar!\x1a|\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|hsqs",
    PACKED: rb"PK\x03\x04|.{257}ustar|PAR1|ARROW1|\xff\xff\xff\xff....\x10\0\0\0",
    # HDF5, NetCDF, MATLAB, a pickle, MNIST's IDX, RecordIO, LMDB, a stack of NumPy images, and TFRecord.
    ARRAYS: rb"\x89HDF|CDF[\x01\x02]|MATLAB \d|\x80[\x02-\x05][\x95}\](c]|\0\0\x08[\x03\x04]|\x0a\x23\xd7\xce"
    rb"|.{16}\xde\xc0\xef\xbe|\x93NUMPY.{,200}?'shape': \(\d+, \d+, \d|....\0\0\0\0....\x0a",
    DOCUMENT: rb"%PDF-",
    FORMAT: rb".{128}DICM|\xff\x0a|\0\0\0\x0cJXL |8BPS|\x76\x2f\x31\x01|SIMPLE  =|#\?RADIANCE|qoif|DDS \x7c",
}
_BY_CONTENT = [(re.compile(signature, re.S), reason) for reason, signature in _SIGNATURES.items()]
_BASE64_IMAGE = re.compile(rb"(?:/9j/|_9j_|iVBORw0KGgo|UklGR|R0lGOD)[\w+/\\=-]{60}")
_IMAGE_INSIDE = re.compile(rb"\xff\xd8\xff[\xe0\xe1\xdb].{2}(?:JFIF|Exif|\0)|\x89PNG\r\n\x1a\n", re.S)
_TABLES = frozenset({"csv", "tsv", "jsonl", "json", "txt"})
_NO_PICTURES = (SIDECARS - _TABLES) | {"md", "html", "yaml", "yml", "toml", "ini", "log", "py", "pyc", "ipynb"}
_NO_PICTURES |= {"xlsx", "xlsm", "xls", "ods", "numbers", "wav", "mp3", "flac", "m4a", "partial"}


def needs_a_look(name: str, size: int) -> bool:
    """Whether `why_unread` needs a file's first bytes. A set may have a small text file for each of its images."""
    extension = suffix(name)
    return size > (PEEK_BYTES if extension in _TABLES else 0) and extension not in _NO_PICTURES


def why_unread(name: str, head: bytes) -> str | None:
    """Why a file that was not taken as an image may hold some all the same. None if it does not."""
    extension = suffix(name)
    if extension in ("gz", "bz2", "xz", "zst") and suffix(stem(name)) in _NO_PICTURES | {"csv", "json", "txt"}:
        return None
    if extension in _NO_PICTURES or name.lower().endswith("thumbs.db"):
        return None
    if reason := _BY_EXTENSION.get(extension.partition("-")[0]):  # as in `train.tfrecord-00000-of-00008`
        return reason
    if extension in _TABLES:
        return MISNAMED if sniff(head) else BASE64 if holds_base64_image(head) else None
    if reason := by_content(head):
        return reason
    return MISNAMED if sniff(head) else ARRAYS if _IMAGE_INSIDE.search(head) else None


def by_content(head: bytes) -> str | None:
    """What a file is, if its first bytes show it to be something that is not read."""
    if reason := next((reason for signature, reason in _BY_CONTENT if signature.match(head)), None):
        return reason
    return BASE64 if _BASE64_IMAGE.match(head) else None


def holds_base64_image(text: bytes) -> bool:
    return _BASE64_IMAGE.search(text) is not None


def is_placeholder(name: str) -> bool:
    """Whether a hidden file stands for one that has not been downloaded."""
    return name.endswith(".icloud") and suffix(stem(name)) not in _NO_PICTURES | _TABLES


def counted_as(name: str) -> str:
    """What a file that holds no image is counted under."""
    return f".{suffix(name)}" if suffix(name) else "no extension"


def tally(source: str, kinds: Iterable[str] | Mapping[str, int]) -> list[Unread]:
    """One record for each kind of file that was left out, with how many there are."""
    return [
        Unread(printable(source), printable(kind), "not a picture of the set", ignored=count)
        for kind, count in sorted((+Counter(kinds)).items())
    ]


def unread(source: str, member: str, reason: str) -> Unread:
    return Unread(printable(source), printable(member), printable(reason))


def ignored_counts(records: Iterable[Skipped]) -> dict[str, int]:
    """How many files of each kind are no pictures, the commonest kind first."""
    counts: Counter[str] = Counter()
    for record in records:
        counts[record.member] += record.ignored
    return dict((+counts).most_common())


def counts_in_words(counts: Mapping[str, int]) -> str:
    """As in `12 .txt, 1 .md`. Kinds beyond the first eight are added up."""
    kinds = list(counts)
    words = [f"{counts[kind]:,} {shortened(kind, 24)}" for kind in kinds[:8]]
    return ", ".join(words + [f"{sum(counts[kind] for kind in kinds[8:]):,} others"] * (len(kinds) > 8))


def require_whole(records: Iterable[Skipped], name: str) -> None:
    """Refuse a set of test images of which anything was not read: copies of that could be picked unnoticed."""
    failures = [record for record in records if not record.ignored]
    if failures:
        lines = [f"  {shortened(record.place)}: {shortened(record.reason)}" for record in failures[:3]]
        lines += [f"  and {len(failures) - 3:,} more"] * (len(failures) > 3)
        way_out = "Mend these, move them out of the set, or name only the rest with a pattern such as 'test/**/*.jpg'."
        raise InputError(
            "\n".join([f"Not all of the {name} can be read, so its images could be picked:", *lines, way_out])
        )
