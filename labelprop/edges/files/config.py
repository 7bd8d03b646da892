"""Reads the config file."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.alias_generators import to_camel

from labelprop.core.config import Config
from labelprop.core.errors import BadInput
from labelprop.core.labels.codec import Codec, check_prefix, mapping_faults
from labelprop.core.labels.keys import check_key, check_node_key
from labelprop.core.labels.selector import Selector, parse_server_selector
from labelprop.core.policy import MaxDisrupted, Policy
from labelprop.core.schedule import Cron, Interval, parse_cron, parse_duration
from labelprop.core.text import nearest, printable, quote
from labelprop.edges.files.text import file_name
from labelprop.edges.files.yaml_tree import (
    TEMPLATE,
    UNRENDERED,
    Items,
    Map,
    Text,
    Tree,
    is_null,
    read_documents,
)

_DEFAULT = Config()
_PERCENT = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?) ?%")
_EXPECTED = {
    "model_type": "must be a mapping of settings, one `key: value` a line",
    "dict_type": "must be a mapping, one `key: value` a line",
    "tuple_type": 'must be a list, such as ["example.com/*"]',
    "string_type": "must be one piece of text",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
}

Fault = tuple[int, str]


def _parsed_by(parse: Callable[[str], object]) -> Callable[[object], object]:
    def validate(value: object) -> object:
        if not isinstance(value, str):
            raise ValueError("this must be one piece of text.")
        try:
            return parse(value)
        except BadInput as error:
            raise ValueError(str(error)) from None

    return validate


def _interval(text: str) -> Interval:
    if (seconds := parse_duration(text)) < 0.1:
        raise BadInput(f"{quote(text)} is too short. The least is 100ms.")
    return Interval(seconds)


def _budget(text: str) -> float:
    if (match := _PERCENT.fullmatch(text)) and 1 <= float(match[1]) <= 100:
        return float(match[1]) / 100
    raise BadInput(f"{quote(text)} is not a share of the request limit. Give one from 1% to 100%.")


def _max_disrupted(text: str) -> MaxDisrupted:
    if re.fullmatch("[0-9]{1,9}", text):
        return MaxDisrupted(int(text), percent=False)
    if (match := _PERCENT.fullmatch(text)) and float(match[1]) <= 100:
        return MaxDisrupted(float(match[1]))
    raise BadInput(f"{quote(text)} is neither a number of Nodes, such as 10, nor a percentage up to 100%.")


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[-\w./*?\[\]!]{1,320}", text, re.ASCII):
        raise BadInput(
            f'{quote(text)} can match no key. Give a key or a glob pattern, such as "example.com/*".'
        )
    return text


NodeKey = Annotated[str, AfterValidator(_parsed_by(check_node_key))]
ServerKey = Annotated[str, AfterValidator(_parsed_by(check_key))]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)


class _Schedule(_Section):
    interval: Annotated[Interval | None, PlainValidator(_parsed_by(_interval))] = None
    cron: Annotated[Cron | None, PlainValidator(_parsed_by(parse_cron))] = None


class _Hetzner(_Section):
    label_selector: Annotated[Selector, PlainValidator(_parsed_by(parse_server_selector))] = Selector()
    budget: Annotated[float, PlainValidator(_parsed_by(_budget))] = _DEFAULT.budget


class _Policy(_Section):
    existing: Literal["adopt", "keep"] = "adopt"
    allow: tuple[Annotated[str, AfterValidator(_parsed_by(_pattern))], ...] = ()
    no_execute: bool = False
    max_disrupted: Annotated[MaxDisrupted, PlainValidator(_parsed_by(_max_disrupted))] = MaxDisrupted()


class _LoadBalancers(_Section):
    enabled: bool = False
    drain_cordoned: bool = False


class _File(_Section):
    prefix: Annotated[str, AfterValidator(_parsed_by(check_prefix))] = _DEFAULT.codec.prefix
    mappings: dict[str, NodeKey] = {}
    copies: dict[ServerKey, NodeKey] = Field({}, alias="copy")
    schedule: _Schedule = _Schedule()
    hetzner: _Hetzner = _Hetzner()
    policy: _Policy = _Policy()
    load_balancers: _LoadBalancers = _LoadBalancers()


def read_config(path: Path) -> Config:
    name, documents = file_name(path), read_documents(path)
    if not documents:
        return _DEFAULT
    if len(documents) > 1:
        raise BadInput(f"{name}:{documents[1].line}: the config is one document. Remove the `---` above.")
    tree = documents[0]
    faults = [*_repeated_keys(tree), *_conflicts(tree)]
    try:
        file = _File.model_validate(_settings(tree))
    except ValidationError as error:
        faults += [_explain(tree, detail) for detail in error.errors()]
    if faults:
        raise BadInput(*(f"{name}:{line}: {message}" for line, message in sorted(faults)))
    policy = file.policy
    return Config(
        codec=Codec(file.prefix, file.mappings),
        copy=file.copies,
        policy=Policy(policy.existing == "adopt", policy.allow, policy.no_execute, policy.max_disrupted),
        schedule=file.schedule.cron or file.schedule.interval or _DEFAULT.schedule,
        server_selector=file.hetzner.label_selector,
        budget=file.hetzner.budget,
        follow_targets=file.load_balancers.enabled,
        drain_cordoned=file.load_balancers.drain_cordoned,
    )


def _settings(tree: Tree, section: type[BaseModel] = _File) -> object:
    """The tree without the settings that have no value, which keep their defaults."""
    if not isinstance(tree, Map):
        return tree
    known = _keys(section)
    return {
        key: _settings(value, inner) if (inner := known.get(key)) else value
        for key, value in tree.items()
        if key not in known or not is_null(value)
    }


def _keys(section: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    """A section's keys, each with its own section if it is one."""
    return {
        f"{field.alias}": type(field.default) if isinstance(field.default, _Section) else None
        for field in section.model_fields.values()
    }


