"""The web application: who may ask, and what the page asks for.

Every address begins with a secret that only the printed link holds. A cookie would not do, since browsers send
cookies to every port of a host, and so to any other program that listens on loopback.
"""

import logging
import secrets
import socket
import threading
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import flask
import pydantic
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from ..errors import CurateError, InputError
from ..progress import log
from ..runfolder.labelling.spelling import likely_typos, spelt_as_known
from ..secrets import for_message
from .next_round import NextRound
from .picks import Query
from .reviewed import Reviewed

HOST = "127.0.0.1"
MOST_CARDS = 200
"""In one reply."""
MOST_REQUEST_BYTES = 256 << 20
HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
PICKS_CHANGED = "Another command has changed the picks. Reload this page."


class Listed(pydantic.BaseModel):
    """A tab's list of picks. `key` names the selection that the tab shows."""

    key: str
    query: Query = Query()
    name: str = ""


class Block(Listed):
    start: pydantic.NonNegativeInt
    count: Annotated[int, pydantic.Field(ge=0, le=MOST_CARDS)]


class Exchange(Listed):
    answers: dict[str, str] = {}
    """To save, by id."""
    ids: list[str] = []
    """The picks whose answers the tab wants to know."""


class Spelling(pydantic.BaseModel):
    text: str


class Budget(pydantic.BaseModel):
    budget: pydantic.PositiveInt


Body = TypeVar("Body", bound=pydantic.BaseModel)


class Site:
    """One run at its secret address."""

    def __init__(self, root: str) -> None:
        self.secret = secrets.token_urlsafe(24)
        self.latest = Reviewed(root)
        self.selections = {self.latest.key: self.latest}
        """By key. A tab that was opened before the picks changed can still save its answers."""
        self.next_round: NextRound | None = None
        self.lock = threading.Lock()

    def catch_up(self) -> None:
        with self.lock:
            if self.latest.key_now() != self.latest.key:
                with suppress(InputError):  # the command that changed the picks is still at work
                    self.latest = Reviewed(self.latest.run.root)
                    self.selections[self.latest.key] = self.latest


class Sites:
    """The run that the command named, and the rounds that were picked from its page."""

    def __init__(self) -> None:
        self.by_root: dict[str, Site] = {}
        self.lock = threading.Lock()

    def of(self, root: str) -> Site:
        with self.lock:
            if root not in self.by_root:
                self.by_root = self.by_root | {root: Site(root)}
            return self.by_root[root]

    def at(self, secret: str) -> Site | None:
        fitting = (
            site for site in self.by_root.values() if secrets.compare_digest(site.secret.encode(), secret.encode())
        )
        return next(fitting, None)


routes = flask.Blueprint("review", __name__, url_prefix="/<secret>")


