"""What a manifest declares through its `cloudLabels`, and whether it is also right for new servers."""

from collections.abc import Iterator
from dataclasses import replace

from labelprop.model import kops
from labelprop.model.codec import Codec
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry, Group, KopsGroup
from labelprop.model.keys import MAX_LENGTH, Key, key_fault
from labelprop.model.policy import is_startup_taint
from labelprop.model.problems import WAY_OUT, Problem, Reason
from labelprop.model.text import first_errors, printable, quote, some
from labelprop.planning.desired import node_value


def with_cloud_labels(group: Group, codec: Codec) -> Group:
    """The group with the cloudLabels that people wrote in our spelling, since its new servers get those too."""
    if not (manifest := group.kops):
        return group
    own = own_entries(group)
    own_keys = {entry.key for entry in own}
    kept = {k: value for k, value in manifest.cloud_labels.items() if k not in manifest.encoded}
    from_cloud_labels = []
    faults = list(group.faults)
    for server_key, value in {**manifest.cluster_cloud_labels, **kept}.items():
        place = manifest.places.get(server_key, group.place)
        try:
            key = codec.decode(server_key) if codec.is_ours(server_key) else None
        except BadInput as error:
            faults.append(f"{place}{quote(server_key)} in cloudLabels: {error}")
            continue
        if key and key not in own_keys:
            from_cloud_labels.append(Entry(key, value, place))
    return replace(
        group,
        entries=(*own, *from_cloud_labels),
        kops=replace(manifest, from_cloud_labels=tuple(from_cloud_labels)),
        faults=tuple(dict.fromkeys(faults)),
    )


def own_entries(group: Group) -> tuple[Entry, ...]:
    """What the group declares as Node labels and taints, without what its cloudLabels add."""
    from_cloud_labels = set(group.kops.from_cloud_labels if group.kops else ())
    return tuple(entry for entry in group.entries if entry not in from_cloud_labels)


def manifest_problems(group: Group, codec: Codec) -> Iterator[Problem]:
    """At most one problem for each reason. The group must come from `with_cloud_labels`."""
    found = {Reason.UNKNOWN_FIELD: list(group.doubts)}
    if manifest := group.kops:
        found[Reason.BAD_FOR_NEW_SERVERS] = list(_bad_for_new_servers(manifest))
        found[Reason.STALE_CLOUD_LABELS] = list(_stale(group, manifest, codec))
        found[Reason.FROM_CLOUD_LABELS] = list(_declared_by_cloud_labels(group, manifest))
    for reason, messages in found.items():
        if messages:
            yield Problem(reason, WAY_OUT.join(first_errors(messages)), group.name)


def _bad_for_new_servers(manifest: KopsGroup) -> Iterator[str]:
    if manifest.spec_taints:
        yield (
            f"{manifest.spec_taints[0].place}with spec.taints, kops cannot create this group's servers at Hetzner. "
            "Move them to spec.kubelet.taints, as `labelprop encode -o kops` does."
        )
    for key, _, place in manifest.node_labels:
        if key_fault(kops.PREFIX + key.name):
            yield (
                f"{place}with kops's own prefix, {quote(key.name)} is no valid label at Hetzner, so kops cannot "
                f"create this group's servers. Shorten it to {MAX_LENGTH - len(kops.PREFIX)} characters, or "
                'put a domain and "/" before it.'
            )


def _stale(group: Group, manifest: KopsGroup, codec: Codec) -> Iterator[str]:
    own = {key: node_value(key, value) for key, value, _ in own_entries(group) if not is_startup_taint(key)}
    stale: set[str] = set()
    spelled: set[Key] = set()
    for server_key, value in {**manifest.cluster_cloud_labels, **manifest.cloud_labels}.items():
        key = codec.key_for(server_key) if codec.is_ours(server_key) else None
        if key and key in own:
            spelled.add(key)
            if node_value(key, value) != own[key]:
                stale.add(server_key)
        elif server_key in manifest.encoded and server_key in manifest.cloud_labels:
            stale.add(server_key)
    # Whoever encodes a manifest may select servers by our spelling, and so needs every key in it.
    lacking = [str(key) for key in own.keys() - spelled] if manifest.encoded else []
    if keys := [quote(key) for key in (*stale, *lacking)]:
        yield (
            f"{group.place}its cloudLabels are stale ({some(keys)}), so new servers would get old labels. "
            "Rewrite them with `labelprop encode -o kops`."
        )


def _declared_by_cloud_labels(group: Group, manifest: KopsGroup) -> Iterator[str]:
    if spelled := [printable(key.spell(value)) for key, value, _ in manifest.from_cloud_labels]:
        yield (
            f"{group.place}cloudLabels also declare {some(spelled, len(spelled))}. "
            "To stop declaring one, delete it from cloudLabels."
        )
