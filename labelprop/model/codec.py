"""The mapping table, and the translation between Node keys and server keys."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count

from labelprop.model import kops
from labelprop.model.errors import BadInput
from labelprop.model.keys import EFFECTS, EXCLUDE, MAX_LENGTH, Key, check_node_key, is_domain, key_fault
from labelprop.model.text import nearest, quote

# These are stored on users' servers, so an entry can never be changed or taken out.
BUILT_IN_ALIASES = {
    "exclude-lb": EXCLUDE.name,
    "exclude-disruption": "node.kubernetes.io/exclude-disruption",
}
MAX_PREFIX = 32

# A prefix that made one of these ours would let `push --prune` delete it.
_OTHERS_KEYS = (kops.PREFIX + "x", kops.PREFIX[:-1] + "/x", kops.CLUSTER, "hcloud/x", "hetzner.cloud/x")


class UnknownAlias(BadInput):
    """A server key names an alias that the table lacks."""


class KeyTooLong(BadInput):
    """A Node key needs an alias, or a shorter one."""


@dataclass(frozen=True)
class Codec:
    prefix: str = "lp"
    mappings: Mapping[str, str] = field(default_factory=dict)
    """The user's aliases, each to its Node key."""

    @cached_property
    def table(self) -> Mapping[str, str]:
        return {**BUILT_IN_ALIASES, **self.mappings}

    @cached_property
    def _aliases(self) -> Mapping[str, str]:
        return {name: alias for alias, name in self.table.items()}  # the user's come last, and win

    @cached_property
    def _stems(self) -> Mapping[str, str]:
        """What a server key starts with, by effect."""
        return {"": self.prefix} | {effect: f"{self.prefix}-{effect.lower()}" for effect in EFFECTS}

    @cached_property
    def _starts(self) -> tuple[str, ...]:
        return tuple(stem + mark for stem in self._stems.values() for mark in "./")

    @cached_property
    def read(self) -> Callable[[str], tuple[Key | None, str | None]]:
        """`decode` and `near_miss` together, remembered: a fleet repeats the same few keys."""
        return lru_cache(maxsize=4096)(
            lambda server_key: (self.decode(server_key), self.near_miss(server_key))
        )

    def is_ours(self, server_key: str) -> bool:
        return server_key.startswith(self._starts)

    def encode(self, key: Key) -> str:
        check_node_key(key.name)
        stem = self._stems[key.effect]
        alias = self._aliases.get(key.name)
        server_key = f"{stem}/{alias}" if alias else f"{stem}.{key.name}"
        if len(server_key) > MAX_LENGTH:
            raise KeyTooLong(
                f"{quote(key.name)} is too long for a server label ({len(server_key)} characters "
                f"with the prefix{' and its alias' if alias else ''}; the limit is {MAX_LENGTH})."
            )
        return server_key

    def decode(self, server_key: str) -> Key | None:
        """The Node key behind our spelling or kops's, and None for anyone else's label."""
        if server_key.startswith(kops.PREFIX):
            return Key(check_node_key(server_key.removeprefix(kops.PREFIX)))
        if not self.is_ours(server_key):
            return None
        effect, mark, rest = self._split(server_key)
        if mark == ".":
            return Key(check_node_key(rest), effect)
        if rest in self.table:
            return Key(self.table[rest], effect)
        stem = self._stems[effect]
        close = nearest(rest, self.table, cutoff=0.75)
        meant = self._taint_meant(server_key) or (f"{stem}/{close}" if close else f"{stem}.{rest}")
        raise UnknownAlias(
            f'there is no alias {quote(rest)}. Add it under "mappings" in the config, or write '
            f"{quote(meant)} if that is what you meant."
        )

    def key_for(self, server_key: str) -> Key | None:
        """Like `decode`, but a server key that cannot be read gives None too."""
        with suppress(BadInput):
            return self.read(server_key)[0]
        return None

    def near_miss(self, server_key: str) -> str | None:
        """What was probably meant by a server key that is valid, but looks like a slip."""
        if taint := self._taint_meant(server_key):
            return taint
        if self.is_ours(server_key):
            effect, mark, rest = self._split(server_key)
            slip = mark == "." and self.table.get(rest, rest) != rest
            return f"{self._stems[effect]}/{rest}" if slip else None
        start = server_key[: len(self.prefix)]
        tail = server_key[len(self.prefix) :]
        if start.lower() != self.prefix or not tail.startswith((".", "/", "-", "_")):
            return None
        if tail[0] in "./":
            return self.prefix + tail
        if tail[1:] in self.table:
            return f"{self.prefix}/{tail[1:]}"
        word = tail[1:].replace("/", ".").partition(".")[0]
        meant = nearest(word, EFFECTS, cutoff=0.8)
        rest = tail[1 + len(word) :]
        return self._stems[meant] + rest if meant and rest else None

    def looks_like_taint(self, server_key: str) -> bool:
        """Whether a server key is spelled as a taint, or nearly so."""
        meant = self.near_miss(server_key) or server_key
        return self.is_ours(meant) and bool(self._split(meant)[0])

    def suggest_aliases(self, keys: Collection[Key]) -> dict[str, str]:
        """New `mappings` entries that make all these keys fit, and clash with nothing."""
        room: dict[str, int] = {}
        for key in keys:
            left = MAX_LENGTH - len(self._stems[key.effect]) - 1
            room[key.name] = min(left, room.get(key.name, left))
        suggested: dict[str, str] = {}
        numbers = count(2)
        for name, left in room.items():
            last = name.rpartition("/")[2]
            alias = last[:left].rstrip("-_.")
            while alias in self.table or alias in suggested:
                suffix = f"-{next(numbers)}"
                alias = last[: left - len(suffix)].rstrip("-_.") + suffix
            suggested[alias] = name
        return suggested

    def _taint_meant(self, server_key: str) -> str | None:
        """The right spelling of a server key that has an effect's exact word, with a wrong separator around it."""
        is_taint = self.is_ours(server_key) and self._split(server_key)[0]
        if is_taint or server_key[len(self.prefix) + 1 :] in self.table:
            return None
        pattern = f"{re.escape(self.prefix)}[-_./]*({'|'.join(EFFECTS)})[-_./]+(.+)"
        if not (match := re.fullmatch(pattern, server_key, re.IGNORECASE | re.ASCII)):
            return None
        effect, rest = match.groups()
        return f"{self.prefix}-{effect.lower()}{'/' if rest in self.table else '.'}{rest}"

    def _split(self, server_key: str) -> tuple[str, str, str]:
        effect, stem = next(
            (effect, stem)
            for effect, stem in self._stems.items()
            if server_key.startswith(stem) and server_key[len(stem)] in "./"
        )
        return effect, server_key[len(stem)], server_key[len(stem) + 1 :]


def check_prefix(prefix: str) -> str:
    if not is_domain(prefix) or len(prefix) > MAX_PREFIX:
        raise BadInput(
            f"{quote(prefix)} cannot be the prefix: use up to {MAX_PREFIX} lower-case letters and digits, "
            'with "-" or "." only between them.'
        )
    if any(map(Codec(prefix).is_ours, _OTHERS_KEYS)):
        raise BadInput(f"the prefix {quote(prefix)} would claim labels of kops or Hetzner. Choose another.")
    return prefix


def mapping_faults(mappings: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    """Each alias that breaks the table, and how."""
    first: dict[str, str] = {}
    for alias, name in mappings.items():
        if fault := 'it must not contain "/"' if "/" in alias else key_fault(alias):
            yield alias, f'{quote(alias)} is not a valid alias: {fault}. An entry reads "alias: Node key".'
        elif BUILT_IN_ALIASES.get(alias, name) != name:
            yield alias, f"{quote(alias)} is built in, for {BUILT_IN_ALIASES[alias]}. Choose another alias."
        elif first.setdefault(name, alias) != alias:
            yield alias, f"{quote(name)} already has the alias {quote(first[name])}. Keep one of the two."
