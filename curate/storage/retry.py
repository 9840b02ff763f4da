"""Retrying requests while a remote store is down, but not when it refuses them."""

import errno
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import tenacity

from ..errors import CurateError, InputError
from ..progress import log

T = TypeVar("T")

OUTAGE_SECONDS = 120
"""How long a store may stay out of reach before its error is raised."""


def with_retries(location: str, action: Callable[[], T]) -> T:
    """Do `action`, retrying for up to OUTAGE_SECONDS. A store's own errors become OSError or InputError."""

    def warn_once(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome and _may_warn(int(time.monotonic() // OUTAGE_SECONDS)):
            log.warning(f"{location} is out of reach ({_cause(state.outcome.exception())}). Trying again.")

    try:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_exponential(0.25, max=5),
            stop=tenacity.stop_after_delay(OUTAGE_SECONDS),
            before_sleep=warn_once,
            reraise=True,
        )(action)
    except Exception as error:
        if _is_denial(error):
            raise PermissionError(errno.EACCES, _cause(error), location) from error
        if _is_misnamed(error):
            raise InputError(f"{location} is not a valid location: {_cause(error)}") from error
        if _is_transient(error):
            raise OSError(f"{location} stayed out of reach for {OUTAGE_SECONDS} s ({_cause(error)})") from error
        raise


def _is_denial(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or "Credentials" in type(error).__name__


def _is_misnamed(error: BaseException) -> bool:
    return type(error).__name__ == "ParamValidationError"


def _is_transient(error: BaseException) -> bool:
    """Whether a retry may help. Each store's library has its own errors, so all count except known refusals."""
    answers = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, NotImplementedError)
    malformed = getattr(error, "errno", None) in (errno.EINVAL, errno.ENAMETOOLONG, errno.ENOSYS)
    refused = malformed or _is_denial(error) or _is_misnamed(error)
    return isinstance(error, Exception) and not refused and not isinstance(error, (*answers, ValueError, TypeError))


def _cause(error: BaseException | None) -> str:
    """One line, without the password that an endpoint's URL may hold."""
    return re.sub(r"//[^/\s]*@", "//", " ".join(str(error).split())) or type(error).__name__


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
