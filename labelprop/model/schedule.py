"""Durations, times and crontab lines."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from labelprop.model.problems import BadInput
from labelprop.model.text import quote

WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_LENGTHS = (0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)")
_RANGE = re.compile(r"(?:\*|(\w{1,3})(?:-(\w{1,3}))?)(?:/([0-9]{1,3}))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Interval:
    seconds: float = 15


@dataclass(frozen=True, slots=True)
class Cron:
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    """0 is Sunday."""
    either_day: bool
    """When neither day field starts with `*`, crontab runs on a day that matches either."""

    @property
    def seconds(self) -> float:
        """The shortest gap between two runs, were every day to match."""
        times = [hour * 60 + minute for hour in self.hours for minute in self.minutes]
        return 60 * min(b - a for a, b in pairwise([*times, times[0] + 24 * 60]))


def parse_duration(text: str) -> float:
    if not re.fullmatch(f"(?:{_PART.pattern}){{1,4}}", text):
        raise BadInput(f"{quote(text)} is not a duration. Give it a unit, as in 15s, 5m or 1h30m.")
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest}s" if rest else f"{minutes}m"


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_cron(text: str) -> Cron:
    fields = _NICKNAMES.get(text.strip().lower(), text).lower().split()
    if len(fields) != 5:
        raise BadInput(
            f"{quote(text)} is not a crontab line. Give five fields (minute, hour, day, month, weekday), "
            f"or one of {', '.join(_NICKNAMES)}."
        )
    minute, hour, day, month, weekday = fields
    cron = Cron(
        _expand(minute, "minute", 0, 59),
        _expand(hour, "hour", 0, 23),
        _expand(day, "day", 1, 31),
        _expand(month, "month", 1, 12, _MONTHS),
        tuple(sorted({n % 7 for n in _expand(weekday, "weekday", 0, 7, WEEKDAYS)})),
        either_day=not day.startswith("*") and not weekday.startswith("*"),
    )
    if not cron.either_day and cron.days[0] > max(_MONTH_LENGTHS[m] for m in cron.months):
        raise BadInput(f"{quote(text)} would never run: none of its months has such a day.")
    return cron


def _expand(field: str, what: str, low: int, high: int, names: tuple[str, ...] = ()) -> tuple[int, ...]:
    def number(word: str) -> int:
        return int(word) if word.isdigit() else names.index(word) if word in names else -1

    values: set[int] = set()
    for part in field.split(","):
        first = low
        last = high
        step = 0
        if match := _RANGE.fullmatch(part):
            step = int(match[3] or 1)
            if match[1]:
                first = number(match[1])
                last = number(match[2]) if match[2] else high if match[3] else first
            if match[2] == "sun" and first > 0 and names == WEEKDAYS:
                last = 7
        if not (step and low <= first <= last <= high):
            raise BadInput(
                f"{quote(part)} is not a valid {what}: use *, a number from {low} to {high}, "
                "a rising range such as 1-5, or a step such as */5."
            )
        values.update(range(first, last + 1, step))
    return tuple(sorted(values))
