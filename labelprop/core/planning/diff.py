"""Plans one Node against its server: who owns each key, and what becomes of it."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from labelprop.core.config import Config
from labelprop.core.errors import BadInput
from labelprop.core.labels import kops
from labelprop.core.labels.keys import EXCLUDE, GATE, Key
from labelprop.core.labels.ownership import (
    CORDON,
    DRAIN,
    Claim,
    Claims,
    CorruptOwnership,
    NewerOwnership,
    parse_claims,
    rank,
    server_sources,
)
from labelprop.core.model import OWNED_ANNOTATION, Node, Server
from labelprop.core.plan import Change, NodePlan
from labelprop.core.planning.desired import Desired, Wanted, desired_by
from labelprop.core.policy import Policy
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import quote

Findings = Iterator[Change | Problem]


def plan_node(node: Node, server: Server | None, config: Config) -> NodePlan:
    """With no server to go by, only the exclusions that we make for our own reasons can change."""
    found: list[Change | Problem] = []
    try:
        claims = parse_claims(node.owned)
    except NewerOwnership as version:
        return NodePlan(node).report(Reason.OWNERSHIP_UNREADABLE, newer_ownership(version))
    except CorruptOwnership:
        claims = {}
        found.append(_corrupt_ownership(node))

    wanted: dict[Key, Wanted] = {}
    frozen = set(claims)
    if server:
        asks = desired_by(server.labels, config)
        stranded = dict(_stranded(server, asks, claims, config))
        wanted, frozen = dict(asks.wanted), {*asks.unclear, *stranded}
        found += [*asks.problems, *stranded.values()]
    _add_own_reasons(node, claims.get(EXCLUDE), wanted, frozen, config)

    control_plane = is_control_plane(node, server)
    for key in sorted((wanted.keys() | claims.keys()) - frozen, key=lambda key: (key.effect, key.name)):
        if key in wanted:
            found += _set(node, key, wanted[key], claims.get(key), config.policy, control_plane)
        else:
            found += withdraw(node, key, config.policy, _why_withdrawn(claims[key], server))
    if server:
        found += lift_gate(node)
    return collect(node, found)


def collect(node: Node, found: list[Change | Problem]) -> NodePlan:
    return NodePlan(
        node,
        tuple(item for item in found if isinstance(item, Change)),
        tuple(replace(p, node=node.name, server_id=node.server_id) for p in found if isinstance(p, Problem)),
    )


def lift_gate(node: Node, why: str = "start-up gate") -> tuple[Change, ...]:
    return tuple(Change(t.key, t.value, None, why=why) for t in node.taints if t.key.name == GATE)


def is_control_plane(node: Node, server: Server | None) -> bool:
    return any(name in node.labels for name in kops.CONTROL_PLANE_LABELS) or bool(
        server and kops.is_control_plane(server.labels)
    )


def withdraw(node: Node, key: Key, policy: Policy, why: str) -> Findings:
    """A key of ours that nothing asks for any more."""
    current = node.get(key)
    if current is not None and policy.protects(key):
        message = (
            f"{quote(str(key))} is recorded as ours and no longer asked for, but it is protected, "
            "so it stays. Remove it by hand, or add it to policy.allow."
        )
        yield Problem(Reason.REFUSED, message, str(key))
    else:
        yield Change(key, current, None, why=why)


def newer_ownership(version: NewerOwnership) -> str:
    return (
        f"{OWNED_ANNOTATION} has format {version}, from a newer labelprop, so the Node is left alone. "
        "Upgrade labelprop."
    )


def _set(
    node: Node, key: Key, ask: Wanted, claim: Claim | None, policy: Policy, control_plane: bool
) -> Findings:
    """A key that is asked for."""
    current, why = node.get(key), ", ".join(ask.sources)
    excluded = key == EXCLUDE and node.excluded
    value = current if excluded else ask.value
    ours = Claim(ask.value, ask.sources)

    if refusal := policy.refusal(key):
        if current != value:
            yield Problem(Reason.REFUSED, f"server label {quote(ask.sources[0])}: {refusal}", str(key))
    elif ask.spelled_by_kops and kops.depends_on(key, control_plane=control_plane):
        if current is None or claim:
            yield Change(key, current, value if current is None else current, None, f"{why} (left to kops)")
    elif claim or current is None:
        if (current, claim) != (value, ours):
            yield Change(key, current, value, ours, why)
    elif excluded and not ask.spelled_by_kops:
        return  # Someone's maintenance: were it ours, the server label's end would lift it.
    elif policy.adopt:
        yield Change(key, current, value, ours, why)
        if current != value:
            message = f"{key.spell(current)} was set by someone else, and {why} overwrites it."
            yield Problem(Reason.OVERWRITTEN, message, str(key))
    elif current != value:
        message = (
            f"{key.spell(current)} was set by someone else, and stays in spite of {why} (policy.existing)."
        )
        yield Problem(Reason.KEPT, message, str(key))


def _add_own_reasons(
    node: Node, claim: Claim | None, wanted: dict[Key, Wanted], frozen: set[Key], config: Config
) -> None:
    """A drain and a cordon ask for the exclusion beside the server, and any one of the three keeps it."""
    reasons: tuple[str, ...] = ()
    if config.drain_cordoned and (node.cordoned or node.departing):
        reasons += (CORDON,)
    # The annotation can keep an exclusion but never make one, or a kubelet could label itself through us.
    if claim and DRAIN in claim.sources and node.excluded:
        reasons += (DRAIN,)

    if EXCLUDE in frozen:
        if not reasons and (claim is None or server_sources(claim) == claim.sources):
            return
        frozen.remove(EXCLUDE)
        reasons += server_sources(claim) if node.excluded else ()
    elif EXCLUDE in wanted:
        reasons += wanted[EXCLUDE].sources
    if reasons:
        wanted[EXCLUDE] = Wanted("true", tuple(sorted(reasons)))


def _stranded(server: Server, asks: Desired, claims: Claims, config: Config) -> Iterator[tuple[Key, Problem]]:
    """Our keys whose server label is still there, but means nothing under this config."""
    for key, claim in claims.items():
        sources = [s for s in claim.sources if s in server.labels and not _decodes(s, config)]
        # Another spelling may take the key over. A copy rule may not, since the stranded label would beat it.
        spelled = key in asks.wanted and rank(asks.wanted[key].sources) == 0
        if sources and not spelled:
            message = (
                f"server label {quote(sources[0])} no longer decodes, so {quote(str(key))} stays as it is. "
                "Restore its alias or prefix in the config, or remove the server label."
            )
            yield key, Problem(Reason.STRANDED, message, sources[0])


def _decodes(server_key: str, config: Config) -> bool:
    try:
        return config.codec.read(server_key)[0] is not None
    except BadInput:
        return False


def _why_withdrawn(claim: Claim, server: Server | None) -> str:
    sources = server_sources(claim)
    if not sources:
        return "no longer cordoned" if CORDON in claim.sources else "drain lifted by hand"
    still_there = server and any(source.rpartition(":")[2] in server.labels for source in sources)
    return "no longer asked for" if still_there else "no longer on the server"


def _corrupt_ownership(node: Node) -> Problem:
    message = (
        f"{OWNED_ANNOTATION} is corrupt, so nothing is removed. The next change writes it afresh; to clear it "
        f"now: kubectl annotate node {shlex.quote(node.name)} {OWNED_ANNOTATION}-"
    )
    return Problem(Reason.OWNERSHIP_UNREADABLE, message)
