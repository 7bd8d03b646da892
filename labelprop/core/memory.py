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
_SEEN_WITHIN = 60
"""A change that is watched this soon after it was recorded is the same one."""
EVERY_KEY = "*"
"""Stored in place of each latched Node's keys when those do not fit. Any removal on the Node then keeps it latched."""

STOPS_POD = "+"
"""Before a latched key: it is not removed, but set in a way that stops a pod. No key starts with this."""
EVICTS = "!"
"""Before a latched key: it is a NoExecute taint, held as a take-out."""

Value = TypeVar("Value")


class Latch(NamedTuple):
    """The changes that the brake has held, and that are still pending: their keys, by Node."""

    since: float = 0
    held: Mapping[str, frozenset[str]] = {}

    def holds(self, *, evictions: bool) -> bool:
        """Removals and NoExecute taints are latched apart: neither kind holds the other."""
        return any(key.startswith(EVICTS) == evictions for keys in self.held.values() for key in keys)


class TakenOut(NamedTuple):
    """A take-out that the brake counts, for as long as the Node stays out."""

    at: int
    key: str
    version: str = ""
    """The resource version that guards the patch, which may not have landed yet."""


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
    taken_out: Mapping[str, TakenOut] = field(default_factory=dict)
    excused: Mapping[str, int] = field(default_factory=dict)
    """Nodes with an approved or forced change. A process that watches it happen must not count it."""
    config: str = field(default="", compare=False)
    """The digest of the config that the last leader went by, for `doctor`."""

    @property
    def counts_any(self) -> bool:
        return bool(self.latch.held or self.removals or self.taken_out)

    def recent_removals(self, now: float) -> dict[str, int]:
        return _recent(self.removals, now)

    def recently_taken_out(self, now: float) -> dict[str, TakenOut]:
        times = _recent({node: out.at for node, out in self.taken_out.items()}, now)
        return {node: self.taken_out[node]._replace(at=at) for node, at in times.items()}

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
        excused = _latest(self.excused, other.excused)
        # A forced `sync` has cleared what either of the two counted before it.
        removals = _latest(self.removals, other.removals)
        return replace(
            self,
            removals={n: at for n, at in removals.items() if n in self.removals or at > excused.get(n, 0)},
            latch=Latch(ours.since or theirs.since, held),
            take_outs={**other.take_outs, **self.take_outs},
            taken_out={**other.taken_out, **self.taken_out},
            excused=excused,
            requests={**other.requests, **self.requests},
        )

    def counting(self, taken_out: Mapping[str, TakenOut], excused: Iterable[str], now: float) -> "Memory":
        return replace(
            self,
            taken_out=self.recently_taken_out(now) | dict(taken_out),
            excused=_recent(self.excused, now) | dict.fromkeys(excused, math.ceil(now)),
        )

    def having_seen(
        self, removals: Mapping[str, int], taken_out: Mapping[str, TakenOut], now: float
    ) -> "Memory":
        """With changes that we only watched. Those of labelprop 0.1, which keeps no memory, would be missing."""
        excused = _recent(self.excused, now)
        lost = {
            n: at
            for n, at in removals.items()
            if n not in excused and self.removals.get(n, 0) < at - _SEEN_WITHIN
        }
        known = self.recently_taken_out(now)
        out = {n: out for n, out in taken_out.items() if n not in excused and n not in known}
        return replace(self, removals={**self.removals, **lost}, taken_out={**self.taken_out, **out})

    def released(self, now: float) -> "Memory":
        """After `sync --force`. What was counted is excused, or a slow watch would have it counted again."""
        cleared = replace(self, latch=Latch(), removals={}, taken_out={})
        return cleared.counting({}, [*self.removals, *self.taken_out], now)

    def reserving(self, removing: Iterable[str], leaving: Mapping[str, str], now: float) -> "Memory":
        """With changes that are about to be made. `leaving` has each Node's resource version."""
        until = math.ceil(now) + RESERVED_FOR
        return replace(
            self,
            removals=self.recent_removals(now) | dict.fromkeys(removing, math.ceil(now)),
            take_outs=self.recent_take_outs(now) | {n: TakeOut(until, v) for n, v in leaving.items()},
        )


def _recent(times: Mapping[str, int], now: float) -> dict[str, int]:
    """A time in the future counts as now, so that a clock that stepped back prolongs nothing for long."""
    latest = math.ceil(now)
    return {node: min(at, latest) for node, at in times.items() if now < at + REMOVAL_WINDOW}


def _latest(ours: Mapping[str, int], theirs: Mapping[str, int]) -> dict[str, int]:
    return {node: max(ours.get(node, 0), theirs.get(node, 0)) for node in {*ours, *theirs}}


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
        held = {
            node: frozenset(key if key.startswith((STOPS_POD, EVICTS)) else EVERY_KEY for key in keys)
            for node, keys in memory.latch.held.items()
        }
        text = _format(replace(memory, latch=Latch(memory.latch.since, held)))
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
        "takenOut": _format_taken_out(memory.taken_out),
        "excused": _by_value(memory.excused),
        "requests": memory.requests,
        "passCost": memory.pass_cost,
        "limit": memory.limit,
        "config": memory.config,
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
        taken_out=_parse_taken_out(document.get("takenOut", {})),
        excused=_by_word(document.get("excused", {})),
        config=_typed(document.get("config", ""), str),
    )


def _format_taken_out(taken_out: Mapping[str, TakenOut]) -> dict[str, dict[int, str]]:
    by_key: dict[str, dict[str, int]] = defaultdict(dict)
    for node, out in taken_out.items():
        by_key[out.key][f"{node}@{out.version}"] = out.at
    return {key: _by_value(times) for key, times in sorted(by_key.items())}


def _parse_taken_out(document: Mapping[str, Mapping[str, str]]) -> dict[str, TakenOut]:
    taken_out = {}
    for key, times in document.items():
        for word, at in _by_word(times).items():
            node, version = word.split("@")
            taken_out[node] = TakenOut(at, key, version)
    return taken_out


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
