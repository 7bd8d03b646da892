"""Approvals. Each names one change, which may then pass the brake and the workload rule on any Node."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from labelprop.model.keys import (
    ANNOTATION,
    EXCLUDE,
    Key,
    check_node_key,
    check_value,
    excludes,
    parse_taint,
)
from labelprop.model.problems import BadInput
from labelprop.model.text import quote

_EXAMPLES = "team-, team=data, gpu=true:NoSchedule, gpu:NoSchedule- or annotation:KEY-"


class Approval(NamedTuple):
    key: Key
    value: str | None
    """None for the key's removal."""
    until: date | None = None
    """Its last day, in UTC. One from the command line has none."""

    def __str__(self) -> str:
        """The change, as kubectl spells it."""
        if self.key.is_annotation:
            return f"{ANNOTATION}:{self.key.name}-"
        return f"{self.key}-" if self.value is None else self.key.spell(self.value)

    def has_expired(self, now: float) -> bool:
        return self.until is not None and day_of(now) > self.until


def approval_for(key: Key, new: str | None) -> Approval:
    """An annotation is only ever held for losing its value, and the exclusion is a flag."""
    if key.is_annotation:
        return Approval(key, None)
    return Approval(key, "true" if key == EXCLUDE and excludes(new) else new)


def in_force(approvals: Iterable[Approval], now: float) -> frozenset[Approval]:
    """Those that have not expired, in the form that `approval_for` gives."""
    return frozenset(approval_for(a.key, a.value) for a in approvals if not a.has_expired(now))


def day_of(now: float) -> date:
    return datetime.fromtimestamp(now, UTC).date()


def parse_approval(text: str) -> Approval:
    try:
        key, value = _parse(text)
        check_node_key(key.name)
        check_value(value or "")
    except BadInput as error:
        raise BadInput(f"{error} Name one change as kubectl spells it: {_EXAMPLES}.") from None
    return Approval(key, value)


def parse_approvals(changes: Iterable[str] | None) -> list[Approval]:
    """Those of `--approve`."""
    try:
        return [parse_approval(change) for change in changes or ()]
    except BadInput as error:
        raise BadInput(f"--approve: {error}") from None


def parse_day(text: str) -> date:
    # A tool that rewrites YAML may have turned the day into midnight of that day.
    if found := re.fullmatch(r"([0-9]{4}-[0-9]{2}-[0-9]{2})(T00:00:00Z)?", text):
        with suppress(ValueError):
            return date.fromisoformat(found[1])
    raise BadInput(f"{quote(text)} is not a day. Write it as in `until: 2027-01-31`.")


def _parse(text: str) -> tuple[Key, str | None]:
    if text.endswith("-"):
        removed = text.removesuffix("-")
        kind, colon, name = removed.partition(":")
        if colon and kind == ANNOTATION:
            return Key(name, ANNOTATION), None
        # As in kubectl, a value is ignored when a taint is removed.
        return parse_taint(removed)[0] if colon else Key(removed), None
    if ":" in text:
        return parse_taint(text)
    name, equals, value = text.partition("=")
    if not equals:
        raise BadInput(f"{quote(text)} neither sets a key nor removes one.")
    return Key(name), value
