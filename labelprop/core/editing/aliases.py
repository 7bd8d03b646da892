"""The aliases that an export needs."""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress

from labelprop.core.errors import BadInput
from labelprop.core.labels.codec import Codec, mapping_faults
from labelprop.core.labels.keys import EFFECTS, MAX_LENGTH, Key

_DIGEST_LENGTH = 6


def with_aliases(codec: Codec, keys: Collection[Key], recorded: Iterable[tuple[Key, str]]) -> Codec:
    """The codec, with an alias for each key that needs one. `recorded` has the server keys that they came from.

    An alias that a Node's record shows is kept, since whoever wrote the record knows it.
    """
    mappings = dict(codec.mappings)
    known = set(codec.table.values())
    for key, source in sorted(recorded):
        alias = source.partition("/")[2]
        if key.name in known or alias in codec.table or alias in mappings:
            continue
        entry = {alias: key.name}
        if not any(mapping_faults(entry)) and spelling(key, Codec(codec.prefix, entry)) == source:
            mappings[alias] = key.name
            known.add(key.name)
    for key in sorted(keys):
        if key.name not in known and not spelling(key, codec):
            mappings[_invent(key.name, codec.prefix)] = key.name
    return Codec(codec.prefix, mappings)


def spelling(key: Key, codec: Codec) -> str | None:
    with suppress(BadInput):
        return codec.encode(key)
    return None


def _invent(name: str, prefix: str) -> str:
    """It depends on the key alone, so that two exports never give one alias two meanings, and fits every effect."""
    room = MAX_LENGTH - len(f"{prefix}-{max(EFFECTS, key=len)}/-") - _DIGEST_LENGTH
    digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{name.rpartition('/')[2][:room].rstrip('-_.')}-{digest}"
