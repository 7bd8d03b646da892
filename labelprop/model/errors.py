"""What ends a command, or a round of its pass. What can go wrong within a plan is a `Problem` instead."""


class Failure(Exception):
    """The job could not be finished."""

    def __init__(self, *messages: str) -> None:
        super().__init__("\n".join(messages))
        self.messages = messages


class BadInput(Failure):
    """An argument, config or file is wrong. Each message names one place and its fix."""


class ApiFailure(Failure):
    """Hetzner or Kubernetes refused a request, or did not answer it (status 0)."""

    def __init__(
        self, message: str, status: int = 0, *, transient: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        self.retry_after = retry_after


class NoRight(ApiFailure):
    """RBAC does not allow the request. An admission policy or a quota answers 403 too, and that is not this."""


class Overtaken(Exception):
    """No more writes may be based on the last read: the lock or the leadership is lost, or the read is too old."""
