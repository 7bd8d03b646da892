"""The schedule, on APScheduler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC
from typing import Any

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from labelprop.core.schedule import WEEKDAYS, Cron, Interval


@contextmanager
def scheduled(schedule: Interval | Cron, tick: Callable[[], None]) -> Iterator[None]:
    """`tick` must return at once: it runs on the scheduler's own thread."""
    scheduler = BackgroundScheduler(timezone=UTC, executors={"default": DebugExecutor()})
    # However late a tick is, it runs, and several missed ones run as one.
    scheduler.add_job(tick, trigger_for(schedule), coalesce=True, misfire_grace_time=None)
    scheduler.start()
    try:
        yield
    finally:
        scheduler.shutdown(wait=False)


def trigger_for(schedule: Interval | Cron) -> Any:
    """Not `from_crontab`, which counts weekdays from Monday and wants both day fields to match."""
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
