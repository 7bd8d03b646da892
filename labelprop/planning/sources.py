"""The sources of a Node's labels, taints and annotations. `by_strength` lists them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from labelprop.model import kops
from labelprop.model.codec import UnknownAlias
from labelprop.model.config import Config
from labelprop.model.groups import Group
from labelprop.model.keys import Key, key_fault
from labelprop.model.objects import Server
from labelprop.model.ownership import COPY, FACT, GROUP, WILDCARD
from labelprop.model.problems import BadInput, Problem, Reason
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


def by_strength(server: Server, groups: Iterable[Group], config: Config) -> Iterator[Iterable[Finding]]:
    """What each source has for a server that these groups reach. The strongest source comes first."""
    yield spelled(server, config)
    yield offers_of(groups)
    yield copied(server, config)
    yield copied_by_wildcard(server, config)
    yield facts(server, config)


def spelled(server: Server, config: Config) -> Iterator[Finding]:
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


def copied(server: Server, config: Config) -> Iterator[Finding]:
    for server_key, name in config.copy.items():
        if server_key in server.labels:
            yield Offer(Key(name), server.labels[server_key], COPY + server_key)


def copied_by_wildcard(server: Server, config: Config) -> Iterator[Finding]:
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


def facts(server: Server, config: Config) -> Iterator[Finding]:
    for fact, name in config.facts.items():
        if fact in server.facts:
            yield Offer(Key(name), server.facts[fact], FACT + fact)


def offers_of(groups: Iterable[Group]) -> list[Offer]:
    # A group may list the gate, for the tool that creates its servers. Only the kubelet sets that.
    return [Offer(e.key, e.value, GROUP + g.name) for g in groups for e in g.entries if not e.key.is_gate]


def _why_not_copied(server_key: str, key: Key, config: Config) -> str | None:
    if config.codec.is_ours(server_key) or server_key.startswith(kops.PREFIX):
        return "it is spelled as a Node key already"
    if key_fault(key.name):
        return f"{quote(key.name)} is no valid key"
    return f"{key.name} is protected" if config.policy.protects(key) else None
