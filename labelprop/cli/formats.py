"""Server labels, quoted for the tool that will read them."""

import json
import shlex
from collections.abc import Iterator, Mapping

from labelprop.core.text import printable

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
                yield f"{_yaml_string(name)}:{'' if labels else ' {}'}"
                yield from _indented(_yaml(labels))
        case "terraform":
            yield f"{TERRAFORM_VARIABLE} = {{"
            for name, labels in groups.items():
                yield from _indented(_terraform(_terraform_string(name), labels))
            yield "}"
        case _:
            for name, labels in groups.items():
                # One group alone has no heading, so that `$(labelprop encode ...)` can use it.
                yield from [f"# {printable(name)}"] if len(groups) > 1 else []
                yield from format_labels(labels, output)


def _flags(labels: Labels) -> str:
    return shlex.join(word for key, value in labels.items() for word in ("--label", f"{key}={value}"))


def _yaml(labels: Labels) -> Iterator[str]:
    # Parsers disagree about 1e3, 0o7 and y, so every value is quoted. A key always has our prefix and a mark.
    return (
        f"{key if key[0].isalpha() else _yaml_string(key)}: {_yaml_string(value)}"
        for key, value in labels.items()
    )


def _yaml_string(text: str) -> str:
    return '"' + "".join(_escaped(character) for character in text) + '"'


def _terraform_string(text: str) -> str:
    return _yaml_string(text).replace("${", "$${").replace("%{", "%%{")


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"


def _terraform(name: str, labels: Labels) -> Iterator[str]:
    width = max((len(key) + 2 for key in labels), default=0)
    yield f"{name} = {{{'' if labels else '}'}"
    yield from (
        f"  {_terraform_string(key):{width}} = {_terraform_string(value)}" for key, value in labels.items()
    )
    yield from ["}"] if labels else []


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
