"""The `labelprop/owned` annotation: which keys of a Node are ours, and why."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from labelprop.core.keys import EFFECTS, Key

VERSION = 1

# A source is a server key, or one of these. A server key never has a colon.
COPY = "copy:"
DRAIN = "labelprop:drain"
CORDON = "labelprop:cordon"


class Claim(NamedTuple):
    value: str
    """Recorded so that a new value is a new annotation. A kubelet can edit it, so it is never applied."""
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
        case {"version": 1, "keys": dict(entries)}:
            return dict(map(_parse_entry, entries.items()))
    raise CorruptOwnership


def readable_claims(annotation: str | None) -> dict[Key, Claim]:
    """What we own: nothing, when the annotation cannot be read."""
    try:
        return parse_claims(annotation)
    except (CorruptOwnership, NewerOwnership):
        return {}


def format_claims(claims: Claims) -> str | None:
    if not claims:
        return None
    entries = {str(key): {"value": c.value, "from": c.sources} for key, c in sorted(claims.items())}
    return json.dumps({"version": VERSION, "keys": entries}, separators=(",", ":"))


def server_sources(claim: Claim | None) -> tuple[str, ...]:
    return tuple(source for source in claim.sources if source not in (DRAIN, CORDON)) if claim else ()


def _parse_entry(entry: tuple[str, object]) -> tuple[Key, Claim]:
    name, colon, effect = entry[0].partition(":")
    match entry[1]:
        case {"value": str(value), "from": [_, *_] as sources} if (not colon or effect in EFFECTS) and all(
            isinstance(source, str) for source in sources
        ):
            return Key(name, effect), Claim(value, tuple(sources))
    raise CorruptOwnership
