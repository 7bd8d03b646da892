"""What stops a push, and what its user should know before it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from labelprop.core.config import Config
from labelprop.core.editing.push import ServerPlan
from labelprop.core.groups import Group
from labelprop.core.labels import kops
from labelprop.core.labels.codec import Codec
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.model import Server
from labelprop.core.planning.desired import desired_by
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import count, quote, some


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
        elif not group.selector and not any("selector" in fault for fault in group.faults):
            yield f"{group.place}push needs a selector to find its servers. Add one, such as `selector: pool=db`."


def push_problems(
    groups: Sequence[Group],
    encoded: Mapping[str, Mapping[str, str]],
    plans: Sequence[ServerPlan],
    servers: Collection[Server],
    config: Config,
) -> Iterator[Problem]:
    used = {name for plan in plans for name in plan.groups}
    for group in groups:
        if stale := _stale_cloud_labels(group, encoded[group.name], config.codec):
            yield Problem(Reason.STALE_CLOUD_LABELS, stale, group.name)
        if group.selector and group.name not in used:
            yield Problem(
                Reason.NO_SERVERS, f"{group.place}no server matches {group.selector.text}.", group.name
            )
    for plan in plans:
        for key in plan.spared:
            message = (
                f"{key} stays, since it may be someone's maintenance in progress. To lift it, add --force."
            )
            yield Problem(Reason.EXCLUSION_SPARED, message, key, plan.server.name, plan.server.id)
    if notice := _brake_notice(plans, servers, config):
        yield Problem(Reason.WILL_BRAKE, notice)


def _stale_cloud_labels(group: Group, encoded: Mapping[str, str], codec: Codec) -> str | None:
    ours = {k: v for k, v in group.kops.cloud_labels.items() if codec.is_ours(k)} if group.kops else {}
    if not ours or ours == encoded:
        return None
    keys = {quote(key) for key, _ in ours.items() ^ encoded.items()}
    return (
        f"{group.place}its cloudLabels are stale ({some(keys)}), so new servers would get old labels. "
        "Rewrite them with `labelprop encode -o kops`."
    )


def _brake_notice(plans: Sequence[ServerPlan], servers: Collection[Server], config: Config) -> str | None:
    """An estimate, since push does not see the cluster: it counts the servers that look like its Nodes."""
    selected = {plan.server.id for plan in plans}
    clusters = {plan.server.labels.get(kops.CLUSTER) for plan in plans} - {None}
    peers = sum(
        server.id in selected
        or (
            server.labels.get(kops.CLUSTER) in clusters
            if clusters
            else any(map(config.codec.is_ours, server.labels))
        )
        for server in servers
    )
    losing = sum(
        bool(
            desired_by(p.server.labels, config).wanted.keys()
            - desired_by(p.labels, config).wanted.keys()
            - {EXCLUDE}
        )
        for p in plans
        if any(change.new is None for change in p.changes)
    )
    if losing <= (limit := config.policy.max_disrupted.of(peers)):
        return None
    return (
        f"this removes labels or taints from {count(losing, 'Node')}, and the brake (policy.maxDisrupted) allows "
        f"{limit} of {peers}. They will be held until you run `labelprop sync --force`."
    )
