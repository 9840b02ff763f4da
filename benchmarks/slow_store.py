"""A store on loopback that answers late and counts what it sends. It serves a folder as a web server, S3 or the hub.

python benchmarks/slow_store.py FOLDER SECONDS      # prints its address; each folder in FOLDER is a bucket
"""

import asyncio
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

PAGE = 1000
Answer = tuple[int, dict[str, object], bytes]


def environment(url: str) -> dict[str, str]:
    """The variables that send an S3 client to `url` with dummy keys, and to nothing else."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL_S3": url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class SlowStore:
    def __init__(self, folder: Path, delay: float) -> None:
        self.folder = folder.resolve()
        self.delay = delay
        self.url = ""
        self.sends_ranges = True
        self.in_flight = 0
        self.take_counts()

    def take_counts(self) -> dict[str, int]:
        """The files' bytes sent, the requests, and the most of those at once, since the last call."""
        counts = getattr(self, "counts", {})
        self.counts = {"bytes": 0, "requests": 0, "most_in_flight": 0}
        return counts

    @contextmanager
    def serving(self) -> Iterator["SlowStore"]:
        started = threading.Event()
        loop = asyncio.new_event_loop()
        ended = asyncio.Event()

        async def serve() -> None:
            server = await asyncio.start_server(self._connection, "127.0.0.1", 0, backlog=1024)
            self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            started.set()
            await ended.wait()
            server.close()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(serve())

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        started.wait()
        try:
            yield self
        finally:
            loop.call_soon_threadsafe(ended.set)
            thread.join()

    async def _connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while request := (await reader.readuntil(b"\r\n\r\n")).decode():
                status, headers, body = await self._answer(request)
                lines = (f"{name}: {value}\r\n" for name, value in ({"Content-Length": len(body)} | headers).items())
                writer.write(f"HTTP/1.1 {status} -\r\n{''.join(lines)}\r\n".encode())
                writer.write(body)
                await writer.drain()
        writer.close()

    async def _answer(self, request: str) -> Answer:
        method, target, _ = request.split(" ", 2)
        if target == "/counts":
            return 200, {}, json.dumps(self.take_counts()).encode()
        self.in_flight += 1
        self.counts["requests"] += 1
        self.counts["most_in_flight"] = max(self.counts["most_in_flight"], self.in_flight)
        await asyncio.sleep(self.delay)
        self.in_flight -= 1
        url = urlsplit(target)
        path = os.path.normpath(f"{self.folder}/{unquote(url.path)}")
        query = dict(parse_qsl(url.query))
        if method not in ("GET", "HEAD") or ".." in unquote(target):
            return 403, {}, b""
        if url.path.startswith("/api/datasets/"):
            return self._hub_listing(*url.path.split("/")[3:])
        path = re.sub("/datasets/(.+)/resolve/main/", r"/\1/", path)
        if "list-type" in query:
            return self._listing(path, query)
        if not os.path.isfile(path):
            return 404, {}, b""
        status = os.stat(path)
        if method == "HEAD":
            return 200, _about(status) | {"Content-Length": status.st_size}, b""
        asked = self.sends_ranges and re.search(r"(?i)\nrange: bytes=(\d+)-(\d+)", request)
        start, end = (int(asked[1]), int(asked[2]) + 1) if asked else (0, status.st_size)
        with open(path, "rb") as file:
            file.seek(start)
            data = file.read(end - start)
        self.counts["bytes"] += len(data)
        part = {"Content-Range": f"bytes {start}-{start + len(data) - 1}/{status.st_size}"} if asked else {}
        return 206 if asked else 200, _about(status) | part, data

    def _hub_listing(self, owner: str, name: str, *tree: str) -> Answer:
        """What the Hugging Face hub says of a data set without folders, or of its files."""
        files = [
            {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": _tag(file.stat())}
            for file in (self.folder / owner / name).iterdir()
        ]
        return 200, {}, json.dumps(files if "tree" in tree else {"id": f"{owner}/{name}"}).encode()

    def _listing(self, bucket: str, query: dict[str, str]) -> Answer:
        """One page of one folder, as ListObjectsV2 gives it with the delimiter `/`."""
        prefix = query.get("prefix", "")
        names = sorted(os.listdir(f"{bucket}/{prefix}")) if os.path.isdir(f"{bucket}/{prefix}") else []
        start = int(query.get("continuation-token", 0))
        end = min(start + int(query.get("max-keys", PAGE)), len(names))
        parts = [f"<KeyCount>{end - start}</KeyCount><IsTruncated>{str(end < len(names)).lower()}</IsTruncated>"]
        parts += [f"<NextContinuationToken>{end}</NextContinuationToken>"] * (end < len(names))
        for name in names[start:end]:
            key = escape(prefix + name)
            if os.path.isdir(path := f"{bucket}/{prefix}{name}"):
                parts.append(f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>")
            else:
                status = os.stat(path)
                about = f"<Size>{status.st_size}</Size><ETag>{_tag(status)}</ETag>"
                parts.append(
                    f"<Contents><Key>{key}</Key>{about}<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                )
        return 200, {}, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode()


def _about(status: os.stat_result) -> dict[str, object]:
    return {"ETag": _tag(status), "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}


def _tag(status: os.stat_result) -> str:
    return f'"{status.st_size}-{status.st_mtime_ns}"'


if __name__ == "__main__":
    with SlowStore(Path(sys.argv[1]), float(sys.argv[2])).serving() as store:
        print(store.url, flush=True)
        sys.stdin.read()