def _repeated_keys(tree: Tree) -> Iterator[Fault]:
    if isinstance(tree, Map):
        for key in tree.repeats:
            yield key.line, f"{quote(key)} is given twice. Keep one of them."
        for value in tree.values():
            yield from _repeated_keys(value)


def _conflicts(tree: Tree) -> Iterator[Fault]:
    """Faults between values that are each fine by themselves."""
    schedule, mappings = (
        tree.get(key) if isinstance(tree, Map) else None for key in ("schedule", "mappings")
    )
    if isinstance(schedule, Map) and not any(is_null(schedule.get(key)) for key in ("interval", "cron")):
        yield schedule.line_of("cron"), "schedule: give interval or cron, not both."
    if isinstance(mappings, Map):
        for alias, fault in mapping_faults({k: v for k, v in mappings.items() if isinstance(v, Text)}):
            yield mappings.line_of(alias), f"mappings: {fault}"


def _explain(tree: Tree, detail: Any) -> Fault:
    steps = [step for step in detail["loc"] if step != "[key]"]
    line, names = _line(tree, steps), [step for step in steps if isinstance(step, str)]
    where = printable(".".join(names)) or "the config"
    if detail["type"] == "extra_forbidden":
        return line, f"there is no setting {quote('.'.join(names))}. {_nearest_setting(names)}"
    if isinstance(detail["input"], str) and TEMPLATE.search(detail["input"]):
        return line, f"{where}: {UNRENDERED}"
    if detail["type"] == "value_error":
        return line, f"{where}: {detail['ctx']['error']}"
    return line, f"{where} {_EXPECTED.get(detail['type']) or detail['msg'].replace('Input should', 'must')}."


def _line(tree: Tree, steps: Sequence[str | int]) -> int:
    for step in steps:
        if isinstance(tree, Map) and isinstance(step, str) and step in tree:
            if not isinstance(tree[step], Text) and step == steps[-1]:
                return tree.line_of(step)
            tree = tree[step]
        elif isinstance(tree, Items) and isinstance(step, int):
            tree = tree[step]
    return tree.line


def _nearest_setting(names: Sequence[str]) -> str:
    sections = _keys(_File)
    here = _keys(sections[names[0]] or _File) if len(names) > 1 else sections
    everywhere = {key: f"{name}.{key}" for name, inner in sections.items() if inner for key in _keys(inner)}
    everywhere |= {name: name for name in sections}
    if names[-1] not in everywhere and (close := nearest(names[-1], here)):
        return f"Did you mean {quote(close)}?"
    if close := nearest(names[-1].rpartition(".")[2], everywhere, cutoff=0.75):
        return f"Did you mean {quote(everywhere[close])}? Check the indentation."
    return f"The settings here are {', '.join(here)}."
