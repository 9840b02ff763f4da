"""A review server on loopback, and requests to it as its page makes them."""

import http.client
import json
import re
import threading
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from curate.review.server import start
from curate.runfolder.answers import labels_of
from curate.runfolder.record import Run


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


@contextmanager
def served(root):
    """The link to the run's page."""
    server, link = start(str(root))
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02})
    thread.start()
    try:
        yield link
    finally:
        server.shutdown()
        thread.join()


def request(link, route="", body=None, headers=None):
    """A route that starts with a slash replaces the link's own path."""
    address = urlsplit(link)
    connection = http.client.HTTPConnection(address.hostname, address.port)
    path = route if route.startswith("/") else address.path + route
    sent = {"Content-Type": "application/json"} | (headers or {})
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body), sent)
    reply = connection.getresponse()
    try:
        return Reply(reply.status, reply.headers, reply.read())
    finally:
        connection.close()


def page_data(link):
    return json.loads(re.search(rb'<script id="data"[^>]*>(.*?)</script>', request(link).body, re.DOTALL)[1])


def asked(link, route, **body):
    reply = request(link, route, body)
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


def stored(root):
    return labels_of(Run.read(str(root)))
