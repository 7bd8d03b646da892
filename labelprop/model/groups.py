"""Groups of Nodes as people declare them, in the config or in a file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from labelprop.model.errors import BadInput
from labelprop.model.keys import Key, check_node_key, check_value
from labelprop.model.policy import Policy
from labelprop.model.selector import Selector
from labelprop.model.text import quote

MOST_ANNOTATION_BYTES = 256 * 1024
"""Kubernetes' limit for all the annotations of one object, keys included."""

ENCODED_ANNOTATION = "labelprop/encoded"
"""On a kops instance group: the keys of the cloudLabels that `encode -o kops` wrote, with commas between them."""

_NAME_PATTERN = re.compile(r"!?(?:[-\w.*?]|\[!?[-\w.]+\]){1,320}", re.ASCII)


class Entry(NamedTuple):
    """One declared label, taint or annotation."""

    key: Key
    value: str
    place: str = ""
    """Where it was written, as the start of a message."""


@dataclass(frozen=True, slots=True)
class KopsGroup:
    has_cluster: bool
    """Whether the Cluster document was read too, so that cluster-wide labels are known."""
    node_labels: tuple[Entry, ...] = ()
    """The labels that kops will also write on new servers, in its own spelling."""
    cloud_labels: Mapping[str, str] = field(default_factory=dict)
    cluster_cloud_labels: Mapping[str, str] = field(default_factory=dict)
    places: Mapping[str, str] = field(default_factory=dict)
    """The file and line of each cloudLabel, the group's or the Cluster's."""
    encoded: frozenset[str] = frozenset()
    """The group's cloudLabels that `encode -o kops` wrote."""
    from_cloud_labels: tuple[Entry, ...] = ()
    """The group's entries that come from cloudLabels which a person wrote."""
    spec_taints: tuple[Entry, ...] = ()
    """The taints in `spec.taints`, with which kops cannot create a server."""
    role_labels: tuple[str, ...] = ()
    """The Node labels that kops gives for the group's roles."""


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    entries: tuple[Entry, ...]
    place: str = ""
    selector: Selector | None = None
    """On server labels. A group with neither this nor `names` selects nothing."""
    kops: KopsGroup | None = None
    faults: tuple[str, ...] = ()
    """What was wrong with it as written."""
    names: tuple[str, ...] = ()
    """Glob patterns. A server's name must match one of them, and none of those that start with `!`."""
    node_selector: Selector | None = None
    """On the Node's own labels."""
    wider_selector: Selector | None = None
    """Also finds the servers of an older hetzner-k3s. Safe only in the config, where no other cluster is reached."""
    doubts: tuple[str, ...] = ()
    """Signs that the file declares less than was meant. `push` then needs approval for the group's removals."""
    line: int = 0
    """Where it starts, in a groups file or the config."""

    @property
    def patterns(self) -> list[str]:
        return [name for name in self.names if not name.startswith("!")]

    @property
    def selects_any(self) -> bool:
        return bool(self.selector or self.patterns or self.node_selector)

    def admits(
        self, name: str, labels: Mapping[str, str] | None, node_labels: Mapping[str, str] | None
    ) -> bool:
        """Checks the selectors and the `!` names, but not the other names. Labels are None when they are unknown."""
        if self.selector and (labels is None or not self.selector.matches(labels)):
            return False
        if self.node_selector and (node_labels is None or not self.node_selector.matches(node_labels)):
            return False
        return not any(pattern[0] == "!" and fnmatchcase(name, pattern[1:]) for pattern in self.names)


def writable_keys(selector: Selector, policy: Policy) -> list[str]:
    """The selector's keys that we could set. A nodeSelector may have none, so that no group triggers another."""
    return [term.key for term in selector.requirements if not policy.protects(Key(term.key))]


