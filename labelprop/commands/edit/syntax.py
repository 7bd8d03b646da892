"""The arguments of `label` and `taint`, in kubectl's syntax."""

from collections.abc import Iterable, Mapping, Sequence

from labelprop.cli.choice import RESOURCES
from labelprop.model.keys import (
    EFFECTS,
    EXCLUDE,
    Key,
    check_node_key,
    check_value,
    excludes,
    parse_label,
    parse_taint,
)
from labelprop.model.objects import Node
from labelprop.model.problems import BadInput
from labelprop.model.text import quote

Edits = Mapping[Key, str | None]
"""The value that each key is to have. None removes it."""

_SYNTAX = {
    "label": "KEY=VALUE to set a label, or KEY- to remove one",
    "taint": "KEY=VALUE:EFFECT to set a taint, or KEY:EFFECT- or KEY- to remove one",
}


def is_done(node: Node, key: Key, value: str | None) -> bool:
    """Whether the Node is as one edit asks. The exclude label is a flag, so its exact value does not matter."""
    if key == EXCLUDE and value is not None:
        return node.excluded == excludes(value)
    return node.get(key) == value


def parse_edits(words: Sequence[str], kind: str, *, chosen: bool = False) -> tuple[list[str], Edits]:
    """Splits the arguments of `label` or `taint` into Nodes and edits. Raises with every fault.

    `chosen` says that an option chooses the Nodes.
    """
    first = next((number for number, word in enumerate(words) if _is_edit(word)), len(words))
    if first == len(words):
        raise BadInput(f"say what to change: {_SYNTAX[kind]}.")
    edits: dict[Key, str | None] = {}
    origin: dict[Key, str] = {}
    faults = []
    for word in words[first:]:
        try:
            if not _is_edit(word):
                raise BadInput(f"{quote(word)} is no change. Name the Nodes first, and then {_SYNTAX[kind]}.")
            parse = _label_edit if kind == "label" else _taint_edit
            for key, value in parse(word):
                check_node_key(key.name)
                check_value(value or "")
                origin.setdefault(key, word)
                if edits.setdefault(key, value) != value:
                    raise BadInput(f"{quote(origin[key])} and {quote(word)} disagree about {key}. Keep one.")
        except BadInput as error:
            faults.append(str(error))
    if faults:
        raise BadInput(*faults)
    # kubectl needs the resource type first, as in `label nodes worker-1 a=b`, so it is accepted here too.
    typed = words[0].lower() in RESOURCES and (chosen or first > 1)
    return list(words[typed:first]), edits


def _is_edit(word: str) -> bool:
    """No Node's name has "=" or ":" in it, or ends in "-"."""
    return "=" in word or ":" in word or word.endswith("-")


def _label_edit(word: str) -> Iterable[tuple[Key, str | None]]:
    if word.rstrip("-").rpartition(":")[2] in EFFECTS and ":" in word:
        raise BadInput(f"{quote(word)} is a taint. Use `labelprop taint` for it.")
    if "=" not in word and word.endswith("-"):
        return [(Key(word[:-1]), None)]
    name, value = parse_label(word)
    if value.endswith("-"):
        raise BadInput(
            f'{quote(word)}: a value cannot end in "-". To remove the label, write {quote(name + "-")}.'
        )
    return [(Key(name), value)]


def _taint_edit(word: str) -> Iterable[tuple[Key, str | None]]:
    if not word.endswith("-"):
        return [parse_taint(word)]
    if ":" in word or "=" in word:  # As in kubectl, a value here is ignored.
        return [(parse_taint(word[:-1])[0], None)]
    return [(Key(word[:-1], effect), None) for effect in EFFECTS]
