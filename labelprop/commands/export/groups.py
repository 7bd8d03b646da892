"""Turns the labels and taints that Nodes have into groups."""

import glob
import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import NamedTuple

from labelprop.commands.export.keys import Candidate, why_left_out
from labelprop.model import kops
from labelprop.model.codec import Codec, mapping_faults
from labelprop.model.config import Config
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import EFFECTS, EXCLUDE, MAX_LENGTH, Key
from labelprop.model.objects import Evidence, Node, Server
from labelprop.model.ownership import readable_claims, server_sources
from labelprop.model.plan import problem_on
from labelprop.model.policy import Policy, matches_any
from labelprop.model.problems import Problem, Reason
from labelprop.model.selector import equal_to
from labelprop.model.text import some
from labelprop.planning.desired import Desired, desired_for, node_value
from labelprop.planning.diff import is_left_to_kops
from labelprop.planning.match import Why
from labelprop.planning.snapshot import Snapshot

_NO_EVIDENCE = Evidence({}, {})
_DIGEST_LENGTH = 6
_UNSETTLED = (
    "the server has two values for it, and labelprop set neither. "
    "Choose one with `labelprop label` or `labelprop taint`"
)

Entries = frozenset[Entry]


class Machine(NamedTuple):
    """A Node that a group can reach."""

    node: Node
    server: Server | None
    """None for a Robot server or another provider's, which only a group in the config reaches."""

    @property
    def name(self) -> str:
        """What a group's `names` must match."""
        return self.server.name if self.server else self.node.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self.server.labels if self.server else {}

    def desired(self, config: Config) -> Desired:
        return desired_for(self.node, self.server, config)

    def given(self, codec: Codec) -> dict[Key, set[str | None]]:
        """The keys that its server has, in our spelling or kops's. A key has several values if the spellings clash."""
        values = defaultdict(set)
        for server_key, value in self.labels.items():
            if key := codec.key_for(server_key):
                values[key].add(node_value(key, value))
        return dict(values)


@dataclass(frozen=True, slots=True)
class Export:
    groups: Sequence[Group]
    codec: Codec
    """The prefix, and only the aliases that these groups use."""
    keys: Mapping[str, Collection[Key]] = field(default_factory=dict)
    """What was exported, by Node."""
    left_out: Mapping[str, Counter[Key]] = field(default_factory=dict)
    """The keys that were left out for each reason, with the number of Nodes that have them."""
    notes: Mapping[tuple[str, Key | None], str] = field(default_factory=dict)
    """Comments for whoever reviews the file, by group and key. With no key, it is on the whole group."""
    divider: str | None = None
    """A server label that would divide these Nodes into pools well."""


def reachable(nodes: Sequence[Node], seen: Snapshot) -> tuple[list[Machine], list[Problem]]:
    """The Nodes that a group can name, and why it cannot name the others."""
    matches = seen.matches
    in_project = {server.name for server in seen.fleet.servers.values()}
    of_nodes = {match.name for match in matches.values() if isinstance(match, Server)}
    machines = []
    problems = []
    for node in nodes:
        if isinstance(match := matches[node.name], Server):
            machines.append(Machine(node, match))
        elif match.why is not Why.NOT_CLOUD:
            problems.append(problem_on(node, Reason.NODE_SKIPPED, f"left out: {match.message}"))
        elif node.name in (in_project if node.is_robot else of_nodes):
            why = "left out: another machine's Cloud server has its name, so its group would reach both."
            problems.append(problem_on(node, Reason.NODE_SKIPPED, why))
        else:
            machines.append(Machine(node, None))
    return machines, problems


