"""Locations, and the fsspec client of the store that each names."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cache as once
from typing import TypeVar

import fsspec

from ..errors import InputError
from ..secrets import refuse_secret_location
from .ahead import REQUESTS
from .retry import PUBLIC_BUCKETS, with_retries

T = TypeVar("T")

OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "memory"})
"""These have no folders, and show an object only once it is whole."""
_SHARED_CLIENTS = OBJECT_STORES | {"http", "https", "hf"}
"""All threads share one client for these. For others, such as SFTP, each thread would log in anew."""
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}


def is_remote(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", location) is not None  # one letter is a Windows drive


def take_many_requests(locations: Iterable[str]) -> bool:
    """Whether some of these locations are on stores, and all those stores may be asked for many things at once."""
    protocols = {location.partition("://")[0] for location in set(locations) if is_remote(location)}
    return bool(protocols) and protocols <= _SHARED_CLIENTS


def with_slashes(path: str) -> str:
    """A local path with `/` between its names, on Windows too. Locations are split and compared on that alone."""
    return path.replace(os.path.sep, "/")


def is_object(location: str) -> bool:
    return location.partition("://")[0] in OBJECT_STORES


def absolute(location: str | os.PathLike[str]) -> str:
    """A location as typed by a user, in the form that is recorded and compared."""
    text = os.fspath(location)
    refuse_secret_location(text)
    if text.startswith("file://"):
        text = text.removeprefix("file://")
        if os.path.splitdrive(text[1:])[0].endswith(":"):  # file:///C:/data
            text = text[1:]
    if not text.strip():
        raise InputError("A path is empty.")
    if text.startswith("pipe:"):
        raise InputError("pipe: URLs run shell commands and are not supported. Give a path or a URL such as s3://.")
    if not is_remote(text):
        return with_slashes(os.path.abspath(os.path.expanduser(text)))
    return text.rstrip("/")


def join(location: str, *names: str) -> str:
    return "/".join([location.rstrip("/"), *names])


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The store that holds a location, and the path within it.

    This calls two underscored methods of fsspec, because its public `url_to_fs` takes `::` for a chain of stores:
    it turns `s3://bucket/a::b.jpg` into the object `a`.
    """
    if not is_remote(location):
        return fsspec.filesystem("file"), location
    protocol = location.split("://")[0]
    try:
        store_class = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        extra = f" Install curate's extra `{_EXTRAS[protocol]}`." if protocol in _EXTRAS else ""
        raise InputError(f"Cannot open {protocol}:// locations: {str(error).rstrip('.')}.{extra}") from error
    except ValueError as error:
        raise InputError(f"Unknown kind of location: {protocol}://") from error
    options = {"use_listings_cache": False, **store_class._get_kwargs_from_urls(location)}
    if "s3" in store_class.protocol:
        options["max_concurrency"] = 1  # or else every read first asks for the object's size
        configured = fsspec.config.apply_config(store_class, {}).get("config_kwargs") or {}
        options["config_kwargs"] = {"max_pool_connections": 2 * REQUESTS} | configured  # botocore's own limit is 10
    if _is_public(location):
        options |= {"token": "anon"} if "gs" in store_class.protocol else {"anon": True}
    store = hub() if protocol == "hf" else patiently(location, lambda: store_class(**options))
    return store, store._strip_protocol(location)


@once
def hub() -> fsspec.AbstractFileSystem:
    """The client for `hf://`. fsspec would make one for each thread, and each lists every folder and never forgets."""
    return fsspec.filesystem("hf", skip_instance_cache=True)


def _is_public(location: str) -> bool:
    """Whether the user has named its bucket as one to read without credentials. Other buckets still get them."""
    named = re.split(r"[,;\s]+", os.environ.get(PUBLIC_BUCKETS, ""))
    buckets = {_bucket(name) for name in named if name}
    return is_object(location) and _bucket(location) in buckets


def _bucket(location: str) -> str:
    return location.split("://", 1)[-1].partition("/")[0]


def patiently(location: str, action: Callable[[], T]) -> T:
    """Do `action`, again and again while the remote store of `location` is out of reach."""
    return with_retries(location, action) if is_remote(location) else action()
