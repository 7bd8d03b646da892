"""Turns the labels and taints that Nodes have into groups."""

import glob
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import NamedTuple

from labelprop.core.config import Config
from labelprop.core.editing.aliases import spelling, with_aliases
from labelprop.core.editing.exportable import Candidate, matches_any, why_left_out
from labelprop.core.groups import Entry, Group
from labelprop.core.labels.codec import Codec
from labelprop.core.labels.keys import EXCLUDE, Key
from labelprop.core.labels.ownership import readable_claims, server_sources
from labelprop.core.model import Node, Observed, Server
from labelprop.core.plan import problem_on
from labelprop.core.planning.desired import Desired, desired_by_name, desired_for
from labelprop.core.planning.diff import is_control_plane
from labelprop.core.planning.match import Why, match_nodes
from labelprop.core.policy import Policy
from labelprop.core.problems import Problem, Reason


class Machine(NamedTuple):
    """A Node that a group can reach."""

    node: Node
    server: Server | None
    """None for a Robot server or another provider's, which only a group in the config reaches."""

    @property
    def name(self) -> str:
        """What a group's `names` must match."""
        return self.server.name if self.server else self.node.name

    def desired(self, config: Config) -> Desired:
        labels = self.node.labels
        return (
            desired_for(self.server, config, labels)
            if self.server
            else desired_by_name(self.name, config, labels)
        )


@dataclass(frozen=True, slots=True)
class Export:
    groups: Sequence[Group]
    codec: Codec
    """The prefix, and only the aliases that these groups use."""
    keys: Mapping[str, Collection[Key]] = field(default_factory=dict)
    """What was exported, by Node."""
    left_out: Mapping[str, Counter[Key]] = field(default_factory=dict)
    """For each reason, the keys, and on how many Nodes."""


def reachable(nodes: Sequence[Node], seen: Observed, config: Config) -> tuple[list[Machine], list[Problem]]:
    """The Nodes that a group can name, and why it cannot name the others."""
    matches = match_nodes(seen.nodes.values(), seen.fleet, config)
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
    machines: Sequence[Machine], config: Config, patterns: Sequence[str] = (), *, owned: bool = False
) -> Export:
    left_out: dict[str, Counter[Key]] = defaultdict(Counter)
    values: dict[str, dict[Key, str]] = {}
    recorded: set[tuple[Key, str]] = set()
    # What we own already was picked, and permitted, when its server label was written.
    policy = Policy(allow=("*",), no_execute=True) if owned else config.policy
    for machine in machines:
        chosen = values[machine.node.name] = {}
        for candidate in _candidates(machine, config):
            key = candidate.key
            if (patterns and not matches_any(key.name, patterns)) or (owned and not candidate.is_spelled):
                continue
            if why := why_left_out(candidate, policy, [key.name] if owned else patterns):
                left_out[why][key] += 1
            else:
                chosen[key] = "true" if key == EXCLUDE else candidate.value
                recorded.update((key, source) for source in server_sources(candidate.claim))

    keys = {key for chosen in values.values() for key in chosen}
    codec = with_aliases(config.codec, keys, recorded)
    unfit = {key for key in keys if not spelling(key, codec)}
    for chosen in values.values():
        for key in unfit & chosen.keys():
            left_out["too long for a server label even with its alias; shorten the alias"][key] += 1
            del chosen[key]

    names = {key.name for key in keys - unfit}
    used = {alias: name for alias, name in sorted(codec.mappings.items()) if name in names}
    groups = _grouped(machines, values, taken={group.name for group in config.groups})
    return Export(list(groups), Codec(codec.prefix, used), values, left_out)


def _candidates(machine: Machine, config: Config) -> Iterator[Candidate]:
    node = machine.node
    claims = readable_claims(node.owned)
    wanted = machine.desired(config).wanted
    control_plane = is_control_plane(node, machine.server)
    present = {Key(name): value for name, value in node.labels.items()} | {
        t.key: t.value for t in node.taints
    }
    for key, value in present.items():
        yield Candidate(key, value, claims.get(key), wanted.get(key), control_plane)


def _grouped(
    machines: Sequence[Machine], values: Mapping[str, Mapping[Key, str]], taken: set[str]
) -> Iterator[Group]:
    """Machines without a server get groups of their own, since those have to go into the config."""
    alike: dict[tuple[bool, tuple[Entry, ...]], list[str]] = defaultdict(list)
    for machine in sorted(machines, key=lambda machine: (machine.server is None, machine.name)):
        if entries := tuple(Entry(*pair) for pair in sorted(values[machine.node.name].items())):
            alike[machine.server is None, entries].append(machine.name)
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    for (_, entries), names in alike.items():
        title = stem = _stem(names)
        while title in taken:
            title = f"{stem}-group-{next(numbers[stem])}"
        taken.add(title)
        yield Group(title, entries, names=tuple(map(glob.escape, names)))


def _stem(names: Sequence[str]) -> str:
    """What the names have in common, as `web` for `web-11` and `web-12`."""
    if len(names) == 1:
        return names[0]
    shared = takewhile(
        lambda words: len(set(words)) == 1, zip(*(name.split("-") for name in names), strict=False)
    )
    return "-".join(words[0] for words in shared) or "nodes"
