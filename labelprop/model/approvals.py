"""Approvals. Each names one change, which may then pass the brake on any Node, and harm the workloads that it names."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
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
from labelprop.model.workloads import WorkloadName

ANY_WORKLOAD = "*/*/*"
_EXAMPLES = "team-, team=data, gpu=true:NoSchedule, gpu:NoSchedule- or annotation:KEY-"


class Approval(NamedTuple):
    key: Key
    value: str | None
    """None for the key's removal."""
    until: date | None = None
    """Its last day, in UTC. One from the command line has none."""
    harms: tuple[str, ...] = ()
    """Shell patterns for KIND/NAMESPACE/NAME."""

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


def in_force(approvals: Iterable[Approval], now: float) -> dict[Approval, tuple[str, ...]]:
    """Those that have not expired, in the form that `approval_for` gives, each with the workloads that it may harm."""
    harms: dict[Approval, tuple[str, ...]] = {}
    for approval in approvals:
        if not approval.has_expired(now):
            change = approval_for(approval.key, approval.value)
            harms[change] = harms.get(change, ()) + approval.harms
    return harms


def may_harm(harms: Collection[str], workload: WorkloadName | None) -> bool:
    """None stands for a workload that we cannot name."""
    if workload is None:
        return ANY_WORKLOAD in harms
    return any(fnmatchcase(workload.path, pattern) for pattern in harms)


def parse_workload_pattern(text: str) -> str:
    parts = text.split("/")
    if len(parts) != 3 or not all(parts):
        raise BadInput(
            f"{quote(text)} names no workload. Write KIND/NAMESPACE/NAME, as in DaemonSet/pci/agent or */shop/*."
        )
    if parts[0].isalpha() and parts[0].islower():
        raise BadInput(f"{quote(text)}: write the kind as Kubernetes does, such as Deployment or DaemonSet.")
    return text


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
    """Those of `--approve`. They last for one run, so they may harm any workload."""
    try:
        return [parse_approval(change)._replace(harms=(ANY_WORKLOAD,)) for change in changes or ()]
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
