"""The schedule, run by APScheduler."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from labelprop.model.config import Cron, Interval

CLOCK_CHECK_SECONDS = 1


@contextmanager
def scheduled(latest: Callable[[], Interval | Cron], tick: Callable[[], None]) -> Iterator[None]:
    """`latest` gives the schedule, which can change. `tick` must return at once. Several missed ticks run as one."""
    schedule = latest()
    scheduler = BackgroundScheduler(timezone=UTC)
    # By default, APScheduler drops a job that is more than a second late.
    job = scheduler.add_job(tick, trigger_for(schedule), coalesce=True, misfire_grace_time=None)
    stop = threading.Event()

    def follow_the_clock() -> None:
        """APScheduler plans by the wall clock, so it stalls for as long as that has stepped back."""
        current = schedule
        while not stop.wait(CLOCK_CHECK_SECONDS):
            earlier = current
            current = latest()
            trigger = trigger_for(current)
            if current != earlier or job.next_run_time > trigger.get_next_fire_time(None, datetime.now(UTC)):
                job.reschedule(trigger)
            scheduler.wakeup()  # Or it would sleep through a step forward.

    scheduler.start()
    follower = threading.Thread(target=follow_the_clock, daemon=True)
    follower.start()
    try:
        yield
    finally:
        stop.set()
        follower.join()
        scheduler.shutdown(wait=False)


def trigger_for(schedule: Interval | Cron) -> Any:
    if isinstance(schedule, Interval):
        return IntervalTrigger(seconds=schedule.seconds, timezone=UTC)
    return _CrontabTrigger(schedule)


class _CrontabTrigger(BaseTrigger):  # type: ignore[misc]
    """Not APScheduler's `from_crontab`, which counts weekdays from Monday and wants both day fields to match."""

    def __init__(self, cron: Cron) -> None:
        self._cron = cron

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return self._cron.next_after(previous_fire_time or now)
