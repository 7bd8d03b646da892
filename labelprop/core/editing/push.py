"""Plans the labels of servers that already exist, from the groups that select them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from labelprop.core.editing.encode import without_startup_taints
from labelprop.core.editing.relabel import meaning, relabelled
from labelprop.core.errors import BadInput
from labelprop.core.groups import Entry, Group, GroupIndex
from labelprop.core.labels import kops
from labelprop.core.labels.codec import Codec
from labelprop.core.labels.keys import EXCLUDE, Key, excludes
from labelprop.core.model import Server
from labelprop.core.plan import ServerPlan
from labelprop.core.planning.desired import node_value
from labelprop.core.text import printable


class Pusher:
    """`groups` are pushed. `others` are the rest of the input, whose labels are not for us to prune."""

    def __init__(
        self, groups: Sequence[Group], others: Sequence[Group], codec: Codec, *, prune: bool, force: bool
    ) -> None:
        self._codec = codec
        self._prune = prune
        self._force = force
        self._pushed = {group.name for group in groups}
        self._index = GroupIndex([*groups, *others])

    def plan_all(self, servers: Iterable[Server]) -> list[ServerPlan]:
        """Raises with every disagreement between groups, each named once."""
        plans: list[ServerPlan] = []
        faults: dict[str, Server] = {}
        for server in sorted(servers, key=lambda server: server.name):
            try:
                plans += filter(None, [self.plan(server)])
            except BadInput as error:
                faults = dict.fromkeys(error.messages, server) | faults
        if faults:
            raise BadInput(
                *(f"{fault} Both select server {printable(server.name)}." for fault, server in faults.items())
            )
        return plans

    def plan(self, server: Server) -> ServerPlan | None:
        """None when no pushed group selects it."""
        selecting = self._index.selecting(server.name, server.labels)
        if not (pushed := [group for group in selecting if group.name in self._pushed]):
            return None
        labels = relabelled(server.labels, _merge(pushed), self._codec)
        meanings = {server_key: meaning(server_key, self._codec) for server_key in server.labels}
        if self._prune:
            for server_key in self._undeclared(server, meanings, selecting):
                del labels[server_key]

        exclusions = [server_key for server_key, key in meanings.items() if key == EXCLUDE]
        spared = tuple(k for k in exclusions if excludes(server.labels[k]) and not excludes(labels.get(k)))
        if spared and not self._force:
            labels.pop(self._codec.encode(EXCLUDE), None)
            labels |= {server_key: server.labels[server_key] for server_key in exclusions}
        return ServerPlan(
            server, tuple(group.name for group in pushed), labels, () if self._force else spared
        )

    def _undeclared(
        self, server: Server, meanings: Mapping[str, Key | None], groups: Sequence[Group]
    ) -> Iterator[str]:
        declared = {entry.key for group in groups for entry in _for_servers(group)}
        cluster_wide = {key for group in groups if group.kops for key in group.kops.cluster_cloud_labels}
        control_plane = kops.is_control_plane(server.labels)
        for server_key, key in meanings.items():
            if key in declared or server_key in cluster_wide:
                continue
            if self._codec.is_ours(server_key) or (
                key and not kops.depends_on(key, control_plane=control_plane)
            ):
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
