"""Reads from S3 by obstore. A request by s3fs holds the GIL for longer than decoding the image takes.

s3fs stays in charge. Its first read from a bucket shows the endpoint and the region, it supplies the credentials, and
it repeats any request that fails, so that errors mean what they always do.
"""

import re
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

import fsspec
from fsspec.asyn import sync

from .. import storage

_EVENT = "before-send.s3.GetObject"
_CREDENTIALS_LAST = timedelta(minutes=9)
"""botocore renews credentials when they have ten minutes left, at the latest."""

_clients: dict[tuple[Any, str], Any] = {}
"""By s3fs client and bucket: obstore's client, or None where it cannot stand in."""
_introduction = threading.Lock()


def read(location: str, start: int | None, end: int | None) -> bytes:
    """As `storage.read_bytes`."""
    store, path = storage.filesystem(location)
    bucket, _, key = path.partition("/")
    if "" in key.split("/"):  # obstore would tidy such a name
        return storage.read_bytes(location, start, end)
    if client := _clients.get((store, bucket)):
        with suppress(Exception):
            return bytes(client.get(key).bytes() if end is None else client.get_range(key, start=start or 0, end=end))
    elif (store, bucket) not in _clients and _introduction.acquire(blocking=False):
        try:
            return _first_read(store, location, bucket, key, start, end)
        finally:
            _introduction.release()
    return storage.read_bytes(location, start, end)


def _first_read(store: Any, location: str, bucket: str, key: str, start: int | None, end: int | None) -> bytes:
    """Read by s3fs, and set up a client that asks as it did."""
    sent = []

    def watch(request: Any, **_: object) -> None:
        if bucket in request.url and request.url.endswith("/" + quote(key)):
            sent.append(request)

    events = storage.patiently(location, lambda: store.s3).meta.events
    events.register(_EVENT, watch)
    try:
        data = storage.read_bytes(location, start, end)
    finally:
        events.unregister(_EVENT, watch)
    _clients[store, bucket] = None
    has_options = fsspec.config.apply_config(type(store), {}).keys() - {"endpoint_url", "anon"}
    has_own_certificates = store.session.get_config_variable("ca_bundle")
    if sent and not has_options and not (has_own_certificates and sent[-1].url.startswith("https://")):
        with suppress(Exception):
            client = _client_like(sent[-1], store, bucket, key)
            if client.head(key)["size"] == storage.remote_size(location):
                _clients[store, bucket] = client
    return data


def _client_like(request: Any, store: Any, bucket: str, key: str) -> Any:
    from obstore.store import S3Store

    address = request.url.removesuffix("/" + quote(key))
    options: dict[str, Any] = {"skip_signature": True}
    if signature := request.headers.get("Authorization"):
        (region,) = re.findall(rb"Credential=[^/]+/\d+/([^/]+)/s3/", signature)
        options = {"region": region.decode(), "credential_provider": partial(_credentials, store)}
    return S3Store(
        bucket,
        endpoint=address.removesuffix(f"/{bucket}"),
        virtual_hosted_style_request=not address.endswith(f"/{bucket}"),
        client_options={"allow_http": address.startswith("http://"), "timeout": "10m", "read_timeout": "60s"},
        retry_config={"max_retries": 0},
        **options,
    )


def _credentials(store: Any) -> dict[str, Any]:
    found = sync(store.loop, sync(store.loop, store.session.get_credentials).get_frozen_credentials)
    return {
        "access_key_id": found.access_key,
        "secret_access_key": found.secret_key,
        "token": found.token,
        "expires_at": datetime.now(UTC) + _CREDENTIALS_LAST,
    }
