"""What labelprop remembers from one pass to the next, and how that is stored in the Lease's annotation."""

import base64
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

VERSION = 2
"""Raise it whenever an older labelprop would misread the memory, or drop a part of it."""
MOST_BYTES = 240 * 1024
"""Kubernetes allows an object 256 KiB of annotations."""
COUNTS_FOR = 10 * 60
"""How long the brake counts a change, in seconds."""
LANDS_WITHIN = 30
"""HCCM may change a load balancer's targets this many seconds after it was given a reason to."""
ATTEMPTS_COUNT_FOR = 24 * 3600
"""Clearing a Service's count of prompts on success would itself prompt HCCM, so old attempts lapse instead."""
BUSY_FOR = 5 * 60
"""We assume that HCCM needs no longer than this for a new Service, a queue of Services, or a wave of Nodes."""

EVERY_KEY = "*"
"""Stored in place of a latched Node's keys when they do not fit. It stands for any removal on that Node."""
EVERY_NODE = "*"
"""Stored in place of the Nodes that may arrive in a load balancer, when they are too many."""
SETS = "+"
"""In the latch, this starts a key that is to get a new value. A key that is to be removed has no such mark."""
EVICTS = "!"
"""In the latch, this starts a NoExecute taint that is to be set."""

Value = TypeVar("Value")


class Latch(NamedTuple):
    """The changes that the brake has held, and that are still pending: their keys, by Node."""

    since: float = 0
    held: Mapping[str, frozenset[str]] = {}


class Closure(NamedTuple):
    """An exclusion or a NoExecute taint that we set. The brake counts it for as long as the Node has it."""

    at: int
    key: str


class Stillness(NamedTuple):
    """A digest of some load balancers' targets, and when they were first seen like that."""

    targets: str = ""
    since: int = 0


class Attempt(NamedTuple):
    """Our last prompt of a Service. The Service's annotation says the same, unless someone has reverted it."""

    digest: str
    number: int
    at: int
    others: Stillness
    """The targets of the other Services' load balancers. While they change, HCCM is busy."""


class Incoming(NamedTuple):
    """The Nodes that we excluded while HCCM may have been about to add them to a Service's load balancer."""

    nodes: frozenset[str] = frozenset()
    still: Stillness = Stillness()


@dataclass(frozen=True, slots=True)
class Memory:
    """Nodes and Services go by `short_id`. Times are Unix times on the API server's clock, which all can read."""

    removals: Mapping[str, int] = field(default_factory=dict)
    """When each Node last had a removal that the brake counts."""
    closures: Mapping[str, Closure] = field(default_factory=dict)
    latch: Latch = field(default_factory=Latch)
    moved: Mapping[str, int] = field(default_factory=dict)
    """When we last set or lifted each Node's exclusion."""
    unsettled: Mapping[str, int] = field(default_factory=dict)
    """For each Node, until when an update that HCCM began earlier may still add or remove its target."""
    attempts: Mapping[str, Attempt] = field(default_factory=dict)
    """By Service."""
    incoming: Mapping[str, Incoming] = field(default_factory=dict)
    """By Service."""
    next_list: int = 0
    """When the budget next allows the controller to list the servers."""
    config: str = ""
    """The digest of the config that the controller last used, for `doctor`."""
    fault: str = ""
    """Why the memory cannot be used, and the way out."""

    def at(self, now: float) -> "Memory":
        """The memory without what has expired. A future time counts as now, in case a clock has stepped back."""
        latest = math.ceil(now)

        def recent(times: Mapping[str, int], seconds: int) -> dict[str, int]:
            return {node: min(time, latest) for node, time in times.items() if now < time + seconds}

        closed = recent({node: closure.at for node, closure in self.closures.items()}, COUNTS_FOR)
        return replace(
            self,
            removals=recent(self.removals, COUNTS_FOR),
            closures={node: self.closures[node]._replace(at=time) for node, time in closed.items()},
            moved=recent(self.moved, 2 * LANDS_WITHIN),
            unsettled={n: until for n, until in self.unsettled.items() if 0 < until - now < 2 * LANDS_WITHIN},
            attempts={
                s: a for s, a in self.attempts.items() if -LANDS_WITHIN < now - a.at < ATTEMPTS_COUNT_FOR
            },
            incoming={
                s: a for s, a in self.incoming.items() if -LANDS_WITHIN < now - a.still.since < BUSY_FOR
            },
        )

    def joined_with(self, other: "Memory") -> "Memory":
        """A memory that holds and counts everything that either of the two does."""
        held = dict(other.latch.held)
        for node, keys in self.latch.held.items():
            held[node] = keys | held.get(node, frozenset())
        return replace(
            self,
            removals={**other.removals, **self.removals},
            closures={**other.closures, **self.closures},
            latch=Latch(self.latch.since or other.latch.since, held),
            attempts={**other.attempts, **self.attempts},
            incoming={**other.incoming, **self.incoming},
        )