def start(root: str, port: int = 0) -> tuple[BaseWSGIServer, str]:
    """A server that listens on loopback and has yet to be run, and the link to its page. Port 0 is any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Give another --port, or none.") from None
    with listener:
        sites = Sites()
        site = sites.of(root)
        logging.getLogger("werkzeug").setLevel(logging.WARNING)  # it would print every address, with the secret
        server = make_server(HOST, port, _application(sites), threaded=True, fd=listener.fileno())
        return server, f"http://{HOST}:{listener.getsockname()[1]}/{site.secret}/"


def _application(sites: Sites) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    # Any other name that leads here is another site's, whose pages the browser would let read the replies.
    app.config.update(
        TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=MOST_REQUEST_BYTES, DEBUG=False, SITES=sites
    )
    app.register_blueprint(routes)
    return app


@routes.url_value_preprocessor
def _admit(_: str | None, values: dict[str, Any] | None) -> None:
    request = flask.request
    is_own = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    follows_link = request.endpoint == "review.page" and request.headers.get("Sec-Fetch-Dest") == "document"
    if request.origin not in (None, f"http://{request.host}") or not (is_own or follows_link):
        flask.abort(403, "Only the review's own page may ask.")
    flask.g.site = flask.current_app.config["SITES"].at((values or {}).pop("secret"))
    if flask.g.site is None:
        flask.abort(404)


@routes.after_app_request
def _with_headers(response: flask.Response) -> flask.Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


@routes.app_errorhandler(HTTPException)
@routes.app_errorhandler(CurateError)
@routes.app_errorhandler(OSError)
def _refusal(error: Exception) -> flask.Response:
    if not isinstance(error, HTTPException):
        return flask.Response(for_message(str(error)), 409, mimetype="text/plain")
    text = "Open the link that `curate review` printed. Each start prints a new one."
    return flask.Response(text if error.code == 404 else error.description, error.code, mimetype="text/plain")


def _body(model: type[Body]) -> Body:
    if not flask.request.is_json:  # which no other site's form can send
        flask.abort(415)
    try:
        return model.model_validate_json(flask.request.get_data())
    except pydantic.ValidationError as error:
        flask.abort(400, "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()))


def _selection(asked: Listed) -> Reviewed:
    return flask.g.site.selections.get(asked.key) or flask.abort(409, PICKS_CHANGED)


@routes.get("/")
def page() -> flask.Response:
    flask.g.site.catch_up()
    return flask.Response(flask.g.site.latest.page().encode(errors="backslashreplace"), mimetype="text/html")


@routes.get("/<any(image, thumbnail):size>/<role>/<image>")
def picture(size: str, role: str, image: str) -> flask.Response:
    for reviewed in reversed(list(flask.g.site.selections.values())):
        if found := reviewed.picture(f"{role}/{image}", whole=size == "image"):
            return flask.Response(
                found.data, mimetype=found.media_type, headers={"Cache-Control": "private, max-age=600"}
            )
    flask.abort(404)


@routes.post("/picks")
def picks() -> dict[str, Any]:
    asked = _body(Block)
    reviewed = _selection(asked)
    ranks = reviewed.listed(asked.query, asked.name)
    return reviewed.block(ranks[asked.start : asked.start + asked.count]) | {"total": len(ranks)}


@routes.post("/group")
def group() -> dict[str, Any]:
    """The id and suggested label of each pick in the list that has no answer."""
    asked = _body(Listed)
    reviewed = _selection(asked)
    ranks = reviewed.unanswered(reviewed.listed(asked.query, asked.name))
    return {"picks": [(reviewed.picks.ids[rank], reviewed.picks.suggested[rank]) for rank in ranks]}


@routes.post("/answers")
def answers() -> dict[str, Any]:
    """Save a tab's answers, if it brings any, and tell it how things stand."""
    asked = _body(Exchange)
    reviewed = _selection(asked)
    if asked.answers:
        reviewed.record(asked.answers)
    given = reviewed.answers.now()
    rank_of = reviewed.picks.rank_of
    waiting = reviewed.unanswered(reviewed.listed(asked.query, asked.name))
    return {
        "answers": {image: given.by_rank[rank_of[image]] for image in asked.ids if image in rank_of},
        "classes": given.classes,
        "answered": int((given.by_rank != "").sum()),
        "waiting": len(waiting),
        "waiting_with_suggestion": int((reviewed.picks.suggested[waiting] != "").sum()),
        "outdated": PICKS_CHANGED if reviewed.key_now() != reviewed.key else "",
    }


@routes.post("/spelling")
def spelling() -> dict[str, Any]:
    """A typed label as the run spells it, and the class that it may be a typo of."""
    text = _body(Spelling).text
    classes = flask.g.site.latest.answers.now().classes
    label = spelt_as_known([text], classes)[text]
    return {"label": label, "meant": likely_typos([label], classes).get(label)}


@routes.post("/next")
def pick_next_round() -> dict[str, Any]:
    budget = _body(Budget).budget
    site: Site = flask.g.site
    with site.lock:
        if site.next_round is None or not site.next_round.is_alive():
            site.next_round = NextRound(site.latest.run.root, budget)
            log.info(f"Picking the next round into {site.next_round.folder}")
            site.next_round.start()
    return {}


@routes.get("/next")
def next_round() -> dict[str, Any]:
    """The address of the next round's page, or null while it is being picked."""
    work = flask.g.site.next_round or flask.abort(409, "No round is being picked.")
    work.join(1)
    if work.is_alive():
        return {"address": None}
    if work.error:
        raise CurateError(work.error)
    return {"address": f"/{flask.current_app.config['SITES'].of(work.folder).secret}/"}
