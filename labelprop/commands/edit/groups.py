"""What `push` makes of its groups: which servers they select, and the labels that they ask of each."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from labelprop.commands.edit.labelling import relabelled
from labelprop.files.autoscaler import NODE_GROUP
from labelprop.model import kops
from labelprop.model.codec import Codec
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry, Group, GroupIndex
from labelprop.model.keys import Key
from labelprop.model.objects import Server
from labelprop.model.plan import ServerPlan
from labelprop.model.policy import matches_any
from labelprop.model.problems import Problem, Reason
from labelprop.model.selector import Requirement
from labelprop.model.text import printable, quote, some
from labelprop.planning.desired import node_value
from labelprop.planning.encoding import without_startup_taints
from labelprop.planning.manifests import manifest_problems

_CLUSTER_KEYS = (kops.CLUSTER, "cluster", "caph-cluster-*")
"""The server labels by which kops, hetzner-k3s, kube-hetzner and Cluster API name a cluster."""


class Pusher:
    """What the file asks of each server.

    `groups` are the groups to push. `others` are the file's other groups, whose keys must not be pruned.
    """

    def __init__(
        self, groups: Sequence[Group], others: Sequence[Group], codec: Codec, *, prune: bool
    ) -> None:
        self._groups = groups
        self._codec = codec
        self.prunes = prune
        self._pushed = {group.name for group in groups}
        self._index = GroupIndex([*groups, *others])

    def check(self, servers: Iterable[Server]) -> None:
        """Raises with every disagreement between groups, each named once."""
        faults: dict[str, Server] = {}
        for server in sorted(servers, key=lambda server: server.name):
            try:
                _merge(self.selecting(server))
            except BadInput as error:
                faults = dict.fromkeys(error.messages, server) | faults
        if faults:
            raise BadInput(
                *(f"{fault} Both select server {printable(s.name)}." for fault, s in faults.items())
            )

    def selecting(self, server: Server) -> list[Group]:
        """The pushed groups that select this server."""
        return [g for g in self._index.selecting(server.name, server.labels) if g.name in self._pushed]

    def keys_of(self, server: Server) -> set[Key]:
        return {entry.key for group in self.selecting(server) for entry in _for_servers(group)}

    def declared_for(self, server: Server) -> set[Key]:
        """The keys that any group of the file gives this server, pushed or not."""
        groups = self._index.selecting(server.name, server.labels)
        return {entry.key for group in groups for entry in _for_servers(group)}

    def cluster_labels(self, server: Server) -> Iterator[tuple[str, str]]:
        """The server's labels that name its cluster, if a pushed group selects the server by them."""
        for group in self.selecting(server):
            for term in _terms_of(group):
                is_prefixed_pool = term.key == NODE_GROUP and group.wider_selector is not None
                names_cluster = is_prefixed_pool or matches_any(term.key, _CLUSTER_KEYS)
                if names_cluster and term.operator in ("in", "exists"):
                    yield term.key, server.labels[term.key]

    def without_servers(self, servers: Iterable[Server]) -> list[Group]:
        reached = {group.name for server in servers for group in self.selecting(server)}
        return [group for group in self._groups if group.name not in reached]

    def plan(self, server: Server) -> ServerPlan | None:
        """None when no pushed group selects it."""
        if not (pushed := self.selecting(server)):
            return None
        declared = _merge(pushed)
        labels = relabelled(server.labels, declared, self._codec)
        for key in declared:  # A key that the server has in kops's spelling gets no copy in ours.
            copy = self._codec.encode(key)
            if not key.effect and kops.PREFIX + key.name in server.labels and copy not in server.labels:
                del labels[copy]
        if self.prunes:
            for server_key in self._undeclared(server):
                del labels[server_key]
        return ServerPlan(server, tuple(group.name for group in pushed), labels)

    def problems(self, servers: Iterable[Server]) -> Iterator[Problem]:
        """`servers` has every server that the groups select, in this cluster or not."""
        selected: dict[str, set[str]] = defaultdict(set)
        for server in servers:
            for group in self.selecting(server):
                selected[group.name].add(server.name)
        for group in self._groups:
            yield from manifest_problems(group, self._codec)
            if unmatched := _unmatched(group, selected[group.name]):
                yield Problem(Reason.NO_SERVERS, unmatched, group.name)

    def _undeclared(self, server: Server) -> Iterator[str]:
        groups = self._index.selecting(server.name, server.labels)
        declared = self.declared_for(server)
        cluster_wide = {key for group in groups if group.kops for key in group.kops.cluster_cloud_labels}
        control_plane = kops.is_control_plane(server.labels)
        for server_key in server.labels:
            key = self._codec.key_for(server_key)
            if key in declared or server_key in cluster_wide:
                continue
            kops_needs_it = key and kops.depends_on(key, control_plane=control_plane)
            if self._codec.is_ours(server_key) or (key and not kops_needs_it):
                yield server_key


