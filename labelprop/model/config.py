"""The configuration, once it has been read and checked, and the durations and crontab lines in it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise

from cronsim import CronSim, CronSimError

from labelprop.model.codec import Codec
from labelprop.model.errors import BadInput
from labelprop.model.groups import Group, GroupIndex
from labelprop.model.policy import Approval, Policy
from labelprop.model.selector import Selector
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


@dataclass(frozen=True)
class Config:
    codec: Codec = field(default_factory=Codec)
    copy: Mapping[str, str] = field(default_factory=dict)
    """Existing server keys, each to the Node key that gets its value. Both sides may have one `*`."""
    policy: Policy = field(default_factory=Policy)
    schedule: Interval | Cron = field(default_factory=Interval)
    server_selector: Selector = field(default_factory=Selector)
    budget: float = 0.2
    """Our share of the project's hourly request limit."""
    follow_targets: bool = True
    drain_cordoned: bool = False
    groups: tuple[Group, ...] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    """Facts about a server, each to the Node key that gets it."""
    match_names: bool = False
    exists: bool = True
    """False when there is no config, or only an empty file. What a config once made then stays."""
    digest: str = field(default="", compare=False)
    """A hash of its settings as they were written, whatever their order, layout and comments."""
    is_proposed: bool = field(default=False, compare=False)
    """It differs from the installed one, as that of a pull request does."""
    installed: "Config | None" = field(default=None, compare=False)
    """For a proposed config: the installed one, if that is usable."""

    def means_the_same_as(self, other: "Config") -> bool:
        """Equal but for the files and lines that its groups were written on."""

        def meaning(config: Config) -> object:
            groups = {
                g.name: (g.selector, g.names, g.node_selector, {e[:2] for e in g.entries})
                for g in config.groups
            }
            return replace(config, groups=()), groups

        return meaning(self) == meaning(other)

    def approving(self, approvals: Iterable[Approval]) -> "Config":
        return replace(self, policy=replace(self.policy, approvals=(*self.policy.approvals, *approvals)))

    @cached_property
    def group_index(self) -> GroupIndex:
        return GroupIndex(self.groups)

    @cached_property
    def wildcards(self) -> tuple[tuple[str, str], ...]:
        return tuple(rule for rule in self.copy.items() if "*" in rule[0])

    @cached_property
    def annotation_keys(self) -> frozenset[str]:
        return frozenset(e.key.name for group in self.groups for e in group.entries if e.key.is_annotation)


NO_CONFIG = Config(exists=False)
