"""Cron means what crontab means."""

from datetime import UTC, datetime, timedelta

import pytest

from labelprop.controller import scheduler
from labelprop.controller.scheduler import scheduled, trigger_for
from labelprop.model.config import Interval, parse_cron, parse_duration
from labelprop.model.errors import BadInput
from tests.testbed.waiting import until

THURSDAY = datetime(2026, 1, 1, 0, 0, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("line", "times"),
    [
        ("*/20 * * * *", ["Thu 01-01 00:20", "Thu 01-01 00:40", "Thu 01-01 01:00"]),
        ("@hourly", ["Thu 01-01 01:00", "Thu 01-01 02:00"]),
        ("@weekly", ["Sun 01-04 00:00", "Sun 01-11 00:00"]),
        ("0 0 * * 0", ["Sun 01-04 00:00"]),
        ("0 0 * * 7", ["Sun 01-04 00:00"]),
        ("0 0 * * 1", ["Mon 01-05 00:00"]),
        ("0 0 * * FRI-SUN", ["Fri 01-02 00:00", "Sat 01-03 00:00", "Sun 01-04 00:00", "Fri 01-09 00:00"]),
        ("0 0 * * */3", ["Sat 01-03 00:00", "Sun 01-04 00:00", "Wed 01-07 00:00"]),
        ("0 0 6 * 5", ["Fri 01-02 00:00", "Tue 01-06 00:00", "Fri 01-09 00:00"]),
        ("0 0 */2 * 5", ["Fri 01-09 00:00", "Fri 01-23 00:00"]),
        ("5,10 3-9/6 1 feb *", ["Sun 02-01 03:05", "Sun 02-01 03:10", "Sun 02-01 09:05"]),
    ],
)
def test_a_line_fires_when_crontab_would(line, times):
    trigger, now, fired = trigger_for(parse_cron(line)), THURSDAY, []
    for _ in times:
        now = trigger.get_next_fire_time(None, now + timedelta(seconds=1))
        fired.append(f"{now:%a %m-%d %H:%M}")
    assert fired == times


@pytest.mark.parametrize(
    "line", ["* * * *", "* * * * * *", "@often", "*/0 * * * *", "5-1 * * * *", "0 0 31 4 *", "0 0 */31 2 1#5"]
)
def test_a_line_that_cannot_run_is_refused(line):
    with pytest.raises(BadInput):
        parse_cron(line)


@pytest.mark.parametrize(
    ("line", "seconds"), [("*/5 * * * *", 300), ("0,50 * * * *", 600), ("@weekly", 86400)]
)
def test_the_budget_counts_on_the_shortest_gap(line, seconds):
    assert parse_cron(line).seconds == seconds


@pytest.mark.parametrize(("text", "seconds"), [("15s", 15), ("250ms", 0.25), ("1h30m", 5400), ("1.5m", 90)])
def test_durations_read_as_in_kubernetes(text, seconds):
    assert parse_duration(text) == seconds


@pytest.fixture
def wall_clock(monkeypatch):
    """What APScheduler takes for the time. `set` makes it step."""

    class WallClock(datetime):
        offset = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.offset

        @classmethod
        def set(cls, moment):
            cls.offset = moment - datetime.now(UTC)

    for module in ("apscheduler.schedulers.base", "apscheduler.triggers.interval", scheduler.__name__):
        monkeypatch.setattr(f"{module}.datetime", WallClock)
    monkeypatch.setattr(scheduler, "CLOCK_CHECK_SECONDS", 0.05)
    return WallClock


@pytest.mark.parametrize("schedule", [Interval(0.5), parse_cron("* * * * *")])
@pytest.mark.parametrize("hours", [-1, 1])
def test_a_clock_that_steps_neither_stalls_the_passes_nor_bunches_them(wall_clock, schedule, hours):
    ticks = []
    wall_clock.set(THURSDAY + timedelta(seconds=58))
    with scheduled(lambda: schedule, lambda: ticks.append(wall_clock.now(UTC))):
        until(lambda: ticks)
        wall_clock.set(stepped := THURSDAY + timedelta(hours=hours, seconds=56))
        until(lambda: abs(ticks[-1] - stepped) < timedelta(minutes=5) and ticks[-1].minute >= 1, timeout=90)
    assert len(ticks) < 30, "an hour of missed passes was made up for"
