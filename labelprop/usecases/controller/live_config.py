"""Follows the config, in the installed ConfigMap or in a file. The last good one stands while a new one is unusable."""

from math import inf

from labelprop.clock import Clock
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure, BadInput
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.installed_config import ConfigSources

LOOK_EVERY = 2
_WHILE_ABSENT = 30
"""For a ConfigMap that we may not read, or that has never been there."""
_MOST_WAIT = 10
"""Writes wait this long for a ConfigMap that cannot be read. A joining Node must not wait for ever."""


class LiveConfig:
    def __init__(self, config: Config, sources: ConfigSources, clock: Clock) -> None:
        self._sources = sources
        self._clock = clock
        self.current = config
        self.problems: list[Problem] = []
        self.next_look = 0.0
        self._text: str | None = None
        """Of the last config that was parsed, good or bad."""
        self._faults: list[Problem] = []
        self._good_text = ""
        self._file_text: str | None = None
        self._forbidden_until = 0.0
        self._doubted_since = inf

    def doubt(self) -> None:
        """Another labelprop has written. It may have gone by a newer installed config, and we must not undo that."""
        if self._sources.installed and self._clock.steady() >= self._forbidden_until:
            self._doubted_since = min(self._doubted_since, self._clock.steady())
            self.next_look = 0

    @property
    def is_in_doubt(self) -> bool:
        return self._doubted_since <= self._clock.steady() < self._doubted_since + _MOST_WAIT

    def look_if_due(self) -> None:
        now = self._clock.steady()
        if now < self.next_look:
            return
        self.next_look = now + (LOOK_EVERY if self.current.given else _WHILE_ABSENT)
        try:
            self._look()
        except ApiFailure as failure:
            self.next_look = now + LOOK_EVERY
            self.problems = [_keeping(f"it cannot be read: {failure}")]
            return
        except BadInput as error:
            self.problems = [_keeping(error.messages[0])]
        self._doubted_since = inf

    def _look(self) -> None:
        installed, file = self._sources.installed, self._sources.file
        if installed and self._clock.steady() >= self._forbidden_until:
            try:
                return self._take(installed())
            except ApiFailure as failure:
                if failure.status != 403:
                    raise
                self._forbidden_until = self._clock.steady() + _WHILE_ABSENT
        if file and (found := file()):
            # A file is not written in one step, so it counts only once two looks agree.
            earlier, self._file_text = self._file_text, found[1]
            if earlier == self._file_text or (earlier is None and self._is_current(found)):
                self._take(found)
        return None

    def _is_current(self, found: tuple[str, str]) -> bool:
        return self._sources.parse(found[1], found[0]).digest == self.current.digest

    def _take(self, found: tuple[str, str] | None) -> None:
        if found is None:
            self.problems = [_keeping("the installed one is gone.")] if self.current.given else []
            return
        name, text = found
        if text != self._text:
            self._text = text
            try:
                config = self._sources.parse(text, name)
                self._check_is_whole(config, text, name)
            except BadInput as error:
                self._faults = [_keeping(error.messages[0])]
            else:
                self._faults = []
                self._good_text = text
                if config.digest != self.current.digest:
                    self.current = config
        self.problems = self._faults

    def _check_is_whole(self, config: Config, text: str, name: str) -> None:
        if config.digest == self.current.digest or not self.current.given:
            return
        if not config.given:
            raise BadInput(f"{name} is empty, as a half-written file is. To have no settings, write {{}}.")
        if self._good_text.startswith(text) and not text.endswith("\n"):
            raise BadInput(f"{name} looks cut off. If it is whole, end it with a line break.")


def _keeping(why: str) -> Problem:
    return Problem(Reason.BAD_CONFIG, f"keeping the last good config, because the new one is unusable: {why}")
