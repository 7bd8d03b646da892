"""Compares what a Node should have with what it has, and with what we own of it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from labelprop.model import kops
from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.installation import Installation
from labelprop.model.keys import EXCLUDE, Key, excludes
from labelprop.model.objects import OWNED_ANNOTATION, PAUSED_ANNOTATION, Node, Provider, Server
from labelprop.model.ownership import (
    CORDON,
    DRAIN,
    Claim,
    Claims,
    CorruptOwnership,
    NewerOwnership,
    brake_sources,
    claim_on,
    describe,
    parse_claims,
    rank,
    readable_claims,
    server_key_of,
    server_sources,
)
from labelprop.model.plan import Change, NodePlan, Role
from labelprop.model.policy import Policy, is_startup_taint
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import quote, shorten, some
from labelprop.planning.desired import Desired, Offer, Wanted

Findings = Iterator[Change | Problem]

_LABELS_FIRST = attrgetter("effect", "name")
_NO_CONFIG = Problem(
    Reason.NO_CONFIG, "keys that came from a config stay as they are, since this command has no config."
)


def diff(
    node: Node,
    desired: Desired,
    config: Config,
    server: Server | None,
    installation: Installation,
    *,
    undecided: Callable[[Claim], bool] = lambda _: False,
    lifts_gate: bool = True,
) -> NodePlan:
    """One Node's changes. `undecided` picks the keys of ours that stay because their source could not be read."""
    found: list[Change | Problem] = [*desired.problems]
    try:
        claims = parse_claims(node.owned)
    except NewerOwnership as version:
        return NodePlan(node, server=server).report(Reason.OWNERSHIP_UNREADABLE, newer_ownership(version))
    except CorruptOwnership:
        claims = {}
        found.append(_corrupt_ownership(node, installation))

    # A frozen key stays as it is, since we cannot tell whether it is still asked for, or with which value.
    frozen = {key for key, claim in claims.items() if undecided(claim)} | desired.unclear
    for key, problem in _of_unknown_source(server, desired, claims, config):
        frozen.add(key)
        if problem not in found:
            found.append(problem)
    for_cordon = _is_excluded_for_cordon(node, config)
    if for_cordon and server and (label := kops.label_against_exclusion(server.labels)):
        for_cordon = False
        message = f"it is not excluded for its cordon, since kops-controller would undo that: its server has {label}."
        found.append(Problem(Reason.KEPT, message, str(EXCLUDE)))
    wanted = dict(desired.wanted)
    asked = wanted.pop(EXCLUDE, None)
    if reasons := _exclusion_sources(node, claims.get(EXCLUDE), asked, frozen, config, for_cordon):
        wanted[EXCLUDE] = Wanted("true", reasons)

    refused: set[Key] = set()
    kept: set[Key] = set()
    for key in sorted((wanted.keys() | claims.keys()) - frozen, key=_LABELS_FIRST):
        if want := wanted.get(key):
            is_kops = is_left_to_kops(key, want, node, server)
            refusal = config.policy.refusal(key) or kops.refusal(key, server.labels if server else {})
            if not refusal:
                weaker = desired.weaker_for(key)
                found += _set(key, node.get(key), want, claims.get(key), config.policy, is_kops, weaker)
            elif not _has(node, key, want.value):
                found.append(Problem(Reason.REFUSED, f"{describe(want.sources[0])}: {refusal}", str(key)))
                refused.add(key)
        elif key.is_taint and desired.misspelt and node.get(key) is not None:
            found.append(Problem(Reason.NOT_DECODED, why_taint_stays(key, desired.misspelt[0]), str(key)))
            kept.add(key)
        else:
            found += withdraw(node, key, config.policy, _why_withdrawn(claims[key], server))
    if lifts_gate and node.gated:
        found += _lift_or_keep_gate(node, server, _taints_not_set(desired, refused, config))

    server_id = server.id if server else node.server_id
    changes = tuple(item for item in found if isinstance(item, Change))
    return NodePlan(
        node,
        changes,
        tuple(replace(p, node=node.name, server_id=server_id) for p in found if isinstance(p, Problem)),
        server=server,
        groups=desired.groups,
        undecided=frozenset((frozen - desired.unclear) | kept),
        is_stripped=_is_stripped(changes, claims, desired, frozen | kept),
    )


