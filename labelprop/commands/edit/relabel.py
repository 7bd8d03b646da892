"""The edit of one server's labels, which `push`, `label` and `taint` share."""

from collections.abc import Mapping
from contextlib import suppress

from labelprop.model import kops
from labelprop.model.codec import Codec
from labelprop.model.keys import Key
from labelprop.model.objects import Node
from labelprop.model.ownership import readable_claims, server_key_of
from labelprop.model.problems import BadInput
from labelprop.planning.desired import node_value


def meaning(server_key: str, codec: Codec) -> Key | None:
    """The Node key that a server key spells, if it is one that we can read."""
    with suppress(BadInput):
        return codec.read(server_key)[0]
    return None


def under_other_prefix(node: Node, codec: Codec) -> set[str]:
    """The server keys that gave the Node something under another prefix: a sign of the wrong config."""
    sources = {source for claim in readable_claims(node.owned).values() for source in claim.sources}
    spelled = (source for source in sources if server_key_of(source) == source)
    return {key for key in spelled if not (key.startswith(kops.PREFIX) or codec.is_ours(key))}


def relabelled(labels: Mapping[str, str], edits: Mapping[Key, str | None], codec: Codec) -> dict[str, str]:
    """A server's labels with these Node keys set, or removed where the value is None, in every spelling."""
    after = dict(labels) | {codec.encode(key): value for key, value in edits.items() if value is not None}
    for server_key in labels:
        if (key := meaning(server_key, codec)) is None or key not in edits:
            continue
        if (value := edits[key]) is None:
            del after[server_key]
        elif node_value(key, after[server_key]) != node_value(key, value):
            # Another spelling with another value would clash, and kops-controller would fight us over it.
            after[server_key] = value
    return after