class CorruptMemory(ValueError):
    pass


class NewerMemory(Exception):
    pass


@lru_cache(maxsize=16384)
def short_id(uid: str) -> str:
    """Eight characters that stand for a Node or a Service in the memory. Its name could have 253."""
    return base64.urlsafe_b64encode(hashlib.sha256(uid.encode()).digest()[:6]).decode()


def format_memory(memory: Memory) -> str:
    text = _format(memory)
    if len(text) > MOST_BYTES:
        held = {
            node: frozenset(key if key.startswith((SETS, EVICTS)) else EVERY_KEY for key in keys)
            for node, keys in memory.latch.held.items()
        }
        incoming = {s: a._replace(nodes=frozenset([EVERY_NODE])) for s, a in memory.incoming.items()}
        text = _format(replace(memory, latch=Latch(memory.latch.since, held), incoming=incoming))
    return text


def parse_memory(text: str | None) -> Memory:
    if text is None:
        return Memory()
    try:
        document = json.loads(text)
        if _typed(document["version"], int) > VERSION:
            raise NewerMemory(document["version"])
        return _parse(document)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        raise CorruptMemory from None


def _format(memory: Memory) -> str:
    held = [{"keys": sorted(keys), "nodes": nodes} for keys, nodes in _by_value(memory.latch.held).items()]
    closures: dict[str, dict[str, int]] = defaultdict(dict)
    for node, (time, key) in memory.closures.items():
        closures[key][node] = time
    fields = {
        "version": VERSION,
        "removals": _by_value(memory.removals),
        "latch": held and {"since": int(memory.latch.since), "held": held},
        "takenOut": {key: _by_value(times) for key, times in sorted(closures.items())},
        "takeOuts": _by_value(memory.unsettled),
        "moved": _by_value(memory.moved),
        "attempts": {s: [a.digest, a.number, a.at, *a.others] for s, a in sorted(memory.attempts.items())},
        "incoming": {s: [" ".join(sorted(a.nodes)), *a.still] for s, a in sorted(memory.incoming.items())},
        "nextList": memory.next_list,
        "config": memory.config,
    }
    return json.dumps({name: value for name, value in fields.items() if value}, separators=(",", ":"))


def _parse(document: dict[str, Any]) -> Memory:
    latch = document.get("latch", {"since": 0, "held": []})
    held = {}
    for entry in _typed(latch["held"], list):
        keys = frozenset(_typed(key, str) for key in _typed(entry["keys"], list))
        held.update(dict.fromkeys(entry["nodes"].split(), keys))
    closures = {
        node: Closure(time, key)
        for key, times in document.get("takenOut", {}).items()
        for node, time in _by_node(times).items()
    }
    return Memory(
        removals=_by_node(document.get("removals", {})),
        closures=closures,
        latch=Latch(_number(latch["since"]), held),
        moved=_by_node(document.get("moved", {})),
        unsettled=_by_node(document.get("takeOuts", {})),
        attempts={
            service: Attempt(_typed(digest, str), _number(number), _number(at), _stillness(*others))
            for service, (digest, number, at, *others) in document.get("attempts", {}).items()
        },
        incoming={
            service: Incoming(frozenset(nodes.split()), _stillness(*still))
            for service, (nodes, *still) in document.get("incoming", {}).items()
        },
        next_list=_number(document.get("nextList", 0)),
        config=_typed(document.get("config", ""), str),
    )


def _stillness(targets: object, since: object) -> Stillness:
    return Stillness(_typed(targets, str), _number(since))


def _by_value(values: Mapping[str, Value]) -> dict[Value, str]:
    """Many Nodes share one time or one set of keys, so that is written once, with their IDs beside it."""
    nodes = defaultdict(list)
    for node, value in sorted(values.items()):
        nodes[value].append(node)
    return {value: " ".join(group) for value, group in nodes.items()}


def _by_node(times: Mapping[str, str]) -> dict[str, int]:
    """Version 1 had two formats. In the first, some IDs have "@" and a resource version after them."""
    return {word.partition("@")[0]: _number(int(at)) for at, words in times.items() for word in words.split()}


def _number(value: object) -> int:
    if not 0 <= (number := _typed(value, int)) < 10**11:
        raise ValueError(number)
    return number


def _typed(value: object, kind: type[Value]) -> Value:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value