def export_groups(
    machines: Sequence[Machine],
    config: Config,
    patterns: Sequence[str] = (),
    *,
    owned: bool = False,
    by: str | None = None,
    others: Sequence[Server] = (),
    evidence: Mapping[str, Evidence] = {},
) -> Export:
    """`by` is the server label that names a pool. `others` are the servers of Nodes that no group may reach."""
    left_out: dict[str, Counter[Key]] = defaultdict(Counter)
    values: dict[str, dict[Key, str]] = {}
    recorded: set[tuple[Key, str]] = set()
    # What we own already was picked, and permitted, when its server label was written.
    policy = Policy(allow=("*",), no_execute=True) if owned else config.policy
    for machine in machines:
        chosen = values[machine.node.name] = {}
        clashes = {k: both for k, both in machine.given(config.codec).items() if owned and len(both) > 1}
        for candidate in _candidates(machine, config, evidence.get(machine.node.name, _NO_EVIDENCE), clashes):
            key = candidate.key
            if patterns and not matches_any(key.name, patterns):
                continue
            if key in clashes:
                # kops-controller puts its spelling's value on the Node, so the Node may have the wrong one.
                claim = candidate.claim
                if not (claim and node_value(key, claim.value) in clashes[key]):
                    left_out[_UNSETTLED][key] += 1
                    continue
                candidate = replace(candidate, value=claim.value)
            elif owned and not candidate.is_spelled:
                continue
            if why := why_left_out(candidate, policy, [key.name] if owned else patterns):
                left_out[why][key] += 1
            else:
                chosen[key] = "true" if key == EXCLUDE else candidate.value
                recorded.update((key, source) for source in server_sources(candidate.claim))

    keys = {key for chosen in values.values() for key in chosen}
    codec = _with_aliases(config.codec, keys, recorded)
    unfit = {key for key in keys if not _spelling(key, codec)}
    for chosen in values.values():
        for key in unfit & chosen.keys():
            left_out["too long for a server label even with its alias; shorten the alias"][key] += 1
            del chosen[key]

    names = {key.name for key in keys - unfit}
    used = {alias: name for alias, name in sorted(codec.mappings.items()) if name in names}
    writer = _GroupWriter(config, evidence)
    entries = {m.node.name: frozenset(Entry(*pair) for pair in values[m.node.name].items()) for m in machines}
    pooled = [m for m in machines if by in m.labels]
    if by:
        writer.add_pools(by, pooled, entries, others)
    in_pools = {machine.node.name for machine in pooled}
    writer.add_by_name([m for m in machines if m.node.name not in in_pools], entries)
    divider = None if by or owned else _best_divider(machines, entries, config.codec)
    return Export(writer.groups, Codec(codec.prefix, used), values, left_out, writer.notes, divider)


def _candidates(
    machine: Machine, config: Config, evidence: Evidence, also: Iterable[Key]
) -> Iterator[Candidate]:
    """The Node's keys, and the keys in `also` even if the Node lacks them."""
    node = machine.node
    claims = readable_claims(node.owned)
    wanted = machine.desired(config).wanted
    for key in dict.fromkeys((*map(Key, node.labels), *(taint.key for taint in node.taints), *also)):
        is_kops = is_left_to_kops(key, wanted.get(key), node, machine.server)
        keeper = evidence.keepers.get((key.name, key.is_taint))
        yield Candidate(key, node.get(key) or "", claims.get(key), wanted.get(key), is_kops, keeper)


