"""Follows the config, in the installed ConfigMap or in a file. The last good one stands while a new one is unusable."""

import time
from collections.abc import Callable

from loguru import logger

from labelprop.model.config import Config
from labelprop.model.problems import ApiFailure, BadInput, Problem, Reason

LOOK_EVERY = 2


class LiveConfig:
    def __init__(self, config: Config, read_latest: Callable[[], Config]) -> None:
        self._read_latest = read_latest
        self._next_look = 0.0
        self.current = config
        self.problems: list[Problem] = []

    def look_if_due(self) -> None:
        if time.monotonic() >= self._next_look:
            try:
                self.read()
            except ApiFailure as failure:
                self.problems = [Problem(Reason.KUBERNETES_FAILED, str(failure))]

    def read(self) -> Config:
        """Every pass calls this, so as never to undo what a command did with a newer config."""
        self._next_look = time.monotonic() + LOOK_EVERY
        try:
            latest = self._read_latest()
            if self.current.given and not latest.given:
                raise BadInput("it is empty or gone. To have no settings, write {}.")
        except BadInput as error:
            message = f"keeping the last good config, because the new one is unusable: {error.messages[0]}"
            self.problems = [Problem(Reason.BAD_CONFIG, message)]
            return self.current
        self.problems = []
        if latest.digest != self.current.digest:
            logger.info("the config has changed, and the new one is in use.")
            self.current = latest
        return self.current
