"""What stops a push, and what its user should know before it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from labelprop.core.config import Config
from labelprop.core.groups import Group
from labelprop.core.labels import kops
from labelprop.core.labels.codec import Codec
from labelprop.core.labels.keys import EXCLUDE, NO_EXECUTE
from labelprop.core.model import Server
from labelprop.core.plan import ServerPlan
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
        elif not (group.selects_any or any("selector" in f or "names" in f for f in group.faults)):
            yield (
                f"{group.place}push needs a selector or names to find its servers. Add `selector: pool=db`, "
                "say, or `names: [db-*]`."
            )


def push_problems(
    groups: Sequence[Group],
    encoded: Mapping[str, Mapping[str, str]],
    plans: Sequence[ServerPlan],
    servers: Collection[Server],
    config: Config,
) -> Iterator[Problem]:
    selected: dict[str, set[str]] = defaultdict(set)
    for plan in plans:
        for name in plan.groups:
            selected[name].add(plan.server.name)
    for group in groups:
        if stale := _stale_cloud_labels(group, encoded[group.name], config.codec):
            yield Problem(Reason.STALE_CLOUD_LABELS, stale, group.name)
        if unmatched := _unmatched(group, selected[group.name]):
            yield Problem(Reason.NO_SERVERS, unmatched, group.name)
    for plan in plans:
        for key in plan.spared:
            message = (
                f"{key} stays, since it may be someone's maintenance in progress. To lift it, run "
                f"`labelprop label NODE {EXCLUDE}-`."
            )
            yield Problem(Reason.EXCLUSION_SPARED, message, key, plan.server.name, plan.server.id)
    yield from _brake_notices(plans, servers, config)
    by_kops = {
        c.key.name
        for p in plans
        for c in p.changes
        if c.key.name.startswith(kops.PREFIX) and c.new is not None
    }
    if by_kops:
        message = (
            f"this changes {some([quote(key) for key in by_kops], 3)}. kops-controller copies such a value to the Node "
            "by itself, so none of labelprop's safety rules can hold it."
        )
        yield Problem(Reason.KOPS_WILL_APPLY, message)


def _unmatched(group: Group, selected: Collection[str]) -> str | None:
    """A pattern may well match nothing while its neighbours do, but a plain name stands for one server."""
    names = [
        name
        for name in group.patterns
        if not selected or (set(name).isdisjoint("*?[") and name not in selected)
    ]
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


def _stale_cloud_labels(group: Group, encoded: Mapping[str, str], codec: Codec) -> str | None:
    ours = {k: v for k, v in group.kops.cloud_labels.items() if codec.is_ours(k)} if group.kops else {}
    if not ours or ours == encoded:
        return None
    keys = {quote(key) for key, _ in ours.items() ^ encoded.items()}
    return (
        f"{group.place}its cloudLabels are stale ({some(keys)}), so new servers would get old labels. "
        "Rewrite them with `labelprop encode -o kops`."
    )


def _brake_notices(
    plans: Sequence[ServerPlan], servers: Collection[Server], config: Config
) -> Iterator[Problem]:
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
    limit = config.policy.max_disrupted.of(peers)
    losing = taken_out = 0
    for plan in plans:
        if plan.changes:
            before = desired_by(plan.server.labels, config).wanted
            after = desired_by(plan.labels, config).wanted
            losing += bool(before.keys() - after.keys() - {EXCLUDE})
            taken_out += any(
                key == EXCLUDE or key.effect == NO_EXECUTE for key in after.keys() - before.keys()
            )
    for number, subject, what in (
        (losing, "", "removes labels or taints from"),
        (taken_out, "take-outs", "gives an exclusion or a NoExecute taint to"),
    ):
        if number > limit:
            message = (
                f"this {what} {count(number, 'Node')}, and the brake (policy.maxDisrupted) allows {limit} of {peers}. "
                "They will be held until you approve them. `labelprop plan` then prints how."
            )
            yield Problem(Reason.WILL_BRAKE, message, subject)
