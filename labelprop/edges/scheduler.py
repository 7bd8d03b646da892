"""The schedule. An interval runs on the steady clock, and a crontab line on the wall clock."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from labelprop.clock import SYSTEM_CLOCK, Clock
from labelprop.core.schedule import WEEKDAYS, Cron, Interval

_LONGEST_WAIT = 5
"""The wall clock can step at any time, so it is looked at again this often."""


@contextmanager
def scheduled(
    schedule: Interval | Cron, tick: Callable[[], None], clock: Clock = SYSTEM_CLOCK
) -> Iterator[None]:
    """`tick` must return at once: it runs on the schedule's own thread. Several missed ticks run as one."""
    stop = threading.Event()

    def run() -> None:
        for seconds in waits(schedule, tick, clock):
            if stop.wait(seconds):
                return

    threading.Thread(target=run, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def waits(schedule: Interval | Cron, tick: Callable[[], None], clock: Clock) -> Iterator[float]:
    """Yields how long to wait, and calls `tick` when it is resumed at or after the next time on the schedule."""
    if isinstance(schedule, Interval):
        start = clock.steady()
        while True:
            yield schedule.seconds - (clock.steady() - start) % schedule.seconds
            tick()
    trigger = trigger_for(schedule)
    while True:
        now = clock.wall()
        due = trigger.get_next_fire_time(None, datetime.fromtimestamp(now + 0.001, UTC)).timestamp()
        yield min(due - now, _LONGEST_WAIT)
        if clock.wall() >= due:
            tick()


def trigger_for(schedule: Interval | Cron) -> Any:
    """Not APScheduler's `from_crontab`, which counts weekdays from Monday and wants both day fields to match."""
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger
    from apscheduler.triggers.interval import IntervalTrigger

    if isinstance(schedule, Interval):
        return IntervalTrigger(seconds=schedule.seconds, timezone=UTC)
    numbers = {
        "minute": schedule.minutes,
        "hour": schedule.hours,
        "month": schedule.months,
        "day": schedule.days,
    }
    fields = {name: ",".join(map(str, values)) for name, values in numbers.items()}
    fields["day_of_week"] = ",".join(WEEKDAYS[day] for day in schedule.weekdays)
    if not schedule.either_day:
        return CronTrigger(timezone=UTC, **fields)
    return OrTrigger([CronTrigger(timezone=UTC, **fields | {name: "*"}) for name in ("day", "day_of_week")])
