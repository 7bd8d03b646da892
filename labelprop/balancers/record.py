"""The Service annotation `labelprop/targets`. Changing it prompts HCCM, and its value records our last prompt."""

import hashlib
import json
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from labelprop.model.memory import ATTEMPTS_COUNT_FOR, Memory
from labelprop.model.objects import LoadBalancer, Node, Service

MOST_ATTEMPTS = 5
FIRST_BACKOFF = 10
_CLOCK_SKEW = 5
_MOST_NODES = 200
"""More than any type of load balancer can hold."""


class Record(NamedTuple):
    digest: str = ""
    attempt: int = 0
    time: float = 0
    nodes: frozenset[str] | None = None
    """The Nodes that were expected, each by `word_for`. None when an earlier release wrote it, or they are too many."""
    kept: frozenset[str] | None = None
    """The Nodes that remain targets no matter which of HCCM's unfinished updates lands last.

    None if all had finished.
    """

    @property
    def patience_ends(self) -> float:
        return self.time + (FIRST_BACKOFF << min(max(self.attempt - 1, 0), MOST_ATTEMPTS))

    def leaves(self, node: Node, *, is_target: bool) -> bool:
        """Whether this prompt, and any earlier one that may still land, is sure to leave the Node in that state."""
        if self.kept is not None and not (is_target and word_for(node) in self.kept):
            return False
        return self.nodes is not None and (word_for(node) in self.nodes) == is_target


def parse_record(annotation: str | None, now: float) -> Record:
    """A record only ever delays us. So it is safe to ignore one that is unreadable, or dated in the future."""
    try:
        match json.loads(annotation or "null"):
            case {"digest": str(digest), "attempt": int(attempt), "time": str(time), **more}:
                sent = datetime.fromisoformat(time).timestamp()
                if -_CLOCK_SKEW < now - sent < ATTEMPTS_COUNT_FOR:
                    nodes = _words(more.get("nodes"))
                    return Record(digest, max(attempt, 0), sent, nodes, _words(more.get("overtook")))
    except (ValueError, RecursionError, OverflowError):
        pass
    return Record()


def last_prompt(service: Service, memory: Memory, now: float) -> Record:
    """Reads the Service's annotation. If someone has reverted it, the memory supplies the count and the time."""
    record = parse_record(service.prompted, now)
    if not (ours := memory.attempts.get(service.short_id)):
        return record
    is_current = record.attempt >= ours.number if record.digest == ours.digest else record.time >= ours.at
    return record if is_current else Record(ours.digest, ours.number, ours.at)


def format_record(record: Record) -> str:
    time = datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields = {"version": 1, "digest": record.digest, "attempt": record.attempt, "time": time}
    for name, words in (("nodes", record.nodes), ("overtook", record.kept)):
        if words is not None:
            fields[name] = " ".join(sorted(words))
    return json.dumps(fields, separators=(",", ":"))


def new_record(expected: Collection[Node], attempt: int, now: float, unsettled: Record | None) -> Record:
    """`unsettled` is the last prompt, if it may still land."""
    nodes = frozenset(map(word_for, expected)) if len(expected) <= _MOST_NODES else None
    kept = unsettled.kept if unsettled else None
    if unsettled and unsettled.digest != digest(expected):
        earlier = unsettled.nodes or frozenset()
        kept = earlier if kept is None else earlier & kept
    return Record(digest(expected), attempt, now, nodes, kept)


def digest(expected: Collection[Node]) -> str:
    """A hash of the Cloud servers, and after a `+` another of the Robot servers, if there are any."""

    def of(nodes: Iterable[Node]) -> str:
        return hashlib.sha256(" ".join(sorted(node.provider_id for node in nodes)).encode()).hexdigest()[:16]

    robots = [node for node in expected if node.is_robot]
    return of(node for node in expected if not node.is_robot) + (f"+{of(robots)}" if robots else "")


def targets_digest(balancers: Iterable[LoadBalancer]) -> str:
    """A hash that changes whenever HCCM adds or removes a target of one of these load balancers."""
    targets = sorted((b.id, sorted(b.targets), sorted(b.ips)) for b in balancers)
    return hashlib.sha256(json.dumps(targets).encode()).hexdigest()[:8]


def word_for(node: Node) -> str:
    return node.provider_id if node.server_id is None else str(node.server_id)


def _words(text: object) -> frozenset[str] | None:
    return frozenset(text.split()) if isinstance(text, str) else None
