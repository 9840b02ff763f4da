"""What a file is, from its name or its first bytes."""

# ruff: noqa: SIM905

import re

MAX_BYTES = 1 << 30
"""The largest image file, tar member or field. A 150-megapixel TIFF at 16 bits a channel is 0.9 GB."""
HEAD_BYTES = 32
"""How much of a file `sniff` needs."""

IMAGES = frozenset(
    "jpg jpeg jpe jfif pjpeg mpo png apng webp gif bmp tif tiff avif heic heif hif jp2 j2k ppm pgm pbm pnm".split()
)
UNSUPPORTED_IMAGES = frozenset("cr2 cr3 nef arw dng orf raf rw2 pef srw jxl dcm exr psd".split())
"""Reported rather than ignored. Most RAW files pass for TIFF, and would be read as their thumbnail."""
SIDECARS = frozenset("txt json cls caption xml xmp".split())
"""The files beside a loose image that travel with it."""
NEVER_IMAGES = SIDECARS | frozenset(
    "csv tsv jsonl md html yaml yml toml log ini db py ipynb pdf zip gz npy npz pt pth pkl safetensors parquet arrow "
    "mp4 mov avi mkv wav mp3 partial".split()
)
"""Not worth opening to look for an image."""

_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "avif": rb"....ftyp(?:....){0,5}avi[fs]",
    "heic": rb"....ftyp(?:hei[cxms]|hev[cx]|mif1|msf1)",
    "jp2": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "ppm": rb"P[1-6]\s+(?:#|\d+\s+\d)",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (kind.encode(), sign) for kind, sign in _SIGNATURES.items()), re.S)


def sniff(data: bytes) -> str | None:
    """The usual extension of the image that starts with these bytes, if one does."""
    match = _SIGNATURE.match(data[:HEAD_BYTES])
    return match.lastgroup if match else None


def suffix(name: str) -> str:
    """A path's last extension in lower case, without the dot; `tar` for compressed tars too."""
    base = name.rpartition("/")[2].lower()
    if base.endswith((".tar.gz", ".tgz")):
        return "tar"
    return base.rpartition(".")[2] if "." in base else ""


def stem(name: str) -> str:
    """A path without its last extension."""
    return name.rpartition(".")[0] if "." in name.rpartition("/")[2] else name


def refusal(name: str, size: int) -> str | None:
    """Why an image file is not even read, if there is a reason."""
    if suffix(name) in UNSUPPORTED_IMAGES:
        return f".{suffix(name)} images are not supported: convert them to JPEG, PNG or TIFF"
    if size > MAX_BYTES:
        return f"{size:,} bytes is over the limit of {MAX_BYTES:,}"
    return None
