"""Which of a Node's labels and taints belong in an export, and why the others do not."""

from collections.abc import Sequence
from dataclasses import dataclass

from labelprop.model.keepers import keeper_of
from labelprop.model.keys import EXCLUDE, Key, excludes
from labelprop.model.ownership import Claim, describe, is_spelled, rank, server_sources
from labelprop.model.policy import Policy, is_short_lived_taint, is_startup_taint
from labelprop.planning.desired import Wanted


@dataclass(frozen=True, slots=True)
class Candidate:
    """A label or taint on a Node."""

    key: Key
    value: str
    claim: Claim | None
    wanted: Wanted | None
    """What its server and the config ask for now."""
    is_left_to_kops: bool
    keeper: str | None = None
    """The program that lists it as its own."""

    @property
    def is_spelled(self) -> bool:
        """Whether we own it through a server label in our spelling or kops's."""
        return is_spelled(self.claim)


def why_left_out(candidate: Candidate, policy: Policy, patterns: Sequence[str]) -> str | None:
    """`patterns` are those of `--key`. A wildcard picks a controller's keys too.

    An exclusion, a short-lived taint and a key that the config gives are picked only by their exact name.
    """
    key = candidate.key
    named = candidate.key.name in patterns
    if is_startup_taint(key):
        return "a start-up taint, which its owner lifts only once"
    if key == EXCLUDE and not excludes(candidate.value):
        return "it excludes nothing, and a server cannot ask for that"
    if is_short_lived_taint(key) and not (named or candidate.is_spelled):
        return "a short-lived taint, which says what is happening to the Node now"
    if policy.protects(key):
        return "protected (see policy.allow)"
    if policy.refusal(key):
        return "it evicts pods; to manage it, set policy.noExecute: true and export again"
    if candidate.is_left_to_kops:
        return "kops depends on it"
    if named:
        return None
    if key == EXCLUDE:
        return "an exclusion from load balancers, which may be someone's maintenance"
    if source := _config_source(candidate):
        return f"the config gives it, through {describe(source)}"
    keeper = None if patterns or candidate.is_spelled else candidate.keeper or keeper_of(key.name)
    return f"{keeper} keeps it" if keeper else None


def _config_source(candidate: Candidate) -> str | None:
    """A server label would outrank the config for good, and so freeze a fact or a group's value."""
    wanted = candidate.wanted
    sources = server_sources(candidate.claim)
    if candidate.is_spelled or (wanted and not rank(wanted.sources)):
        return None
    if sources:
        return sources[0]
    return wanted.sources[0] if wanted and wanted.value == candidate.value else None
