"""Keeps one set of credentials fresh for every thread."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from labelprop.kube.login.client import Access, Login
from labelprop.model.problems import ApiFailure, BadInput, Failure
from labelprop.transport.settings import route

_PAUSE_AFTER_FAILURE = 5
"""So that threads which wait together do not each run a failing plugin."""


class Session:
    def __init__(self, credentials: Callable[[], Access]) -> None:
        self._credentials = credentials
        self._access = credentials()
        self.route = route(self._access.server, self._access.proxy)
        self._lock = threading.Lock()
        self._login: Login | None = None
        self._failure = ""
        self._failed = 0.0
        # Now, so that a bad file is bad input, and a plugin can prompt before any progress bar is drawn.
        # A plugin's failure waits for the first request: a controller outlasts its login service's outage.
        try:
            self._login = self._renewed()
        except ApiFailure as failure:
            self._failure = str(failure)
            self._failed = time.monotonic()

    def login(self) -> Login:
        """Raises rather than let a request go without its credentials."""
        with self._lock:
            if self._login and not self._login.refused and time.time() < self._login.expires:
                return self._login
            if not self._failure or time.monotonic() > self._failed + _PAUSE_AFTER_FAILURE:
                try:
                    self._login = self._renewed()
                    self._failure = ""
                    return self._login
                except Failure as failure:
                    self._failure = str(failure)
                    self._failed = time.monotonic()
            raise ApiFailure(self._failure)

    def _reload(self) -> None:
        """The kubeconfig may have new credentials by now."""
        with suppress(BadInput):
            access = self._credentials()
            # After `kubectl config use-context` it names another cluster, which our plan was not made for.
            if (access.server, access.proxy) == (self._access.server, self._access.proxy):
                self._access = access

    def _renewed(self) -> Login:
        if self._failure or (self._login and self._login.refused):
            self._reload()
        return self._access.log_in()
