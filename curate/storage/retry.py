"""What a remote store's errors mean. An outage is waited for; a refusal and an unknown error stop the work at once.

None of the three is an OSError. Readers take those for a fault of one file, which they skip.
"""

import errno
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import tenacity

from ..errors import CurateError, InputError
from ..progress import log
from ..secrets import for_message

T = TypeVar("T")

OUTAGE_SECONDS = 120
"""How long a store may stay out of reach before its error is raised."""
PUBLIC_BUCKETS = "CURATE_PUBLIC_BUCKETS"
"""The environment variable that names the buckets which are read without credentials."""

# The stores' libraries are optional, so their errors are known by the names of their classes.
_NETWORK_ERRORS = {
    *("ConnectionError", "HTTPClientError", "IncompleteReadError"),  # Python, botocore and requests
    *("Timeout", "ChunkedEncodingError", "TransportError"),  # requests, httpx and google-auth
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
}
_CREDENTIAL_WORDS = ("Credential", "Authentication", "Token", "ProfileNotFound", "RefreshError")
_NETWORK_ERRNOS = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.EBUSY)
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504, *range(520, 525))
# S3 gives these with status 400. An answer to HEAD has no body, so that its code is the bare status.
_DENIAL_CODES = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "AuthorizationHeaderMalformed", "400")
_ANSWERS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, NotImplementedError)


class StoreError(CurateError):
    """A request to a remote store failed, which says nothing about the file."""


class Outage(StoreError):
    """The store stayed out of reach."""


class Denied(StoreError):
    """Credentials are missing, wrong or expired, or do not allow the request."""


def with_retries(location: str, action: Callable[[], T]) -> T:
    """Do `action`, retrying during an outage. Only an answer about the file, such as that it is missing, passes."""

    def warn_once(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome and _may_warn(int(time.monotonic() // OUTAGE_SECONDS)):
            log.warning(f"{location} is out of reach ({_cause(state.outcome.exception())}). Trying again.")

    try:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_outage),
            wait=tenacity.wait_exponential(0.25, max=5),
            stop=tenacity.stop_after_delay(OUTAGE_SECONDS),
            before_sleep=warn_once,
            reraise=True,
        )(action)
    except CurateError:
        raise
    except Exception as error:
        failure = _failure(location, error)
        if failure is None:
            raise
        raise failure from None  # a traceback would show the library's message, which may hold a signed URL


def _failure(location: str, error: Exception) -> CurateError | None:
    again = "and the same command goes on from here."
    cause = _cause(error)
    if _is_denial(error):
        protocol, _, path = location.partition("://")
        public = f" If the bucket is public, set {PUBLIC_BUCKETS}={path.partition('/')[0]}."
        advice = public if protocol in ("s3", "s3a", "gs", "gcs") else ""
        return Denied(f"Access to {location} was denied ({cause}). Renew or correct the credentials, {again}{advice}")
    if _is_outage(error):
        return Outage(f"{location} stayed out of reach for {OUTAGE_SECONDS} s ({cause}). Wait for it, {again}")
    if type(error).__name__ == "ParamValidationError":
        return InputError(f"{location} is not a valid location: {cause}")
    is_malformed = getattr(error, "errno", None) in (errno.EINVAL, errno.ENAMETOOLONG, errno.ENOSYS)
    # Over HTTP, fsspec reports every failure as a missing file.
    is_disguised = isinstance(error, FileNotFoundError) and error.__cause__ and location.startswith("http")
    if is_malformed or (isinstance(error, _ANSWERS) and not (is_disguised and _status(error) not in (404, 410))):
        return None
    return StoreError(f"A request for {location} failed ({cause}).")


def _causes(error: BaseException) -> Iterator[BaseException]:
    """An error, and then those of the lower libraries that it stands for."""
    cause: BaseException | None = error
    while cause is not None:
        yield cause
        cause = cause.__cause__


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for each in _causes(error) for kind in type(each).__mro__}


def _s3_answer(error: BaseException) -> dict:
    answers = (getattr(each, "response", None) for each in _causes(error))
    return next((answer for answer in answers if isinstance(answer, dict)), {})


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error, if there is one."""
    for each in _causes(error):
        for holder in (each, getattr(each, "response", None)):
            for name in ("status", "status_code", "code"):
                if isinstance(status := getattr(holder, name, None), int):
                    return status
    return _s3_answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode")


def _is_denial(error: BaseException) -> bool:
    return (
        isinstance(error, PermissionError)
        or _status(error) in (401, 403)
        or _s3_answer(error).get("Error", {}).get("Code") in _DENIAL_CODES
        or any(word in name for name in _class_names(error) for word in _CREDENTIAL_WORDS)
        or (type(error) is OSError and str(error).startswith("Forbidden"))  # gcsfs's 403
    )


def _is_outage(error: BaseException) -> bool:
    """Whether the network or the server is known to have failed, so that a retry may help."""
    causes = list(_causes(error))
    if isinstance(error, CurateError) or _is_denial(error):
        return False
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
        return False
    return (
        _status(error) in _BUSY_STATUSES
        or not _NETWORK_ERRORS.isdisjoint(_class_names(error))
        or any(isinstance(each, TimeoutError | socket.gaierror) for each in causes)
        or any(getattr(each, "errno", None) in _NETWORK_ERRNOS for each in causes)
    )


def _cause(error: BaseException | None) -> str:
    """One line, without the secret that the URL of an endpoint or of a redirection may hold."""
    if isinstance(error, FileNotFoundError) and error.__cause__:
        error = error.__cause__
    return for_message(" ".join(str(error).split())).rstrip(".") or type(error).__name__


_warned: set[int] = set()


def _may_warn(period: int) -> bool:
    """True once for each period, since many requests meet the same outage and one warning is enough."""
    is_first = period not in _warned
    _warned.add(period)
    return is_first


def briefly(action: Callable[[], object], seconds: float = 5) -> bool:
    """Give a clean-up `action` a few seconds, so that an outage cannot hold up the exit. True if it finished."""
    done = threading.Event()

    def attempt() -> None:
        with suppress(OSError, CurateError):
            action()
            done.set()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
    return done.is_set()
