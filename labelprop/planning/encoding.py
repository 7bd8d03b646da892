"""From labels, taints and groups to server labels, and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from labelprop.model.codec import Codec, KeyTooLong
from labelprop.model.config import Config
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry, Group, entry_faults
from labelprop.model.keys import Key, check_node_key, parse_label, parse_taint
from labelprop.model.policy import Policy, is_startup_taint
from labelprop.model.problems import Reason
from labelprop.model.text import quote, some, yaml_word
from labelprop.planning.desired import Desired, desired_by


def encode_groups(
    groups: Sequence[Group], codec: Codec, faults: Iterable[str] = ()
) -> dict[str, dict[str, str]]:
    """Each group's server labels. Raises with `faults` and every fault of the groups, all in one go."""
    return _encode([without_startup_taints(group) for group in groups], codec, faults)


def encode_entries(entries: Sequence[Entry], codec: Codec, faults: Iterable[str] = ()) -> dict[str, str]:
    """The server labels for what was asked for one by one. Unlike in a group, no taint is skipped."""
    return _encode([Group("", tuple(entries))], codec, faults)[""]


def decode_labels(labels: Mapping[str, str], config: Config, faults: Iterable[str] = ()) -> Desired:
    """What server labels ask for. Raises with `faults` and every label that cannot be read."""
    desired = desired_by(labels, config)
    if messages := [*faults, *(p.message for p in desired.problems if p.reason is not Reason.NEAR_MISS)]:
        raise BadInput(*messages)
    return desired


def printable_groups(groups: Sequence[Group], faults: Iterable[str] = ()) -> list[Group]:
    """The groups as a config can hold them. Raises like `encode_groups`, but no key is too long here."""
    messages = list(faults)
    kept = [without_startup_taints(group) for group in groups]
    for group in kept:
        messages += [*group.faults, *entry_faults(group.entries)]
        # Printed as text, a value with a comma in it would read back as another selector.
        if group.kops and group.selector:
            terms = group.selector.requirements
            messages += entry_faults(Entry(Key(term.key), term.values[0], group.place) for term in terms)
    if messages:
        raise BadInput(*dict.fromkeys(messages))
    return kept


def parse_entries(labels: Iterable[str], taints: Iterable[str], faults: list[str]) -> list[Entry]:
    """Labels and taints as kubectl writes them. What is wrong is added to `faults`."""
    entries = []
    for parse, texts in ((_label, labels), (_taint, taints)):
        for text in texts:
            try:
                entries.append(parse(text))
            except BadInput as error:
                faults.append(str(error))
    return entries


def without_startup_taints(group: Group) -> Group:
    """The kubelet registers these. If we managed one, we would put it back each time its owner lifted it."""
    return replace(group, entries=tuple(e for e in group.entries if not is_startup_taint(e.key)))


def group_warnings(group: Group, policy: Policy, *, encoded: bool = True) -> Iterator[str]:
    """What is left out of a group, and what is valid here but will not work later."""
    if encoded and (annotations := [quote(e.key.name) for e in group.entries if e.key.is_annotation]):
        yield (
            f"{group.place}left out its annotations ({some(annotations, len(annotations))}), since a server "
            "cannot carry any. To set them, put the group in the config."
        )
    for key, _, place in group.entries:
        if key.is_gate or key.is_annotation:
            continue
        if is_startup_taint(key):
            yield f"{place}skipped {key}, a start-up taint: the kubelet sets it, and its owner lifts it once."
        elif refusal := policy.refusal(key):
            yield f"{place}sync will refuse this: {refusal}"


def _encode(groups: Sequence[Group], codec: Codec, faults: Iterable[str]) -> dict[str, dict[str, str]]:
    messages = list(faults)
    too_long: dict[str, Key] = {}
    encoded: dict[str, dict[str, str]] = {}
    for group in groups:
        messages += [*group.faults, *entry_faults(group.entries)]
        labels = encoded[group.name] = {}
        for key, value, place in (entry for entry in group.entries if not entry.key.is_annotation):
            try:
                labels[codec.encode(key)] = value
            except KeyTooLong as error:
                too_long[f"{place}{error}"] = key
            except BadInput as error:
                messages.append(f"{place}{error}")
    if too_long:
        *others, last = too_long
        messages += [*others, f"{last}\n{_alias_advice(list(too_long.values()), codec)}"]
    if messages:
        raise BadInput(*dict.fromkeys(messages))
    return encoded


def _label(text: str) -> Entry:
    name, value = parse_label(text)
    return Entry(Key(name), value)


def _taint(text: str) -> Entry:
    key, value = parse_taint(text)
    if key.is_gate:  # A file may list the gate for the tool that creates servers. An argument may not.
        check_node_key(key.name)
    return Entry(key, value)


def _alias_advice(keys: Sequence[Key], codec: Codec) -> str:
    aliases = codec.suggest_aliases(keys)
    has_alias = any(key.name in codec.mappings.values() for key in keys)
    replacing = " in place of any that it has" if has_alias else ""
    lines = "".join(f"\n    {yaml_word(alias)}: {name}" for alias, name in aliases.items())
    return (
        f"  1. Add the mappings below to your config, to give each long key an alias{replacing}.\n"
        "  2. Install that config. With Helm, and the chart and version that you run:\n"
        '       helm upgrade labelprop "$CHART" --version "$VERSION" -n kube-system --reset-then-reuse-values '
        "--set-file config=labelprop.yaml\n"
        '     Without Helm, put it in the ConfigMap "labelprop".\n'
        "  3. Run this command again. `encode` and `push --servers-only` do not read the installed config, so give "
        "them `--config labelprop.yaml`.\n\n"
        f"  mappings:{lines}\n"
    )
