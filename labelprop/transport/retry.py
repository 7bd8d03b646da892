"""The one place that repeats a failed request. The client libraries' own retries are kept out of play."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from loguru import logger

from labelprop.model.problems import ApiFailure

ATTEMPTS = 3
FIRST_WAIT = 0.25
LONGEST_WAIT = 10

Result = TypeVar("Result")


def with_retries(request: Callable[[], Result], attempts: int = ATTEMPTS) -> Result:
    for attempt in range(attempts - 1):
        try:
            return request()
        except ApiFailure as failure:
            if not failure.transient or failure.retry_after > LONGEST_WAIT:
                raise
            wait = max(failure.retry_after, FIRST_WAIT * 3**attempt) * random.uniform(1, 1.5)
            logger.debug("trying again in {:.1f}s: {}", wait, failure)
            time.sleep(wait)
    return request()


def unless_missing(request: Callable[[], Result]) -> Result | None:
    try:
        return request()
    except ApiFailure as failure:
        if failure.status == 404:
            return None
        raise


def retry_after(header: str | None) -> float:
    return int(header) if header and header.isascii() and header.isdigit() else 0


def root_cause(error: BaseException) -> str:
    """The few words at the bottom of a client library's pile of wrapped connection errors."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return "no answer in time"
    words = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or str(error)
    return " ".join(words.split())[:200] or type(error).__name__
