"""The `labelprop/owned` annotation: which keys of a Node are ours, and why."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from labelprop.model.keys import ANNOTATION, EFFECTS, Key
from labelprop.model.text import quote

VERSION = 2
"""What we write. Version 1 has the same shape with fewer kinds of source, and stays until the Node is next patched."""

# A source is a server key, or starts with one of these. A server key never has a colon.
GROUP = "group:"
COPY = "copy:"
WILDCARD = "wildcard:"
FACT = "fact:"
DRAIN = "labelprop:drain"
CORDON = "labelprop:cordon"

FROM_CONFIG = (GROUP, COPY, WILDCARD, FACT)
"""From the strongest to the weakest. A server's own spelling beats them all."""
_INCOMPLETE = ',"joining":true'


class Claim(NamedTuple):
    """Our record of one key."""

    value: str
    """The value that we set. A kubelet can edit the annotation, so this is only compared, and never applied."""
    sources: tuple[str, ...]


Claims = Mapping[Key, Claim]


class CorruptOwnership(ValueError):
    pass


class NewerOwnership(ValueError):
    pass


def parse_claims(annotation: str | None) -> dict[Key, Claim]:
    if annotation is None:
        return {}
    try:
        document = json.loads(annotation)
    except (ValueError, RecursionError):
        raise CorruptOwnership from None
    match document:
        case {"version": int(version)} if version > VERSION:
            raise NewerOwnership(version)
        case {"version": 1 | 2, "keys": dict(entries)}:
            return dict(map(_parse_entry, entries.items()))
    raise CorruptOwnership


def readable_claims(annotation: str | None) -> dict[Key, Claim]:
    """What we own: nothing, when the annotation cannot be read."""
    try:
        return parse_claims(annotation)
    except (CorruptOwnership, NewerOwnership):
        return {}


def sources_of(annotation: str | None, key: Key) -> tuple[str, ...]:
    """Where a key came from. Empty if it is not ours."""
    claim = readable_claims(annotation).get(key)
    return claim.sources if claim else ()


def claimed_annotations(annotation: str | None) -> list[str]:
    # We manage no annotation on most Nodes, and this check saves parsing their record.
    if annotation is None or f":{ANNOTATION}" not in annotation:
        return []
    return [key.name for key in readable_claims(annotation) if key.is_annotation]


def lacks_first_keys(annotation: str) -> bool:
    """Whether some of the Node's first keys were still waiting when we last patched it, however long ago."""
    return _INCOMPLETE in annotation


def format_claims(claims: Claims, *, is_incomplete: bool = False) -> str | None:
    if not claims:
        return None
    keys = ",".join(_format_entry(key, claim) for key, claim in sorted(claims.items()))
    return f'{{"version":{VERSION},"keys":{{{keys}}}{_INCOMPLETE if is_incomplete else ""}}}'


@lru_cache(maxsize=4096)  # A fleet repeats the same few entries.
def _format_entry(key: Key, claim: Claim) -> str:
    entry = {str(key): {"value": claim.value, "from": claim.sources}}
    return json.dumps(entry, separators=(",", ":"))[1:-1]


def claim_on(key: Key, value: str, sources: tuple[str, ...]) -> Claim:
    """An annotation's value can be long, so a digest stands for it."""
    return Claim(hashlib.sha256(value.encode()).hexdigest()[:16] if key.is_annotation else value, sources)


def rank(sources: Iterable[str]) -> int:
    """0 for a server's own spelling, and more for each weaker kind of source."""
    ranks = [next((n for n, kind in enumerate(FROM_CONFIG, 1) if s.startswith(kind)), 0) for s in sources]
    return min(ranks, default=0)


def brake_sources(sources: Iterable[str]) -> set[str]:
    """The sources as the brake sees them: each group, and "" for the server's labels as a whole."""
    counted = (source for source in sources if not source.startswith((FACT, DRAIN, CORDON)))
    return {source if source.startswith(GROUP) else "" for source in counted}


def server_key_of(source: str) -> str | None:
    """The server label that a source reads, if it reads just one."""
    return source.rpartition(":")[2] if source.startswith((COPY, WILDCARD)) or ":" not in source else None


def describe(source: str) -> str:
    if server_key := server_key_of(source):
        return f"server label {quote(server_key)}"
    kind, _, name = source.partition(":")
    return f"a {name}" if source in (DRAIN, CORDON) else f"{kind} {quote(name)}"


def server_sources(claim: Claim | None) -> tuple[str, ...]:
    """Every source but a drain and a cordon, which are states of the Node."""
    return tuple(source for source in claim.sources if source not in (DRAIN, CORDON)) if claim else ()


def is_spelled(claim: Claim | None) -> bool:
    """Whether the key comes from a server label in our spelling or kops's."""
    sources = server_sources(claim)
    return bool(sources) and rank(sources) == 0


def _parse_entry(entry: tuple[str, object]) -> tuple[Key, Claim]:
    name, colon, effect = entry[0].partition(":")
    match entry[1]:
        case {"value": str(value), "from": [_, *_] as sources} if (
            not colon or effect in (*EFFECTS, ANNOTATION)
        ) and all(isinstance(source, str) for source in sources):
            return Key(name, effect), Claim(value, tuple(sources))
    raise CorruptOwnership