def _is_stripped(changes: Iterable[Change], claims: Claims, desired: Desired, staying: Iterable[Key]) -> bool:
    """Whether the Node loses a key because a source (its server's labels, or one group) gives it nothing any more."""
    losing = brake_sources(
        s for c in changes if c.is_removal and c.key in claims for s in claims[c.key].sources
    )
    if not losing:
        return False
    offered = [(key, want.sources) for key, want in desired.wanted.items()]
    offered += [(offer.key, (offer.source,)) for offer in desired.outranked]
    offered += [(key, claims[key].sources) for key in staying if key in claims]
    return not losing <= brake_sources(
        source for key, sources in offered if key != EXCLUDE for source in sources
    )


def lift_gate(node: Node, why: str = "start-up gate") -> tuple[Change, ...]:
    return tuple(
        Change(t.key, t.value, None, why=why, role=Role.FIRST_KEY) for t in node.taints if t.key.is_gate
    )


def _lift_or_keep_gate(node: Node, server: Server | None, unset_taints: Collection[str]) -> Findings:
    lifts = lift_gate(node, "start-up gate" if server else "not a Hetzner Cloud server")
    if not unset_taints:
        yield from lifts
        return
    yield from (lift.marked(held=Reason.GATE_HELD) for lift in lifts)
    message = (
        f"it keeps its start-up gate, because a taint cannot be set ({some(unset_taints)}), and other pods would "
        "land here without it. The warning about that taint has the fix."
    )
    yield Problem(Reason.GATE_HELD, message)


def why_taint_stays(key: Key, server_key: str) -> str:
    return (
        f"the taint {key} stays, because the server label {quote(server_key)} may be this taint, misspelt. "
        "Correct or remove that label."
    )


def _taints_not_set(desired: Desired, refused: Iterable[Key], config: Config) -> list[str]:
    """The taints that are asked for and that we cannot set, by key or by server label."""
    keys = (key for key in (*desired.unclear, *refused) if key.is_taint and not is_startup_taint(key))
    return [*map(str, keys), *(quote(key) for key in desired.misspelt if config.codec.looks_like_taint(key))]


def _has(node: Node, key: Key, value: str) -> bool:
    return node.excluded if key == EXCLUDE else node.get(key) == value


def is_control_plane(node: Node, server: Server | None) -> bool:
    has_role = any(name in node.labels for name in kops.CONTROL_PLANE_LABELS)
    return has_role or bool(server and kops.is_control_plane(server.labels))


def is_left_to_kops(key: Key, want: Wanted | None, node: Node, server: Server | None) -> bool:
    """Whether kops has put this key on the server for its own sake. We never take such a key over."""
    return bool(want and want.spelled_by_kops) and kops.depends_on(
        key, control_plane=is_control_plane(node, server)
    )


def _falls_back(claim: Claim, want: Wanted, current: str | None, outranked: Iterable[Offer]) -> bool:
    """Whether the source of a key's value no longer applies, and some other source has another value for it."""
    if current in (None, want.value):
        return False
    return {*want.sources, *(offer.source for offer in outranked)}.isdisjoint(claim.sources)


def withdraw(node: Node, key: Key, policy: Policy, why: str) -> Findings:
    """Removes a key of ours that nothing asks for any more, unless it is protected."""
    current = node.get(key)
    if current is not None and policy.protects(key):
        message = (
            f"{quote(str(key))} is recorded as ours and no longer asked for, but it is protected, "
            "so it stays. Remove it by hand, or add it to policy.allow."
        )
        yield Problem(Reason.REFUSED, message, str(key))
    else:
        yield _removal(key, current, why)


@lru_cache(maxsize=4096)
def _removal(key: Key, current: str | None, why: str) -> Change:
    return Change(key, current, None, why=why)


def newer_ownership(version: NewerOwnership) -> str:
    return (
        f"{OWNED_ANNOTATION} has format {version}, from a newer labelprop, so the Node is left alone. "
        "Upgrade labelprop."
    )


@lru_cache(maxsize=4096)  # A fleet repeats the same few cases.
def _set(
    key: Key,
    current: str | None,
    want: Wanted,
    claim: Claim | None,
    policy: Policy,
    is_kops: bool,
    outranked: tuple[Offer, ...],
) -> tuple[Change | Problem, ...]:
    """Sets or adopts a key that is asked for. With `is_kops`, we add it if it is missing, and never own it."""
    why = ", ".join(want.sources)
    excluded = key == EXCLUDE and excludes(current)
    value = current if excluded else want.value
    ours = claim_on(key, want.value, want.sources)

    if is_kops:
        change = Change(key, current, value if current is None else current, None, f"{why} (left to kops)")
        return (change,) if current is None or claim else ()
    if claim or current is None:
        is_lost = claim is not None and _falls_back(claim, want, current, outranked)
        is_unchanged = (current, claim) == (value, ours)
        return () if is_unchanged else (Change(key, current, value, ours, why, falls_back=is_lost),)
    if excluded and not want.spelled_by_kops:
        # Don't adopt an exclusion that someone else set: removing the server label would end their maintenance.
        return ()
    theirs = f"{key.spell(shorten(current))} was set by someone else"
    if not policy.adopt:
        kept = Problem(Reason.KEPT, f"{theirs}, and stays in spite of {why} (policy.existing).", str(key))
        return () if current == value else (kept,)
    overwritten = Problem(Reason.OVERWRITTEN, f"{theirs}, and is overwritten from {why}.", str(key))
    return (Change(key, current, value, ours, why), *([] if current == value else [overwritten]))


