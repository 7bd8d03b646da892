"""The annotation `labelprop/targets`: our last prompt, and whether HCCM may still be acting on it.

HCCM works on a prompt from the Nodes as they were when it began, and may change the targets many seconds later.
Until then the targets prove nothing about any other set of Nodes.
"""

import hashlib
import json
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from labelprop.core.balancers.compare import compare
from labelprop.core.model import Balancers, LoadBalancer, Node, Service

MOST_ATTEMPTS = 5
FIRST_BACKOFF = 10
FORGET_AFTER = 24 * 3600
"""Clearing the count on success would itself prompt HCCM, so old attempts lapse instead."""
LANDS_WITHIN = 30
"""A prompt that was not seen to land is taken to be over once no target has moved for this long."""
_LANDS_AT_LATEST = 120
"""In a project whose targets never stop moving."""
_CLOCK_SKEW = 5
_MOST_NODES = 200
"""More than any type of load balancer can hold."""


class Record(NamedTuple):
    digest: str = ""
    attempt: int = 0
    time: float = 0
    nodes: frozenset[str] | None = None
    """The Nodes that were expected, each by `word_for`. None when an earlier release wrote it, or they are too many."""
    overtook: frozenset[str] | None = None
    """Set if it was sent while prompts for other sets could still land: the Nodes that all of those keep."""

    @property
    def patience_ends(self) -> float:
        return self.time + (FIRST_BACKOFF << min(max(self.attempt - 1, 0), MOST_ATTEMPTS))

    def is_only_for(self, expected: Collection[Node]) -> bool:
        return self.overtook is None and self.digest == digest(expected)

    def may_remove(self, expected: Collection[Node]) -> set[str]:
        """The names of those that this prompt, or one that it overtook, may not know as expected."""
        if self.is_only_for(expected):
            return set()
        kept = self.nodes or frozenset()
        if self.overtook is not None:
            kept &= self.overtook
        return {node.name for node in expected if word_for(node) not in kept}


def parse_record(annotation: str | None, now: float) -> Record:
    """The annotation only ever holds something back. So one that is unreadable, or from the future, is as none."""
    try:
        match json.loads(annotation or "null"):
            case {"digest": str(digest), "attempt": int(attempt), "time": str(time), **more}:
                sent = datetime.fromisoformat(time).timestamp()
                record = Record(
                    digest, max(attempt, 0), sent, _words(more.get("nodes")), _words(more.get("overtook"))
                )
                return record if -_CLOCK_SKEW < now - record.time < FORGET_AFTER else Record()
    except (ValueError, RecursionError, OverflowError):
        pass
    return Record()


def format_record(record: Record) -> str:
    time = datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields = {"version": 1, "digest": record.digest, "attempt": record.attempt, "time": time}
    for name, words in (("nodes", record.nodes), ("overtook", record.overtook)):
        if words is not None:
            fields[name] = " ".join(sorted(words))
    return json.dumps(fields, separators=(",", ":"))


def new_record(expected: Collection[Node], attempt: int, now: float, unsettled: Record | None) -> Record:
    """`unsettled` is the last prompt, if it may still land."""
    nodes = frozenset(map(word_for, expected)) if len(expected) <= _MOST_NODES else None
    overtook = unsettled.overtook if unsettled else None
    if unsettled and unsettled.digest != digest(expected):
        kept = unsettled.nodes or frozenset()
        overtook = kept if overtook is None else kept & overtook
    return Record(digest(expected), attempt, now, nodes, overtook)


def digest(expected: Collection[Node]) -> str:
    """Of the Cloud servers and, after a `+`, of any Robot servers."""

    def of(nodes: Iterable[Node]) -> str:
        return hashlib.sha256(" ".join(sorted(node.provider_id for node in nodes)).encode()).hexdigest()[:16]

    robots = [node for node in expected if node.is_robot]
    return of(node for node in expected if not node.is_robot) + (f"+{of(robots)}" if robots else "")


def word_for(node: Node) -> str:
    return node.provider_id if node.server_id is None else str(node.server_id)


def unsettled_prompt(service: Service, balancers: Balancers, now: float) -> Record | None:
    """The Service's last prompt, unless a read has shown that it is over."""
    return parse_record(service.prompted, now) if service.name in balancers.unsettled else None


def is_over(
    record: Record, found: Collection[LoadBalancer], nodes: Collection[Node], read_at: float, moved_at: float
) -> bool:
    """Whether a read shows that HCCM has acted on this prompt, or will not any more. Times are Unix times."""
    quiet_since = max(record.time, moved_at)
    if not found or read_at >= min(quiet_since + LANDS_WITHIN, record.time + _LANDS_AT_LATEST):
        return True
    # Targets can be right for this prompt by chance, while one that it overtook is still to come.
    if read_at < record.time or record.overtook is not None:
        return False
    if record.nodes is None:
        shown = [node for node in nodes if any(node.server_id in balancer.targets for balancer in found)]
        return digest(shown) == record.digest
    prompted = [node for node in nodes if word_for(node) in record.nodes]
    return not any(any(compare(prompted, balancer, nodes)) for balancer in found)


def _words(text: object) -> frozenset[str] | None:
    return frozenset(text.split()) if isinstance(text, str) else None
