"""Durations, times and crontab lines."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from cronsim import CronSim, CronSimError

from labelprop.model.problems import BadInput
from labelprop.model.text import quote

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
_ANY_DAY = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Interval:
    seconds: float = 15


@dataclass(frozen=True, slots=True)
class Cron:
    line: str
    """Five fields, in UTC."""

    def next_after(self, moment: datetime) -> datetime:
        return next(CronSim(self.line, moment))

    @property
    def minutes(self) -> set[int]:
        return CronSim(self.line, _ANY_DAY).minutes

    @property
    def seconds(self) -> float:
        """The shortest gap between two runs, were every day to match."""
        fields = CronSim(self.line, _ANY_DAY)
        times = sorted(hour * 60 + minute for hour in fields.hours for minute in fields.minutes)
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
    # cronsim reads "sun" as 0, so it would refuse "sat-sun" as a falling range.
    cron = Cron(re.sub(r"(?<!sun|..0)-sun", "-7", " ".join(fields)))
    try:
        cron.next_after(_ANY_DAY)
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        raise BadInput(
            f"{quote(text)} would never run: one field is not a valid {field}. "
            "Use *, a number, a rising range such as 1-5, or a step such as */5."
        ) from None
    except (StopIteration, ValueError):  # No date matches, or a number has thousands of digits.
        raise BadInput(f"{quote(text)} would never run: no date matches it.") from None
    return cron
