"""Hetzner, with every request counted against our share of the project's limit."""

import threading
import time
from collections import deque
from collections.abc import Callable

from labelprop.hetzner.api import Hetzner
from labelprop.model.budget import HOUR, RESERVE, SLOW_DOWN_AT, Budget, Pace, Purpose, Quota, running_low
from labelprop.model.config import Config
from labelprop.model.errors import ApiFailure


class Spending:
    """Full passes are kept within the budget by their interval. Other work shares one count of the last hour.

    Joins are not counted. They may spend beyond the budget, and a wave of joins must not starve other work.
    """

    def __init__(
        self,
        cloud: Hetzner | None,
        on_request: Callable[[Purpose], None] = lambda _: None,
        is_long_lived: bool = False,
    ) -> None:
        self._cloud = cloud
        self._on_request = on_request
        self._times: deque[float] = deque()
        self._mutex = threading.Lock()
        self.pace = Pace(1, HOUR)
        """How often full passes are made. A command makes just one."""
        self.is_long_lived = is_long_lived
        """Whether this process has been counting for longer than one pass."""
        self.spent_on_passes = 0

    @property
    def has_token(self) -> bool:
        return self._cloud is not None

    @property
    def quota(self) -> Quota | None:
        return self._cloud.quota if self._cloud else None

    def cloud(self, purpose: Purpose, before_request: Callable[[], None] = lambda: None) -> Hetzner:
        def meter(_: Quota | None) -> None:
            if low := self.running_low(RESERVE):
                raise low
            self._on_request(purpose)
            before_request()
            self.charge(purpose)

        if self._cloud is None:
            raise ApiFailure("there is no Hetzner token.")
        return self._cloud.metered(meter)

    def charge(self, purpose: Purpose, requests: int = 1) -> None:
        with self._mutex:
            if purpose is Purpose.PASS:
                self.spent_on_passes += requests
            elif purpose is not Purpose.JOIN:
                self._times.extend([time.monotonic()] * requests)

    def refusal(self, purpose: Purpose, cost: int, config: Config) -> str:
        """Why work of this cost has to wait, if it does."""
        if low := self.running_low(SLOW_DOWN_AT if purpose is Purpose.SPARE else RESERVE):
            return str(low)
        if purpose is Purpose.JOIN:
            return ""
        budget = Budget.of(config.budget, self.quota)
        with self._mutex:
            while self._times and self._times[0] <= time.monotonic() - HOUR:
                self._times.popleft()
            fits = len(self._times) + cost <= budget.beside_passes(self.pace, purpose)
        return "" if fits else budget.spent_message

    def running_low(self, share: float) -> ApiFailure | None:
        """A failure while less than this share of the project's limit is left, whoever has spent the rest."""
        quota = self.quota
        return running_low(quota) if quota and time.monotonic() < quota.refilled_at(share) else None
