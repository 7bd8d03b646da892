"""Plans the labels of servers that already exist, from the groups that select them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from labelprop.core.errors import BadInput
from labelprop.core.groups import Entry, Group
from labelprop.core.labels import kops
from labelprop.core.labels.codec import Codec
from labelprop.core.labels.keys import EXCLUDE, GATE, Key, excludes
from labelprop.core.model import Server
from labelprop.core.plan import Change
from labelprop.core.planning.desired import node_value
from labelprop.core.text import printable


@dataclass(frozen=True, slots=True)
class ServerPlan:
    server: Server
    groups: tuple[str, ...]
    labels: Mapping[str, str]
    """The whole set, afterwards."""
    spared: tuple[str, ...] = ()
    """Exclusions that the groups would lift, left for want of --force."""

    @property
    def changes(self) -> list[Change]:
        before, after = self.server.labels, self.labels
        keys = sorted({key for key, _ in before.items() ^ after.items()})
        return [Change(Key(key), before.get(key), after.get(key)) for key in keys]


class Pusher:
    """`groups` are pushed. `others` are the rest of the input, whose labels are not for us to prune."""

    def __init__(
        self, groups: Sequence[Group], others: Sequence[Group], codec: Codec, *, prune: bool, force: bool
    ) -> None:
        self._codec, self._prune, self._force = codec, prune, force
        self._pushed = {group.name for group in groups}
        # Indexed by a label that their servers must have, or else every group would be tried on every server.
        self._index: dict[tuple[str, str] | None, list[Group]] = defaultdict(list)
        for group in (*groups, *others):
            if group.selector:
                exact = [
                    (r.key, r.values[0])
                    for r in group.selector.requirements
                    if (r.operator, len(r.values)) == ("in", 1)
                ]
                self._index[exact[-1] if exact else None].append(group)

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
        candidates = [
            group for label in (None, *server.labels.items()) for group in self._index.get(label, ())
        ]
        selecting = [
            group for group in candidates if group.selector and group.selector.matches(server.labels)
        ]
        pushed = sorted(
            (group for group in selecting if group.name in self._pushed), key=lambda group: group.name
        )
        if not pushed:
            return None
        wanted = _merge(pushed)
        meanings = {server_key: _meaning(self._codec, server_key) for server_key in server.labels}
        labels = dict(server.labels) | {self._codec.encode(key): entry.value for key, entry in wanted.items()}
        for server_key, key in meanings.items():
            # Another spelling with another value would clash, and kops-controller would fight us over it.
            if key in wanted and node_value(key, labels[server_key]) != node_value(key, wanted[key].value):
                labels[server_key] = wanted[key].value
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
        declared = {entry.key for group in groups for entry in group.entries}
        cluster_wide = {key for group in groups if group.kops for key in group.kops.cluster_cloud_labels}
        control_plane = kops.is_control_plane(server.labels)
        for server_key, key in meanings.items():
            if key in declared or server_key in cluster_wide:
                continue
            if self._codec.is_ours(server_key) or (
                key and not kops.depends_on(key, control_plane=control_plane)
            ):
                yield server_key


def _meaning(codec: Codec, server_key: str) -> Key | None:
    with suppress(BadInput):
        return codec.decode(server_key)
    return None


def _merge(groups: Sequence[Group]) -> dict[Key, Entry]:
    wanted: dict[Key, tuple[str, Entry]] = {}
    faults = []
    for group in groups:
        for entry in (entry for entry in group.entries if entry.key.name != GATE):
            name, first = wanted.setdefault(entry.key, (group.name, entry))
            if node_value(entry.key, first.value) != node_value(entry.key, entry.value):
                faults.append(
                    f"{entry.place}{entry.key.spell(entry.value)} disagrees with {first.key.spell(first.value)} of "
                    f"group {printable(name)}. Make them agree, or narrow a selector."
                )
    if faults:
        raise BadInput(*faults)
    return {key: entry for key, (_, entry) in wanted.items()}
