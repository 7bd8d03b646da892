"""Reads the config file. Each key is declared here alone: `make manifests` generates the chart's schema."""

import hashlib
import json
import re
from datetime import date
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from labelprop.files.document import Flag, ListOf, Model, Reader, any_map, checked, choice, parsed
from labelprop.files.groups import KEY_SCHEMA, GroupFields, Mappings, Prefix, read_groups, read_rules
from labelprop.loader import Map, Text, Tree, file_name, parse_documents, parse_in_place, read_text
from labelprop.model.codec import Codec
from labelprop.model.config import NO_CONFIG, Config, Cron, Interval, parse_cron, parse_duration
from labelprop.model.errors import BadInput
from labelprop.model.groups import Group, entry_faults, node_selector_faults
from labelprop.model.installation import CONFIG_KEY
from labelprop.model.keys import check_key, check_node_key
from labelprop.model.objects import FACTS
from labelprop.model.policy import (
    Approval,
    MaxDisrupted,
    Policy,
    WorkloadMode,
    parse_approval,
    parse_day,
    parse_workload_pattern,
)
from labelprop.model.selector import Selector, parse_server_selector
from labelprop.model.text import did_you_mean, first_errors, nearest, quote

_DEFAULT = Config()
_PERCENT = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?) ?%")
_WILDCARD_SCHEMA = {
    "description": "a key such as example.com/team, with one * at most",
    "type": "string",
    "minLength": 1,
    "pattern": "^[-_./A-Za-z0-9]*[*]?[-_./A-Za-z0-9]*$",
}
_CHANGE_PATTERN = (
    "^((annotation:)?[-_./A-Za-z0-9]+-|"
    "[-_./A-Za-z0-9]+(=[-_.A-Za-z0-9]*|(=[-_.A-Za-z0-9]*)?:(NoSchedule|PreferNoSchedule|NoExecute)-?))$"
)
_OUR_VALUES = (
    ("config",),
    ("data", CONFIG_KEY),
    ("spec", "values", "config"),
    ("spec", "source", "helm", "valuesObject", "config"),
)
"""Where people keep the config: the chart's values, its ConfigMap, Flux's HelmRelease and Argo CD's Application."""


def read_config(path: Path) -> Config:
    return parse_config(read_text(path), file_name(path))


@lru_cache(maxsize=2)  # `run` reads its config every few seconds.
def parse_config(text: str, name: str) -> Config:
    """`name` stands for the file in messages."""
    documents = parse_documents(text, name)
    if len(documents) == 1 and (inner := our_config(documents[0], name)) is not None:
        documents = inner
    if len(documents) > 1:
        raise BadInput(f"{name}:{documents[1].line}: the config is one document. Remove the `---` above.")
    # A failed `encode > labelprop.yaml` leaves an empty file. That must not remove what the last config made.
    if not documents:
        return NO_CONFIG
    [tree] = documents
    reader = Reader(name)
    file = reader.read(ConfigFile, tree)
    policy = file.policy.as_policy()
    if file.schedule.cron and file.schedule.interval:
        reader.fault(file.schedule.written.line_of("cron"), "schedule: give interval or cron, not both.")
    for group in file.groups:
        reader.add(group.line, node_selector_faults(group, policy))
    if reader.faults:
        raise BadInput(*first_errors(sorted(reader.lines, key=reader.lines.__getitem__)))
    return Config(
        codec=Codec(file.prefix, file.mappings),
        copy=file.copy_rules,
        facts=file.facts,
        groups=file.groups,
        schedule=file.schedule.cron or file.schedule.interval or _DEFAULT.schedule,
        server_selector=file.hetzner.label_selector,
        budget=file.hetzner.budget,
        match_names=file.hetzner.match == "name",
        policy=policy,
        follow_targets=file.load_balancers.enabled,
        drain_cordoned=file.load_balancers.drain_cordoned,
        digest=hashlib.sha256(json.dumps(tree, sort_keys=True).encode()).hexdigest()[:12],
    )


