"""Server labels and groups, quoted for the tool that will read them."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from labelprop.model.groups import Group
from labelprop.model.keys import Key
from labelprop.model.text import printable, yaml_string, yaml_word

Labels = Mapping[str, str]

TERRAFORM_VARIABLE = "server_labels"


def format_labels(labels: Labels, output: str) -> Iterator[str]:
    match output:
        case "json":
            yield json.dumps(labels, indent=2)
        case "yaml":
            yield from _yaml(labels) if labels else ["{}"]
        case "hcloud":
            yield _flags(labels)
        case "terraform":
            yield from _terraform(TERRAFORM_VARIABLE, labels)
        case _:
            yield from (f"{key}={value}" for key, value in labels.items())


def format_groups(groups: Mapping[str, Labels], output: str) -> Iterator[str]:
    match output:
        case "json":
            yield json.dumps(groups, indent=2)
        case "yaml":
            for name, labels in groups.items():
                yield f"{yaml_string(name)}:{'' if labels else ' {}'}"
                yield from _indented(_yaml(labels))
        case "terraform":
            yield f"{TERRAFORM_VARIABLE} = {{"
            for name, labels in groups.items():
                yield from _indented(_terraform(_terraform_string(name), labels))
            yield "}"
        case _:
            for name, labels in groups.items():
                # One group alone has no heading, so that `$(labelprop encode ...)` can use it.
                if len(groups) > 1:
                    yield f"# {printable(name)}"
                yield from format_labels(labels, output)


def format_groups_file(
    groups: Sequence[Group],
    prefix: str = "",
    mappings: Labels | None = None,
    notes: Mapping[tuple[str, Key | None], str] = {},
) -> Iterator[str]:
    """YAML that reads the same in a file for `-f`, in the config and in Helm values."""
    if prefix:
        yield f"prefix: {yaml_string(prefix)}"
    yield from _block("mappings", _yaml(mappings or {}))
    yield "groups:" if groups else "groups: {}"
    for group in groups:
        if note := notes.get((group.name, None)):
            yield f"  # {printable(note)}"
        name = yaml_word(group.name)
        yield from _indented(_block(name, _group(group, notes)) or [f"{name}: {{}}"])


def _group(group: Group, notes: Mapping[tuple[str, Key | None], str]) -> Iterator[str]:
    if group.selector:
        yield f"selector: {yaml_string(group.selector.text)}"
    yield from _block("names", (f"- {yaml_string(name)}" for name in group.names))
    values = {entry.key: entry.value for entry in group.entries}
    labels = {k.name: v for k, v in values.items() if not k.effect}

    def noted(line: str, key: Key) -> str:
        return f"{line}  # {printable(note)}" if (note := notes.get((group.name, key))) else line

    yield from _block("labels", map(noted, _yaml(labels), map(Key, labels)))
    yield from _block(
        "taints", (noted(f"- {yaml_string(k.spell(v))}", k) for k, v in values.items() if k.is_taint)
    )
    yield from _block("annotations", _yaml({k.name: v for k, v in values.items() if k.is_annotation}))


def _block(key: str, lines: Iterable[str]) -> list[str]:
    """Nothing, when there is nothing under the key."""
    inner = list(_indented(lines))
    return [f"{key}:", *inner] if inner else []


def _flags(labels: Labels) -> str:
    return shlex.join(word for key, value in labels.items() for word in ("--label", f"{key}={value}"))


def _yaml(labels: Labels) -> Iterator[str]:
    # Parsers disagree about 1e3, 0o7 and y, so every value is quoted.
    return (f"{yaml_word(key)}: {yaml_string(value)}" for key, value in labels.items())


def _terraform_string(text: str) -> str:
    return yaml_string(text).replace("${", "$${").replace("%{", "%%{")


def _terraform(name: str, labels: Labels) -> Iterator[str]:
    width = max((len(key) + 2 for key in labels), default=0)
    yield f"{name} = {{{'' if labels else '}'}"
    yield from (
        f"  {_terraform_string(key):{width}} = {_terraform_string(value)}" for key, value in labels.items()
    )
    if labels:
        yield "}"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
