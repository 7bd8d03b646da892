"""What a Node should have: for each key, the value from the strongest source that has one.

`_sources` lists the sources. Each one offers values, and `_combine` picks among them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from labelprop.model import kops
from labelprop.model.codec import UnknownAlias
from labelprop.model.config import Config
from labelprop.model.errors import BadInput
from labelprop.model.groups import Group
from labelprop.model.keys import EXCLUDE, Key, check_value, excludes, key_fault
from labelprop.model.objects import Node, Server
from labelprop.model.ownership import COPY, FACT, GROUP, WILDCARD, describe, server_key_of
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import quote


class Offer(NamedTuple):
    """A value that one source has for a key."""

    key: Key
    value: str
    source: str


class Skipped(NamedTuple):
    """A server label that a wildcard matches and does not copy. That is no problem, but `status` shows it."""

    server_key: str
    why: str


Finding = Offer | Skipped | Problem


class Wanted(NamedTuple):
    """The value that a key should have, and every source that asks for exactly that."""

    value: str
    sources: tuple[str, ...]

    @property
    def spelled_by_kops(self) -> bool:
        return any(source.startswith(kops.PREFIX) for source in self.sources)


@dataclass(frozen=True, slots=True)
class Desired:
    wanted: Mapping[Key, Wanted] = field(default_factory=dict)
    unclear: frozenset[Key] = frozenset()
    """Keys that are named without one valid value. The Node keeps what it has."""
    problems: tuple[Problem, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    outranked: tuple[Offer, ...] = ()
    """What weaker sources have for keys that a stronger one decides."""
    groups: tuple[str, ...] = ()
    """The groups that reach the Node."""
    undecided: tuple[Offer, ...] = ()
    """What the sources have for the unclear keys."""

    def weaker_for(self, key: Key) -> tuple[Offer, ...]:
        return tuple(offer for offer in self.outranked if offer.key == key) if self.outranked else ()

    @property
    def misspelt(self) -> list[str]:
        """The server keys that look like ours, but probably do not say what was meant."""
        return [p.subject for p in self.problems if p.reason in (Reason.NEAR_MISS, Reason.UNKNOWN_ALIAS)]

    @property
    def used(self) -> set[str]:
        """The server keys that ask for something."""
        sources = [source for want in self.wanted.values() for source in want.sources]
        sources += (offer.source for offer in self.undecided)
        return set(filter(None, map(server_key_of, sources)))


def desired_for(node: Node, server: Server | None, config: Config) -> Desired:
    groups = _groups_of(node, server, config)
    return _combine(_sources(server, groups, config), groups)


def offers_for(node: Node, server: Server | None, config: Config) -> list[Offer]:
    """What every source has for the Node, the strongest first, whether or not it wins."""
    by_strength = _sources(server, _groups_of(node, server, config), config)
    return [finding for findings in by_strength for finding in findings if isinstance(finding, Offer)]


def _groups_of(node: Node, server: Server | None, config: Config) -> Sequence[Group]:
    """With no server, groups reach the Node by its own name."""
    if server is None:
        return config.group_index.selecting(node.name, None, node.labels)
    return config.group_index.selecting(server.name, server.labels, node.labels)


def desired_by(labels: Mapping[str, str], config: Config) -> Desired:
    """What these server labels ask for by themselves, whichever server has them."""
    return _combine(_sources(Server(0, "", labels), (), config))


def node_value(key: Key, value: str) -> str | None:
    """What a source's value means. The exclude label is a flag, and false does not ask for it."""
    if key == EXCLUDE:
        return "true" if excludes(value) else None
    return value


def _sources(server: Server | None, groups: Iterable[Group], config: Config) -> Iterator[Iterable[Finding]]:
    """What each source has for a server that these groups reach. The strongest source comes first."""
    if server is None:
        yield _from_groups(groups)
        return
    yield _spelled(server, config)
    yield _from_groups(groups)
    yield _copied(server, config)
    yield _copied_by_wildcard(server, config)
    yield _facts(server, config)


def _spelled(server: Server, config: Config) -> Iterator[Finding]:
    """Server labels in our spelling, or in kops's."""
    for server_key, value in server.labels.items():
        try:
            key, meant = config.codec.read(server_key)
        except BadInput as error:
            reason = Reason.UNKNOWN_ALIAS if isinstance(error, UnknownAlias) else Reason.INVALID_LABEL
            yield Problem(reason, f"server label {quote(server_key)}: {error}", server_key)
            continue
        if key:
            yield Offer(key, value, server_key)
        if meant and server_key not in config.copy:
            effect = f"this sets the plain key {quote(key.name)}" if key else "this is ignored"
            message = f"server label {quote(server_key)}: {effect}. Did you mean {quote(meant)}?"
            yield Problem(Reason.NEAR_MISS, message, server_key)