def _copy_rule(server_key: str, node_key: str) -> str:
    stars = server_key.count("*"), node_key.count("*")
    if stars not in ((0, 0), (1, 1)):
        raise BadInput('a wildcard needs exactly one * on each side, as in "team-*": example.com/team-*.')
    for side, check in ((server_key, check_key), (node_key, check_node_key)):
        example = side.replace("*", "x")
        try:
            check(example)
        except BadInput as error:
            raise BadInput(str(error).replace(quote(example), quote(side))) from None
    return node_key


def _fact_rule(fact: str, node_key: str) -> str:
    if fact not in FACTS:
        hint = ' An entry reads "fact: Node key".' if node_key in FACTS else did_you_mean(fact, FACTS)
        raise BadInput(f"there is no fact {quote(fact)}.{hint} The facts are {', '.join(FACTS)}.")
    return check_node_key(node_key)


def _groups(tree: Tree, reader: Reader) -> tuple[Group, ...]:
    groups = read_groups(any_map(tree, reader), reader)
    for group in groups:
        reader.add(group.line, [*group.faults, *entry_faults(group.entries)])
        if not (group.selects_any or group.faults):
            fault = (
                f"{group.place}say which servers it is for. Add a selector, such as "
                '`selector: hcloud/node-group=db`, or names, such as `names: ["db-*"]` (["*"] for all).'
            )
            reader.add(group.line, [fault])
    return tuple(groups)


def _key_pattern(text: str) -> str:
    if not re.fullmatch(r"[-\w./*?\[\]!]{1,320}", text, re.ASCII):
        raise BadInput(
            f'{quote(text)} can match no key. Give a key or a glob pattern, such as "example.com/*".'
        )
    return text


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


class _Section(Model):
    """The chart says `"15" is not DESCRIPTION`, so a setting's description names the form of its value."""

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def unknown_key(cls, key: str, tree: Map, reader: Reader) -> str:
        everywhere = {name: name for name in ConfigFile.field_keys()}
        for section in ConfigFile.model_fields.values():
            if isinstance(section.default, _Section):
                everywhere |= {name: f"{section.alias}.{name}" for name in section.default.field_keys()}
        if key not in everywhere and (close := nearest(key, cls.field_keys())):
            hint = f"Did you mean {quote(close)}?"
        elif close := nearest(key.rpartition(".")[2], everywhere, cutoff=0.75):
            hint = f"Did you mean {quote(everywhere[close])}? Check the indentation."
        else:
            hint = f"The settings here are {', '.join(cls.field_keys())}."
        return f"there is no setting {quote('.'.join([*reader.path, key]))}. {hint}"


class _Schedule(_Section):
    interval: Annotated[Interval | None, parsed(_interval, pattern="^([0-9.]+(ms|s|m|h))+$")] = Field(
        None, description="a duration with a unit, such as 15s or 1h30m"
    )
    cron: Annotated[Cron | None, parsed(parse_cron, minLength=1)] = Field(
        None, description="a crontab line in UTC, instead of an interval"
    )


class _Hetzner(_Section):
    label_selector: Annotated[Selector, parsed(parse_server_selector)] = Field(
        _DEFAULT.server_selector,
        description="a selector that narrows a project which holds other servers too",
    )
    budget: Annotated[float, parsed(_budget, pattern="^[0-9.]+ ?%$")] = Field(
        _DEFAULT.budget, description="a percentage of the project's hourly request limit, such as 20%"
    )
    match: Annotated[str, choice("providerID", "name")] = Field(
        "providerID", description="what ties a Node to its server"
    )


class _Approval(_Section):
    """It has a last day, so that a forgotten approval leaves no hole."""

    example = "[{change: team-, until: 2027-01-31}]"
    change: Annotated[Approval, parsed(parse_approval, pattern=_CHANGE_PATTERN)] = Field(
        description="a change as kubectl spells it, such as team-, team=data or gpu=true:NoSchedule"
    )
    until: Annotated[date, parsed(parse_day, pattern="^[0-9]{4}-[0-9]{2}-[0-9]{2}(T00:00:00Z)?$")] = Field(
        description="a day such as 2027-01-31"
    )
    harms: ListOf[Annotated[str, parsed(parse_workload_pattern, pattern="^[^/]+/[^/]+/[^/]+$")]] = Field(
        [],
        description="the workloads that it may harm, as KIND/NAMESPACE/NAME",
        examples=["[DaemonSet/pci/agent]"],
    )