def node_selector_faults(group: Group, policy: Policy) -> Iterator[str]:
    if not group.node_selector:
        return
    for name in writable_keys(group.node_selector, policy):
        yield (
            f"{group.place}nodeSelector may name only protected labels that policy.allow does not cover, such as "
            f"kubernetes.io/arch, and not {quote(name)}. To go by a server label, use selector."
        )
    for key, _, place in group.entries:
        if key.is_annotation or (Policy().protects(key) and not key.is_gate):
            yield (
                f"{place}a group with a nodeSelector cannot set the {'' if key.is_annotation else 'protected '}"
                f"{key.kind} {quote(key.name)}, since a kubelet chooses some of its Node's labels. "
                "Use selector or names."
            )


def check_name_pattern(pattern: str) -> str:
    if not _NAME_PATTERN.fullmatch(pattern):
        raise BadInput(
            f"{quote(pattern)} can match no server's name. Give a name or a glob pattern, such as "
            '"db-*": * is any text, ? is one character, and [0-9] or [!0-9] is one from a set.'
        )
    for characters in re.findall(r"\[!?(.*?)\]", pattern):
        if any(first > last for first, last in re.findall("(.)-(.)", characters)):
            raise BadInput(f"{quote(pattern)} has a range that runs backwards. Write it as in [0-9].")
    return pattern


def entry_faults(entries: Iterable[Entry]) -> Iterator[str]:
    """The entries of one group that Kubernetes would refuse, or that contradict each other."""
    values: dict[Key, str] = {}
    annotation_bytes = 0
    for key, value, place in entries:
        if key.is_gate:  # A group may list it, for the tool that creates its servers.
            continue
        try:
            check_node_key(key.name)
        except BadInput as error:
            yield f"{place}{error}"
        if key.is_annotation:
            before = annotation_bytes
            annotation_bytes = annotation_bytes + len((key.name + value).encode())
            if before <= MOST_ANNOTATION_BYTES < annotation_bytes:
                yield (
                    f"{place}{quote(key.name)} brings the group's annotations to {annotation_bytes:,} bytes, and "
                    f"Kubernetes allows a Node {MOST_ANNOTATION_BYTES // 1024} KiB in all. Shorten them."
                )
            continue
        try:
            check_value(value)
        except BadInput as error:
            yield f"{place}{quote(key.name)}: {error}"
        if values.setdefault(key, value) != value:
            both = f"{quote(values[key])} and {quote(value)}"
            yield f"{place}the {key.kind} {key} is given as both {both}. Keep one."


class GroupIndex:
    """Finds the groups that select a server, without trying each group on each server."""

    def __init__(self, groups: Iterable[Group]) -> None:
        self._by_label: dict[tuple[str, str], list[Group]] = defaultdict(list)
        self._by_ends: dict[tuple[str, str], list[tuple[str, Group]]] = defaultdict(list)
        """Name patterns, by the plain text that they start and end with."""
        self._others: list[Group] = []
        for group in groups:
            terms = [r for r in group.selector.requirements if r.operator == "in"] if group.selector else []
            if group.patterns:
                for pattern in group.patterns:
                    plain = re.split(r"[*?[\]]", pattern)
                    self._by_ends[plain[0], plain[-1]].append((pattern, group))
            elif terms:
                for value in terms[-1].values:
                    self._by_label[terms[-1].key, value].append(group)
            elif group.selects_any:
                self._others.append(group)
        self._lengths = {(len(start), len(end)) for start, end in self._by_ends}

    def selecting(
        self, name: str, labels: Mapping[str, str] | None, node_labels: Mapping[str, str] | None = None
    ) -> list[Group]:
        """The groups, sorted by name. With no labels, as for a Robot server, only those without a selector match."""
        found = [
            group
            for start, end in self._lengths
            for pattern, group in self._by_ends.get((name[:start], name[len(name) - end :]), ())
            if fnmatchcase(name, pattern)
        ]
        found += self._others
        if labels and self._by_label:
            for label in labels.items():
                found += self._by_label.get(label, ())
        found = [group for group in found if group.admits(name, labels, node_labels)]
        return [group for _, group in sorted({g.name: g for g in found}.items())] if found[1:] else found