class _GroupWriter:
    """Collects groups, each with a name of its own, and their comments. `entries` always go by Node name."""

    def __init__(self, config: Config, evidence: Mapping[str, Evidence]) -> None:
        self._codec = config.codec
        self._taken = {group.name for group in config.groups}
        self._evidence = evidence
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        self.groups: list[Group] = []
        self.notes: dict[tuple[str, Key | None], str] = {}

    def add_pools(
        self, by: str, machines: Sequence[Machine], entries: Mapping[str, Entries], others: Sequence[Server]
    ) -> None:
        """One group for what all Nodes of a pool have, and one by name for what only some of them have."""
        pools = defaultdict(list)
        for machine in sorted(machines, key=lambda machine: machine.name):
            pools[machine.labels[by]].append(machine)
        for value, members in sorted(pools.items()):
            title = value or "unnamed"
            shared = frozenset.intersection(*(entries[machine.node.name] for machine in members))
            left_out = tuple(sorted(f"!{glob.escape(s.name)}" for s in others if s.labels.get(by) == value))
            self._add(
                Group(title, tuple(sorted(shared)), selector=equal_to({by: value}), names=left_out), members
            )
            named = {machine.name: machine for machine in members}
            for names, odd in _by_holders({m.name: entries[m.node.name] - shared for m in members}):
                stem = names[0] if len(names) == 1 else f"{title}-some"
                group = Group(stem, tuple(odd), names=tuple(map(glob.escape, names)))
                verb = "has" if len(names) == 1 else "have"
                note = f"{len(names)} of the {len(members)} Nodes of {title} {verb} this"
                self._add(group, [named[name] for name in names], note)

    def add_by_name(self, machines: Sequence[Machine], entries: Mapping[str, Entries]) -> None:
        """Machines without a server get groups of their own, since those have to go into the config."""
        alike: dict[tuple[bool, Entries], list[Machine]] = defaultdict(list)
        for machine in sorted(machines, key=lambda machine: (machine.server is None, machine.name)):
            if own := entries[machine.node.name]:
                alike[machine.server is None, own].append(machine)
        for (_, own), members in alike.items():
            names = [machine.name for machine in members]
            self._add(Group(_stem(names), tuple(sorted(own)), names=tuple(map(glob.escape, names))), members)

    def _add(self, group: Group, members: Sequence[Machine], note: str = "") -> None:
        title = group.name
        while title in self._taken:
            title = f"{group.name}-group-{next(self._numbers[group.name])}"
        self._taken.add(title)
        self.groups.append(replace(group, name=title))
        if note:
            self.notes[title, None] = note
        written = [self._evidence.get(machine.node.name, _NO_EVIDENCE).writers for machine in members]
        given = Counter(key for machine in members for key in machine.given(self._codec))
        for key, _, _ in group.entries:
            remarks = []
            if given[key] == len(members):
                remarks.append("the server gives this already")
            elif given[key]:
                remarks.append(f"the server gives this already on {given[key]} of {len(members)} Nodes")
            if not key.effect and (writers := {labels[key.name] for labels in written if key.name in labels}):
                remarks.append(f"last set by {some(writers, 3)}")
            if remarks:
                self.notes[title, key] = "; ".join(remarks)


def _by_holders(entries: Mapping[str, Entries]) -> list[tuple[tuple[str, ...], list[Entry]]]:
    """Puts together the entries that exactly the same servers have. Each comes after the names of those servers."""
    holders = defaultdict(list)
    for name, own in entries.items():
        for entry in own:
            holders[entry].append(name)
    alike = defaultdict(list)
    for entry, names in sorted(holders.items()):
        alike[tuple(names)].append(entry)
    return sorted(alike.items())


def _stem(names: Sequence[str]) -> str:
    """What the names have in common, as `web` for `web-11` and `web-12`."""
    columns = zip(*(name.split("-") for name in names), strict=False)
    shared = takewhile(lambda words: len(set(words)) == 1, columns)
    return "-".join(words[0] for words in shared) or "nodes"


def _with_aliases(codec: Codec, keys: Collection[Key], recorded: Iterable[tuple[Key, str]]) -> Codec:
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
        if not any(mapping_faults(entry)) and _spelling(key, Codec(codec.prefix, entry)) == source:
            mappings[alias] = key.name
            known.add(key.name)
    for key in sorted(keys):
        if key.name not in known and not _spelling(key, codec):
            mappings[_invent(key.name, codec.prefix)] = key.name
    return Codec(codec.prefix, mappings)


def _spelling(key: Key, codec: Codec) -> str | None:
    with suppress(BadInput):
        return codec.encode(key)
    return None


def _invent(name: str, prefix: str) -> str:
    """An alias that fits every effect. It depends on the key alone, so two exports never give it two meanings."""
    room = MAX_LENGTH - len(f"{prefix}-{max(EFFECTS, key=len)}/-") - _DIGEST_LENGTH
    digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{name.rpartition('/')[2][:room].rstrip('-_.')}-{digest}"


def _best_divider(machines: Sequence[Machine], entries: Mapping[str, Entries], codec: Codec) -> str | None:
    """The server label whose pools share the most keys, if it does better than no division at all."""

    def saved(pools: Iterable[Collection[str]]) -> int:
        """How many entries need not be repeated."""
        return sum(
            (len(pool) - 1) * len(frozenset.intersection(*(entries[n] for n in pool))) for pool in pools
        )

    with_server = [machine.node.name for machine in machines if machine.server]
    pools: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for machine in machines:
        for key, value in machine.labels.items():
            if not (codec.is_ours(key) or key.startswith(kops.PREFIX)):
                pools[key][value].append(machine.node.name)
    common = (key for key in sorted(pools) if 2 * sum(map(len, pools[key].values())) >= len(with_server))
    scores = {key: saved(pools[key].values()) for key in common}
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] > saved([with_server]) else None