class _Policy(_Section):
    existing: Annotated[str, choice("adopt", "keep")] = Field(
        "adopt", description="what becomes of a key that a Node already has"
    )
    allow: ListOf[Annotated[str, parsed(_key_pattern)]] = Field(
        [], description="protected keys that may be managed anyway", examples=['["example.com/*"]']
    )
    no_execute: Flag = Field(False, description="whether NoExecute taints, which evict pods, may be set")
    max_disrupted: Annotated[
        MaxDisrupted,
        parsed(_max_disrupted, type=["integer", "string"], minimum=0, pattern="^([0-9]+|[0-9.]+ ?%)$"),
    ] = Field(_DEFAULT.policy.max_disrupted, description="a number of Nodes, or a percentage such as 30%")
    workloads: Annotated[str, choice(*map(str, WorkloadMode))] = Field(
        _DEFAULT.policy.workloads, description="what becomes of a change that harms a workload"
    )
    approve: ListOf[_Approval] = Field(
        [], description="held changes that may go ahead", examples=[_Approval.example]
    )

    def as_policy(self) -> Policy:
        return Policy(
            adopt=self.existing == "adopt",
            allow=tuple(self.allow),
            no_execute=self.no_execute,
            max_disrupted=self.max_disrupted,
            workloads=WorkloadMode(self.workloads),
            approvals=tuple(
                entry.change._replace(until=entry.until, harms=tuple(entry.harms)) for entry in self.approve
            ),
        )


class _LoadBalancers(_Section):
    enabled: Flag = Field(True, description="whether load balancers' targets follow label changes")
    drain_cordoned: Flag = Field(False, description="whether cordoned and departing Nodes leave the rotation")


_Copy = Annotated[
    dict[str, str],
    checked(
        partial(read_rules, _copy_rule),
        type="object",
        propertyNames=_WILDCARD_SCHEMA,
        additionalProperties=_WILDCARD_SCHEMA,
    ),
]
_Facts = Annotated[
    dict[str, str],
    checked(
        partial(read_rules, _fact_rule),
        type="object",
        properties=dict.fromkeys(FACTS, KEY_SCHEMA),
        additionalProperties=False,
    ),
]
# Each group is read on its own, so that it carries its own faults.
_Groups = Annotated[tuple[Group, ...], checked(_groups, like=dict[str, GroupFields])]


class ConfigFile(_Section):
    """labelprop's config. Every key is optional."""

    prefix: Prefix = Field(
        _DEFAULT.codec.prefix,
        description="up to 32 lower-case letters and digits, with - or . only between them",
    )
    mappings: Mappings = Field({}, description="aliases, each with its Node key")
    copy_rules: _Copy = Field({}, alias="copy", description="existing server keys, each with its Node key")
    facts: _Facts = Field({}, description="facts about a server, each with its Node key")
    groups: _Groups = Field((), description="groups of servers, by name")
    schedule: _Schedule = Field(_Schedule.model_construct(), description="when `run` reads the servers")
    hetzner: _Hetzner = Field(_Hetzner.model_construct(), description="how the Hetzner project is read")
    policy: _Policy = Field(_Policy.model_construct(), description="what may be written")
    load_balancers: _LoadBalancers = Field(
        _LoadBalancers.model_construct(), description="what happens to load balancers' targets"
    )


def our_config(tree: Tree, name: str) -> list[Tree] | None:
    """The documents of labelprop's config, if this is a file that holds it."""
    if isinstance(tree, Map) and tree.keys() & {"groups", "policy", "mappings", "loadBalancers"}:
        return None  # This is the config itself. To read only a stray `config` key would drop the rest.
    for path in _OUR_VALUES:
        found: Tree | None = tree
        for key in path:
            found = found.get(key) if isinstance(found, Map) else None
        if isinstance(found, Text):
            return parse_in_place(found, name)
        if isinstance(found, Map):
            return [found]
    return None