def _is_excluded_for_cordon(node: Node, config: Config) -> bool:
    can_be_drained = node.provider is not Provider.OTHER or config.match_names
    return config.drain_cordoned and (node.cordoned or node.departing) and can_be_drained


def _exclusion_sources(
    node: Node, claim: Claim | None, want: Wanted | None, frozen: set[Key], config: Config, for_cordon: bool
) -> tuple[str, ...]:
    """All that asks for the exclusion: a drain, a cordon, the server or the config. Any one of them keeps it.

    Takes the exclusion out of `frozen` when a drain or a cordon begins or ends.
    """
    # The annotation can keep an exclusion but never make one, or a kubelet could label itself through us.
    recorded = claim.sources if claim and node.excluded else ()
    own = [DRAIN] if DRAIN in recorded else []
    if for_cordon or (CORDON in recorded and not config.exists):
        own.append(CORDON)

    if EXCLUDE not in frozen:
        return tuple(sorted([*own, *(want.sources if want else ())]))
    if not own and (claim is None or server_sources(claim) == claim.sources):
        return ()
    frozen.remove(EXCLUDE)
    return tuple(sorted([*own, *(server_sources(claim) if node.excluded else ())]))


def _of_unknown_source(
    server: Server | None, desired: Desired, claims: Claims, config: Config
) -> Iterator[tuple[Key, Problem]]:
    """Our keys that came from a config when there is none now, or from a server label that no longer decodes."""
    for key, claim in claims.items():
        want = desired.wanted.get(key)
        if not (config.exists or want) and rank(server_sources(claim)):
            yield key, _NO_CONFIG
        # Another spelling may take the key over. A weaker source may not: the unreadable label would beat it.
        if not server or (want and (want.sources == claim.sources or rank(want.sources) == 0)):
            continue
        if sources := [s for s in claim.sources if s in server.labels and not config.codec.key_for(s)]:
            message = (
                f"server label {quote(sources[0])} no longer decodes, so {quote(str(key))} stays as it is. "
                "Restore its alias or prefix in the config, or remove the server label."
            )
            yield key, Problem(Reason.NOT_DECODED, message, sources[0])


def _why_withdrawn(claim: Claim, server: Server | None) -> str:
    if not (sources := server_sources(claim)):
        return "no longer cordoned" if CORDON in claim.sources else "drain lifted by hand"
    server_keys = [key for key in map(server_key_of, sources) if key]
    if not server_keys:
        return f"no longer from {describe(sources[0])}"
    still_there = server and any(key in server.labels for key in server_keys)
    return "no longer asked for" if still_there else "no longer on the server"


def _corrupt_ownership(node: Node, installation: Installation) -> Problem:
    message = (
        f"{OWNED_ANNOTATION} is corrupt, so nothing is removed. The next change writes it afresh; to clear it "
        f"now: {installation.kubectl('annotate', 'node', node.name, f'{OWNED_ANNOTATION}-')}"
    )
    return Problem(Reason.OWNERSHIP_UNREADABLE, message)


def why_untouchable(node: Node) -> str | None:
    """For `drain` and `release`, which change a Node without a diff."""
    if node.paused:
        return f"it is paused, so it is left alone. Remove its annotation {PAUSED_ANNOTATION} first."
    try:
        parse_claims(node.owned)
    except NewerOwnership as version:
        return newer_ownership(version)
    except CorruptOwnership:
        pass
    return None


def under_other_prefix(node: Node, codec: Codec) -> set[str]:
    """The server keys that gave the Node something under another prefix: a sign of the wrong config."""
    sources = {source for claim in readable_claims(node.owned).values() for source in claim.sources}
    spelled = (source for source in sources if server_key_of(source) == source)
    return {key for key in spelled if not (key.startswith(kops.PREFIX) or codec.is_ours(key))}