def _from_groups(groups: Iterable[Group]) -> list[Offer]:
    # A group may list the gate, for the tool that creates its servers. Only the kubelet sets that.
    return [Offer(e.key, e.value, GROUP + g.name) for g in groups for e in g.entries if not e.key.is_gate]


def _copied(server: Server, config: Config) -> Iterator[Finding]:
    for server_key, name in config.copy.items():
        if server_key in server.labels:
            yield Offer(Key(name), server.labels[server_key], COPY + server_key)


def _copied_by_wildcard(server: Server, config: Config) -> Iterator[Finding]:
    for pattern, template in config.wildcards:
        start, _, end = pattern.partition("*")
        for server_key, value in server.labels.items():
            fits = server_key.startswith(start) and server_key[len(start) :].endswith(end)
            if not fits or server_key in config.copy:
                continue
            key = Key(template.replace("*", server_key[len(start) : len(server_key) - len(end)]))
            if why := _why_not_copied(server_key, key, config):
                yield Skipped(server_key, f"the copy rule {quote(pattern)} skips it: {why}")
            else:
                yield Offer(key, value, WILDCARD + server_key)


def _why_not_copied(server_key: str, key: Key, config: Config) -> str | None:
    if config.codec.is_ours(server_key) or server_key.startswith(kops.PREFIX):
        return "it is spelled as a Node key already"
    if key_fault(key.name):
        return f"{quote(key.name)} is no valid key"
    return f"{key.name} is protected" if config.policy.protects(key) else None


def _facts(server: Server, config: Config) -> Iterator[Finding]:
    for fact, name in config.facts.items():
        if fact in server.facts:
            yield Offer(Key(name), server.facts[fact], FACT + fact)


def _combine(by_strength: Iterable[Iterable[Finding]], groups: Iterable[Group] = ()) -> Desired:
    strongest: dict[Key, list[Offer]] = {}
    problems = []
    skipped = []
    outranked: list[Offer] = []
    for findings in by_strength:
        offers: dict[Key, list[Offer]] = {}
        for finding in findings:
            if isinstance(finding, Offer):
                offers.setdefault(finding.key, []).append(finding)
            elif isinstance(finding, Skipped):
                skipped.append(finding)
            else:
                problems.append(finding)
        if offers:
            outranked += (offer for key in offers.keys() & strongest.keys() for offer in offers[key])
            strongest = offers | strongest

    wanted = {}
    unclear = set()
    for key, rivals in strongest.items():
        verdict = _resolve(*rivals)
        if isinstance(verdict, Problem):
            unclear.add(key)
            problems.append(verdict)
        elif verdict:
            wanted[key] = verdict
    for offer in outranked:
        if offer.source.startswith(GROUP) and offer.key not in unclear:
            problems += filter(None, [_overridden(offer, strongest[offer.key][0])])
    names = tuple(group.name for group in groups)
    undecided = tuple(offer for key in sorted(unclear) for offer in strongest[key])
    return Desired(
        wanted, frozenset(unclear), tuple(problems), tuple(skipped), tuple(outranked), names, undecided
    )


@lru_cache(maxsize=4096)
def _overridden(loser: Offer, winner: Offer) -> Problem | None:
    key = loser.key
    if node_value(key, loser.value) == node_value(key, winner.value):
        return None
    message = (
        f"{describe(loser.source)} has {key.spell(loser.value)}, but the server label "
        f"{quote(f'{winner.source}={winner.value}')} wins. To let the group apply, run "
        f"`labelprop {key.kind} NODE {key}-`."
    )
    return Problem(Reason.OVERRIDDEN, message, f"{key} {loser.source}")


@lru_cache(maxsize=4096)  # A fleet repeats the same few offers.
def _resolve(*rivals: Offer) -> Wanted | Problem | None:
    key = rivals[0].key
    if not key.is_annotation:
        for offer in rivals:
            try:
                check_value(offer.value)
            except BadInput as error:
                return Problem(Reason.INVALID_LABEL, f"{describe(offer.source)}: {error}", offer.source)
    values = {node_value(key, offer.value) for offer in rivals}
    if len(values) > 1:
        return _clash(key, sorted(rivals, key=lambda offer: offer.source))
    value = values.pop()
    return None if value is None else Wanted(value, tuple(sorted({offer.source for offer in rivals})))


def _clash(key: Key, rivals: Iterable[Offer]) -> Problem:
    sides = " and ".join(
        f"server label {quote(f'{server_key}={value}')}"
        if (server_key := server_key_of(source))
        else f"{describe(source)} ({quote(value)})"
        for _, value, source in rivals
    )
    message = (
        f"{sides} disagree about {key}, so the Node keeps what it has. "
        "Give them one value, or remove one of them."
    )
    return Problem(Reason.CLASH, message, str(key))