def _for_servers(group: Group) -> Iterator[Entry]:
    """A server cannot give an annotation, and would put a start-up taint back after its owner lifted it."""
    return (entry for entry in without_startup_taints(group).entries if not entry.key.is_annotation)


def _merge(groups: Sequence[Group]) -> dict[Key, str]:
    wanted: dict[Key, tuple[str, Entry]] = {}
    faults = []
    for group in groups:
        for entry in _for_servers(group):
            name, first = wanted.setdefault(entry.key, (group.name, entry))
            if node_value(entry.key, first.value) != node_value(entry.key, entry.value):
                faults.append(
                    f"{entry.place}{entry.key.spell(entry.value)} disagrees with {first.key.spell(first.value)} of "
                    f"group {printable(name)}. Make them agree, or narrow one of the two."
                )
    if faults:
        raise BadInput(*faults)
    return {key: entry.value for key, (_, entry) in wanted.items()}


def push_faults(groups: Iterable[Group], *, prune: bool) -> Iterator[str]:
    """What keeps valid groups from being pushed."""
    for group in groups:
        if group.kops and not group.selector:
            yield (
                f"{group.place}its cluster is unknown, so its servers are too. Give it the label {kops.CLUSTER} "
                "in metadata.labels, or pass its Cluster document."
            )
        elif group.kops and prune and not group.kops.has_cluster:
            yield (
                f"{group.place}--prune needs its Cluster document, or cluster-wide labels would be stripped. "
                "Add the output of `kops get cluster -o yaml`."
            )
        elif not (group.selects_any or group.faults):
            yield (
                f"{group.place}push needs a selector or names to find its servers. Add `selector: pool=db`, "
                "say, or `names: [db-*]`."
            )


def _unmatched(group: Group, selected: Collection[str]) -> str | None:
    """A pattern may well match nothing while its neighbours do, but a plain name stands for one server."""
    plain = [name for name in group.patterns if set(name).isdisjoint("*?[")]
    names = [name for name in plain if name not in selected] if selected else group.patterns
    if selected and not names:
        return None
    terms = [group.selector.text] if group.selector else []
    if not names:
        old = " If hetzner-k3s is older than 2.2, give the pool include_cluster_name_as_prefix: false."
        return f"{group.place}no server matches {''.join(terms)}.{old if group.wider_selector else ''}"
    return (
        f"{group.place}no server matches {' and '.join([*terms, some([quote(name) for name in names])])}. "
        "For a Robot server, which has no labels, put the group in the config instead."
    )


def other_clusters(servers: Collection[Server], *, any_ours: bool) -> Iterator[Problem]:
    """`servers` match the groups, and are no Nodes of this cluster."""
    names = some([printable(server.name) for server in servers])
    if servers and any_ours:
        yield Problem(
            Reason.NOT_OUR_SERVERS, f"left alone, since they are no Nodes of this cluster: {names}."
        )
    elif servers:
        message = (
            f"the groups select {names}, but none of those is a Node of this cluster. Check the kubeconfig and the "
            "Hetzner token. For a cluster that does not exist yet, add --servers-only."
        )
        yield Problem(Reason.NOTHING_MATCHED, message, "groups")


def _terms_of(group: Group) -> Sequence[Requirement]:
    return group.selector.requirements if group.selector else ()


def refuse_wide_selector(group: Group) -> Group:
    """Refuses the selector that `encode -o groups` widens for an older hetzner-k3s. It can match another cluster."""
    for term in _terms_of(group):
        if term.key == NODE_GROUP and term.operator == "in" and len(term.values) == 2:
            short, long = sorted(term.values, key=len)
            if long.endswith(f"-{short}"):
                fault = (
                    f"{group.place}its selector has two spellings, and {quote(short)} could be another cluster's pool. "
                    f"With --servers-only, keep the spelling that your servers have, such as {NODE_GROUP}={long}."
                )
                return replace(group, faults=(*group.faults, fault))
    return group
