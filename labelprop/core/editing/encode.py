"""The server labels that groups come to."""

from collections.abc import Iterable, Iterator, Sequence

from labelprop.core.errors import BadInput
from labelprop.core.groups import Group
from labelprop.core.labels import kops
from labelprop.core.labels.codec import Codec, KeyTooLong
from labelprop.core.labels.keys import GATE, MAX_LENGTH, Key, check_value, key_fault
from labelprop.core.policy import Policy
from labelprop.core.text import quote


def encode_groups(
    groups: Sequence[Group], codec: Codec, faults: Iterable[str] = ()
) -> dict[str, dict[str, str]]:
    """Each group's server labels. Raises with `faults` and every fault of the groups, all in one go."""
    messages, too_long = list(faults), []
    encoded: dict[str, dict[str, str]] = {}
    for group in groups:
        messages += group.faults
        labels = encoded[group.name] = {}
        for key, value, place in group.entries:
            # The kubelet registers it; a server label could never lift it.
            if key.effect and key.name == GATE:
                continue
            try:
                check_value(value)
            except BadInput as error:
                messages.append(f"{place}{quote(key.name)}: {error}")
            try:
                server_key = codec.encode(key)
                if labels.setdefault(server_key, value) != value:
                    values = f"{quote(labels[server_key])} and {quote(value)}"
                    messages.append(f"{place}the {key.kind} {key} is given as both {values}. Keep one.")
            except BadInput as error:
                too_long += [key] if isinstance(error, KeyTooLong) else []
                messages.append(f"{place}{error}")
    if too_long:
        messages.append(_alias_advice(too_long, codec))
    if messages:
        raise BadInput(*dict.fromkeys(messages))
    return encoded


def group_warnings(group: Group, policy: Policy) -> Iterator[str]:
    """What is valid here, but will not work later."""
    for key, _, place in group.entries:
        if key.name != GATE and (refusal := policy.refusal(key)):
            yield f"{place}sync will refuse this: {refusal}"
    for key, _, place in group.kops.node_labels if group.kops else ():
        if key_fault(kops.PREFIX + key.name):
            yield (
                f"{place}with kops's own prefix, {quote(key.name)} is no valid label at Hetzner, so kops cannot "
                f"create this group's servers. Shorten it to {MAX_LENGTH - len(kops.PREFIX)} characters, or "
                'put a domain and "/" before it.'
            )


def _alias_advice(keys: Sequence[Key], codec: Codec) -> str:
    aliases = codec.suggest_aliases(keys)
    replacing = (
        " in place of any that it has" if any(key.name in codec.mappings.values() for key in keys) else ""
    )
    lines = "".join(f"\n    {_yaml_word(alias)}: {name}" for alias, name in aliases.items())
    return f"give each long key an alias in your config{replacing}:\n\n  mappings:{lines}\n"


def _yaml_word(alias: str) -> str:
    """Our config reads any plain word as text, but a Helm values file does not."""
    return alias if alias[0].isalpha() and len(alias) > len("false") else f'"{alias}"'
