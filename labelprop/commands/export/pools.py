"""Divides a fleet into pools by one server label, and finds what each pool's Nodes have in common."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from labelprop.model.groups import Entry

Entries = frozenset[Entry]


class Pool(NamedTuple):
    value: str
    size: int
    shared: Entries
    odd: Mapping[tuple[str, ...], list[Entry]]
    """What only some have, by the names of those servers."""


def divide(entries: Mapping[str, Entries], values: Mapping[str, str]) -> list[Pool]:
    """Both go by server name. `values` has the dividing label's value, for the servers that have it."""
    members = defaultdict(list)
    for name, value in sorted(values.items()):
        members[value].append(name)
    return [_pool(value, names, entries) for value, names in sorted(members.items())]


def best_divider(entries: Mapping[str, Entries], labels: Mapping[str, Mapping[str, str]]) -> str | None:
    """The server label whose pools share the most keys, if it does better than no division at all."""

    def saved(groups: Iterable[Collection[str]]) -> int:
        """How many entries need not be repeated."""
        return sum(
            (len(names) - 1) * len(frozenset.intersection(*(entries[n] for n in names))) for names in groups
        )

    servers_with = Counter(key for own in labels.values() for key in own)
    scores = {}
    for key in sorted(key for key, number in servers_with.items() if 2 * number >= len(labels)):
        pools = defaultdict(list)
        for name, own in labels.items():
            if key in own:
                pools[own[key]].append(name)
        scores[key] = saved(pools.values())
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] > saved([labels]) else None


def _pool(value: str, names: list[str], entries: Mapping[str, Entries]) -> Pool:
    shared = frozenset.intersection(*(entries[name] for name in names))
    holders = defaultdict(list)
    for name in names:
        for entry in entries[name] - shared:
            holders[entry].append(name)
    odd = defaultdict(list)
    for entry, having in sorted(holders.items()):
        odd[tuple(having)].append(entry)
    return Pool(value, len(names), shared, dict(sorted(odd.items())))
