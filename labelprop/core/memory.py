"""What every labelprop process of one installation remembers together, and how it is stored."""

import base64
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

VERSION = 1
MOST_BYTES = 240 * 1024
"""Kubernetes allows an object 256 KiB of annotations."""

RESERVED_FOR = 25
"""A change is recorded before it is made, and lands within this many seconds or not at all."""
REMOVAL_WINDOW = 10 * 60 + RESERVED_FOR
EVERY_KEY = "*"
"""Stored in place of each latched Node's keys when those do not fit. Any removal on the Node then keeps it latched."""

Value = TypeVar("Value")


class Latch(NamedTuple):
    """The removals that the brake held when it tripped, and that are still pending."""

    since: float = 0
    held: Mapping[str, frozenset[str]] = {}


class TakeOut(NamedTuple):
    """A Node that some process is taking out of a load balancer, or just has."""

    until: int
    version: str
    """The resource version that guards the patch. Once the Node has a newer one, the patch cannot land."""


class Spent(NamedTuple):
    """The Hetzner requests of one minute."""

    last: int
    passes: int
    joins: int
    spare: int


@dataclass(frozen=True, slots=True)
class Memory:
    """Nodes go by `short_id`. Times are Unix times on the API server's clock, which every process can read."""

    removals: Mapping[str, int] = field(default_factory=dict)
    latch: Latch = field(default_factory=Latch)
    take_outs: Mapping[str, TakeOut] = field(default_factory=dict)
    # No safety rule reads these three, so they make no difference between two memories.
    requests: Mapping[str, tuple[Spent, ...]] = field(default_factory=dict, compare=False)
    """By the process that made them."""
    pass_cost: int = field(default=0, compare=False)
    limit: int = field(default=0, compare=False)
    """The project's hourly limit, which the next controller needs before any reply has told it."""
    fault: str = ""
    """Why the memory cannot be used, and the way out."""

    def recent_removals(self, now: float) -> dict[str, int]:
        """A time in the future counts as now, so that a clock that stepped back prolongs nothing for long."""
        latest = math.ceil(now)
        return {node: min(at, latest) for node, at in self.removals.items() if now < at + REMOVAL_WINDOW}

    def recent_take_outs(self, now: float) -> dict[str, TakeOut]:
        return {node: out for node, out in self.take_outs.items() if 0 < out.until - now < 2 * RESERVED_FOR}

    def joined_with(self, other: "Memory") -> "Memory":
        """Holds and counts whatever either of the two does."""
        ours = self.latch
        theirs = other.latch
        held = {
            n: ours.held.get(n, frozenset()) | theirs.held.get(n, frozenset())
            for n in {*ours.held, *theirs.held}
        }
        return replace(
            self,
            removals={
                n: max(self.removals.get(n, 0), other.removals.get(n, 0))
                for n in {*self.removals, *other.removals}
            },
            latch=Latch(ours.since or theirs.since, held),
            take_outs={**other.take_outs, **self.take_outs},
        )

    def reserving(self, removing: Iterable[str], leaving: Mapping[str, str], now: float) -> "Memory":
        """With changes that are about to be made. `leaving` has each Node's resource version."""
        until = math.ceil(now) + RESERVED_FOR
        return replace(
            self,
            removals=self.recent_removals(now) | dict.fromkeys(removing, math.ceil(now)),
            take_outs=self.recent_take_outs(now) | {n: TakeOut(until, v) for n, v in leaving.items()},
        )


class CorruptMemory(ValueError):
    pass


class NewerMemory(ValueError):
    pass


@lru_cache(maxsize=16384)
def short_id(uid: str) -> str:
    """Eight characters for a Node, whose name can have 253."""
    return base64.urlsafe_b64encode(hashlib.sha256(uid.encode()).digest()[:6]).decode()


def format_memory(memory: Memory) -> str:
    text = _format(memory)
    if len(text) > MOST_BYTES:
        latch = Latch(memory.latch.since, dict.fromkeys(memory.latch.held, frozenset([EVERY_KEY])))
        text = _format(replace(memory, latch=latch))
    return text


def parse_memory(text: str | None) -> Memory:
    if text is None:
        return Memory()
    try:
        document = json.loads(text)
        if _typed(document["version"], int) > VERSION:
            raise NewerMemory(document["version"])
        return _parse(document)
    except NewerMemory:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        raise CorruptMemory from None


def _format(memory: Memory) -> str:
    held = [{"keys": sorted(keys), "nodes": nodes} for keys, nodes in _by_value(memory.latch.held).items()]
    take_outs = {f"{node}@{out.version}": out.until for node, out in memory.take_outs.items()}
    fields = {
        "version": VERSION,
        "removals": _by_value(memory.removals),
        "latch": held and {"since": int(memory.latch.since), "held": held},
        "takeOuts": _by_value(take_outs),
        "requests": memory.requests,
        "passCost": memory.pass_cost,
        "limit": memory.limit,
    }
    return json.dumps({name: value for name, value in fields.items() if value}, separators=(",", ":"))


def _parse(document: dict[str, Any]) -> Memory:
    latch = document.get("latch", {"since": 0, "held": []})
    held = {}
    for entry in _typed(latch["held"], list):
        keys = frozenset(_typed(key, str) for key in _typed(entry["keys"], list))
        held.update(dict.fromkeys(entry["nodes"].split(), keys))
    take_outs = {}
    for word, until in _by_word(document.get("takeOuts", {})).items():
        node, version = word.split("@")
        take_outs[node] = TakeOut(until, version)
    requests = {
        process: tuple(Spent(*map(_number, row)) for row in rows)
        for process, rows in document.get("requests", {}).items()
    }
    return Memory(
        _by_word(document.get("removals", {})),
        Latch(_number(latch["since"]), held),
        take_outs,
        requests,
        _number(document.get("passCost", 0)),
        _number(document.get("limit", 0)),
    )


def _by_value(values: Mapping[str, Value]) -> dict[Value, str]:
    """Many Nodes share one time or one set of keys, so that is written once, with their IDs beside it."""
    words = defaultdict(list)
    for word, value in sorted(values.items()):
        words[value].append(word)
    return {value: " ".join(group) for value, group in words.items()}


def _by_word(times: Mapping[str, str]) -> dict[str, int]:
    return {word: _number(int(at)) for at, words in times.items() for word in words.split()}


def _number(value: object) -> int:
    if not 0 <= (number := _typed(value, int)) < 10**11:
        raise ValueError(number)
    return number


def _typed(value: object, kind: type[Value]) -> Value:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value
