"""Reads the config file."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from labelprop.files.document import Reader
from labelprop.files.groups import read_groups
from labelprop.files.text import file_name, read_text
from labelprop.files.wrapped import our_config
from labelprop.files.yaml_tree import MOST_BYTES, Map, Tree, is_null, parse_documents
from labelprop.model.approvals import Approval, parse_approval, parse_day
from labelprop.model.codec import Codec, check_prefix, mapping_faults
from labelprop.model.config import NO_CONFIG, Config
from labelprop.model.groups import Group, entry_faults, node_selector_faults
from labelprop.model.keys import check_key, check_node_key
from labelprop.model.objects import FACTS
from labelprop.model.policy import MaxDisrupted, Policy, WorkloadMode
from labelprop.model.problems import BadInput
from labelprop.model.schedule import Interval, parse_cron, parse_duration
from labelprop.model.selector import parse_server_selector
from labelprop.model.text import did_you_mean, nearest, quote

_DEFAULT = Config()
_PERCENT = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?) ?%")

Setting = Callable[[Reader, Map, str], Any]
"""Reads the value under one key of a mapping, and notes its faults with the reader."""


class Section(NamedTuple):
    settings: Mapping[str, "Setting | Section"]


def read_config(path: Path) -> Config:
    return parse_config(read_text(path, MOST_BYTES), file_name(path))


@lru_cache(maxsize=2)  # `run` reads its config every few seconds.
def parse_config(text: str, name: str) -> Config:
    """`name` stands for the file in messages."""
    documents = parse_documents(text, name)
    if len(documents) == 1 and (inner := our_config(documents[0], name)) is not None:
        documents = inner
    if len(documents) > 1:
        raise BadInput(f"{name}:{documents[1].line}: the config is one document. Remove the `---` above.")
    if (
        not documents
    ):  # As after a failed `encode > labelprop.yaml`. It must not remove what the last config made.
        return NO_CONFIG
    faults: list[str] = []
    [tree] = documents
    found = dict(_read_section(Reader(name, faults=faults), tree, _FILE, (), tree.line))
    policy = Policy(allow=found.get("policy.allow", ()))
    faults += (fault for group in found.get("groups", ()) for fault in node_selector_faults(group, policy))
    if faults:
        by_line = sorted(
            set(faults), key=lambda fault: (int(fault[len(name) + 1 :].partition(":")[0]), fault)
        )
        raise BadInput(*by_line)
    return Config(
        codec=Codec(found.get("prefix", _DEFAULT.codec.prefix), found.get("mappings", {})),
        copy=found.get("copy", {}),
        facts=found.get("facts", {}),
        groups=found.get("groups", ()),
        schedule=found.get("schedule.cron") or found.get("schedule.interval", _DEFAULT.schedule),
        server_selector=found.get("hetzner.labelSelector", _DEFAULT.server_selector),
        budget=found.get("hetzner.budget", _DEFAULT.budget),
        match_names=found.get("hetzner.match") == "name",
        policy=Policy(
            adopt=found.get("policy.existing") != "keep",
            allow=found.get("policy.allow", ()),
            no_execute=found.get("policy.noExecute", False),
            max_disrupted=found.get("policy.maxDisrupted", _DEFAULT.policy.max_disrupted),
            workloads=WorkloadMode(found.get("policy.workloads") or _DEFAULT.policy.workloads),
            approvals=found.get("policy.approve", ()),
        ),
        follow_targets=found.get("loadBalancers.enabled", False),
        drain_cordoned=found.get("loadBalancers.drainCordoned", False),
        digest=hashlib.sha256(json.dumps(tree, sort_keys=True).encode()).hexdigest()[:12],
    )


def read_prefix(reader: Reader, parent: Map, key: str) -> str | None:
    return reader.parsed(parent[key], check_prefix)


def read_mappings(reader: Reader, parent: Map, key: str) -> dict[str, str]:
    mappings = _read_rules(lambda _, name: check_node_key(name), reader, parent, key)
    for alias, fault in mapping_faults(mappings):
        reader.fault(reader.map(parent, key).line_of(alias), fault)
    return mappings


def _read_section(
    reader: Reader, tree: Tree, section: Section, path: tuple[str, ...], line: int
) -> Iterator[tuple[str, Any]]:
    """Each setting that has a value, by its dotted name. One with no value keeps its default."""
    if not isinstance(tree, Map):
        what = ".".join(path) or "the config"
        reader.wrong(tree, f"{what} must be a mapping of settings, one `key: value` a line.", line)
        return
    reader.repeats(tree)
    for key, value in tree.items():
        setting = section.settings.get(key)
        dotted = ".".join((*path, key))
        if setting is None:
            reader.fault(tree.line_of(key), f"there is no setting {quote(dotted)}. {_nearest(key, section)}")
        elif is_null(value):
            continue
        elif isinstance(setting, Section):
            yield from _read_section(reader, value, setting, (*path, key), tree.line_of(key))
        else:
            # A copy without the repeats, which are noted above.
            yield dotted, setting(Reader(reader.file, dotted, reader.faults), Map({key: value}), key)
    if path == ("schedule",) and not any(is_null(tree.get(key)) for key in section.settings):
        reader.fault(tree.line_of("cron"), "schedule: give interval or cron, not both.")


def _nearest(key: str, section: Section) -> str:
    everywhere = {name: name for name in _FILE.settings}
    for name, inner in _FILE.settings.items():
        if isinstance(inner, Section):
            everywhere |= {k: f"{name}.{k}" for k in inner.settings}
    if key not in everywhere and (close := nearest(key, section.settings)):
        return f"Did you mean {quote(close)}?"
    if close := nearest(key.rpartition(".")[2], everywhere, cutoff=0.75):
        return f"Did you mean {quote(everywhere[close])}? Check the indentation."
    return f"The settings here are {', '.join(section.settings)}."


def _scalar(parse: Callable[[str], object]) -> Setting:
    return lambda reader, parent, key: reader.parsed(parent[key], parse)


def _flag(reader: Reader, parent: Map, key: str) -> bool:
    return reader.flag(parent, key, default=False)


def _choice(*choices: str) -> Setting:
    expected = f"this must be {' or '.join(map(repr, choices))}."

    def parse(text: str) -> str:
        if text not in choices:
            raise BadInput(expected + did_you_mean(text, choices))
        return text

    return lambda reader, parent, key: reader.parsed(parent[key], parse, expected)


def _read_rules(check: Callable[[str, str], str], reader: Reader, parent: Map, key: str) -> dict[str, str]:
    """A mapping from names to Node keys."""
    if not isinstance(rules := parent[key], Map):
        reader.wrong(rules, "this must be a mapping, one `key: value` a line.", parent.line_of(key))
        return {}
    reader.repeats(rules)
    found = {}
    for name, value in rules.items():
        rule = Reader(reader.file, f"{reader.whose}.{name}", reader.faults)
        if node_key := rule.parsed(value, partial(check, str(name))):
            found[str(name)] = node_key
    return found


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


def _read_groups(reader: Reader, parent: Map, key: str) -> tuple[Group, ...]:
    groups = read_groups(Reader(reader.file, faults=reader.faults), parent)
    for group in groups:
        reader.faults += [*group.faults, *entry_faults(group.entries)]
        if not (group.selects_any or group.faults):
            reader.faults.append(
                f"{group.place}say which servers it is for. Add a selector, such as "
                '`selector: hcloud/node-group=db`, or names, such as `names: ["db-*"]` (["*"] for all).'
            )
    return tuple(groups)


def _read_allow(reader: Reader, parent: Map, key: str) -> tuple[str, ...]:
    patterns = reader.items(parent, key, '["example.com/*"]')
    return tuple(filter(None, (reader.parsed(pattern, _key_pattern) for pattern in patterns)))


def _read_approvals(reader: Reader, parent: Map, key: str) -> tuple[Approval, ...]:
    example = "{change: team-, until: 2027-01-31}"
    approvals = []
    for entry in reader.maps(parent, key, f"[{example}]"):
        reader.repeats(entry)
        fields = {name for name, value in entry.items() if not is_null(value)}
        if fields != {"change", "until"}:
            message = "an approval has a change and its last day, so that a forgotten one leaves no hole"
            reader.fault(entry.line, f"{message}. Write it as in {example}, with no other field.")
            continue
        approval = reader.parsed(entry["change"], parse_approval)
        until = reader.parsed(entry["until"], parse_day)
        if approval and until:
            approvals.append(approval._replace(until=until))
    return tuple(approvals)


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


_FILE = Section(
    {
        "prefix": read_prefix,
        "mappings": read_mappings,
        "copy": partial(_read_rules, _copy_rule),
        "facts": partial(_read_rules, _fact_rule),
        "groups": _read_groups,
        "schedule": Section({"interval": _scalar(_interval), "cron": _scalar(parse_cron)}),
        "hetzner": Section(
            {
                "labelSelector": _scalar(parse_server_selector),
                "budget": _scalar(_budget),
                "match": _choice("providerID", "name"),
            }
        ),
        "policy": Section(
            {
                "existing": _choice("adopt", "keep"),
                "allow": _read_allow,
                "noExecute": _flag,
                "maxDisrupted": _scalar(_max_disrupted),
                "workloads": _choice("warn", "hold", "ignore"),
                "approve": _read_approvals,
            }
        ),
        "loadBalancers": Section({"enabled": _flag, "drainCordoned": _flag}),
    }
)
