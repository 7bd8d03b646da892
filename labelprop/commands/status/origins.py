"""Where each of a Node's values comes from, and which of its server's labels ask for nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from labelprop.commands.edit.hand_edits import value_on
from labelprop.model.keys import Key
from labelprop.model.objects import Node
from labelprop.model.ownership import CORDON, DRAIN, FROM_CONFIG, GROUP, Claim, claim_on, readable_claims
from labelprop.model.text import shorten
from labelprop.planning.desired import Offer, node_value, offers_for
from labelprop.planning.match import Unmatched, Why
from labelprop.planning.snapshot import Snapshot


class Origin(NamedTuple):
    """One key of a Node."""

    key: Key
    value: str | None
    recorded: tuple[str, ...]
    """Its sources when we last wrote it. Someone else's key has none."""
    given_by: tuple[str, ...]
    """For a key of ours, the sources that give this very value now."""
    in_words: str

    def __str__(self) -> str:
        return f"{self.key} (absent)" if self.value is None else self.key.spell(shorten(self.value))

    def json(self) -> dict[str, object]:
        return {
            **key_json(self.key),
            "value": self.value,
            "sources": self.recorded,
            "givenBy": self.given_by,
        }


def key_json(key: Key) -> dict[str, object]:
    return {"kind": key.kind, "key": key.name, "effect": key.effect if key.is_taint else None}


def origins(node: Node, seen: Snapshot) -> Iterator[Origin]:
    """The Node's keys, ours first."""
    claims = readable_claims(node.owned)
    offers = offers_for(node, seen.server_of(node), seen.config)
    for key in sorted(claims, key=_labels_first):
        yield _of_ours(node, key, claims[key], [offer for offer in offers if offer.key == key], seen)
    keys = {*map(Key, node.labels), *(taint.key for taint in node.taints)}
    for key in sorted(keys - claims.keys(), key=_labels_first):
        yield Origin(
            key, node.get(key), (), (), "labelprop's start-up gate" if key.is_gate else "someone else"
        )


def _labels_first(key: Key) -> tuple[str, str]:
    return key.effect, key.name


def _of_ours(node: Node, key: Key, claim: Claim, offers: list[Offer], seen: Snapshot) -> Origin:
    """`offers` has what each source gives for this key."""
    value = value_on(node, key)
    if value is None:
        return Origin(key, node.get(key), claim.sources, (), "someone else, who took it off the Node")
    is_as_we_wrote = claim_on(key, value, claim.sources) == claim
    agreeing = [offer.source for offer in offers if node_value(key, offer.value) == value]
    still_giving = [
        source
        for source in claim.sources
        if source in agreeing or (is_as_we_wrote and not _can_be_checked(source, node, seen))
    ]
    given_by = tuple(still_giving or agreeing)
    if given_by:
        in_words = ", ".join(given_by)
    elif is_as_we_wrote:
        now = {offer.source: f" (now {shorten(offer.value or 'empty')})" for offer in offers}
        in_words = "formerly " + ", ".join(source + now.get(source, "") for source in claim.sources)
    else:
        in_words = "someone else, who changed it on the Node"
    return Origin(key, node.get(key), claim.sources, given_by, in_words)


def _can_be_checked(source: str, node: Node, seen: Snapshot) -> bool:
    """Whether we have read what this source gives. If not, we must trust the Node's ownership record."""
    if source in (DRAIN, CORDON) or (source.startswith(FROM_CONFIG) and not seen.config.exists):
        return False
    match = seen.matches[node.name]
    return not isinstance(match, Unmatched) or (match.why is Why.NOT_CLOUD and source.startswith(GROUP))


def unused_labels(node: Node, seen: Snapshot) -> tuple[list[str], dict[str, str]]:
    """The server labels that ask for nothing and select no group, and why a wildcard has skipped some of them."""
    server = seen.server_of(node)
    labels = server.labels if server else {}
    desired = seen.desired(node)
    groups = [group for group in seen.config.groups if group.name in desired.groups]
    used = desired.used | {term.key for g in groups if g.selector for term in g.selector.requirements}
    unused = [f"{key}={labels[key]}" for key in sorted(labels.keys() - used)]
    return unused, {key: why for key, why in desired.skipped if key not in used}
