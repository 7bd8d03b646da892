"""Label selectors. Hetzner's syntax is a subset of Kubernetes', so one parser reads both."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from labelprop.model.errors import BadInput
from labelprop.model.keys import check_key, check_value
from labelprop.model.text import quote

_WORD = r"[^\s!=<>(),]"
_TERM = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++)(?:
            \s*+(?P<compare>==|=|!=|<|>)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<member>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_INTEGER = re.compile(r"[0-9]{1,18}")
_OPERATORS = {"=": "in", "==": "in", "!=": "notin"}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    @property
    def label(self) -> tuple[str, str] | None:
        """The one label that meets it, if it is of the form key=value."""
        return (self.key, self.values[0]) if self.operator == "in" and len(self.values) == 1 else None

    def accepts(self, value: str | None) -> bool:
        match self.operator:
            case "in":
                return value in self.values
            case "notin":
                return value not in self.values
            case "exists":
                return value is not None
            case "absent":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == ">" else int(value) < bound


@dataclass(frozen=True, slots=True)
class Selector:
    """Requirements that must all hold. With none, it matches everything."""

    text: str = ""
    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 (twice as fast as all(), in our hottest loop)
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return True


def equal_to(labels: Mapping[str, str]) -> Selector:
    """A selector built from values, which are never parsed and so cannot widen it."""
    return Selector(
        ",".join(f"{key}={value}" for key, value in labels.items()),
        tuple(Requirement(key, "in", (value,)) for key, value in labels.items()),
    )


def parse_selector(text: str) -> Selector:
    if not text.strip():
        return Selector()
    requirements = []
    position = 0
    try:
        while term := _TERM.match(text, position):
            requirements.append(_requirement(term))
            if not term["end"]:
                return Selector(text.strip(), tuple(requirements))
            position = term.end()
        raise BadInput('join terms like k=v, k!=v, "k in (a,b)", "k notin (a,b)", k or !k with commas.')
    except BadInput as error:
        raise BadInput(f"{quote(text)} is not a label selector: {error}") from None


def parse_server_selector(text: str) -> Selector:
    selector = parse_selector(text)
    if any(requirement.operator in ("<", ">") for requirement in selector.requirements):
        raise BadInput(f'{quote(text)}: Hetzner\'s selectors have no "<" or ">". Use "k in (a,b)".')
    return selector


def _requirement(term: re.Match[str]) -> Requirement:
    if term["absent"]:
        return Requirement(check_key(term["absent"]), "absent")
    key = check_key(term["key"])
    if term["member"]:
        values = tuple(check_value(value.strip()) for value in term["values"].split(","))
        return Requirement(key, term["member"], values)
    if not term["compare"]:
        return Requirement(key, "exists")
    if term["compare"] in "<>" and not _INTEGER.fullmatch(term["value"]):
        raise BadInput(f"{term['compare']} needs a whole number.")
    return Requirement(key, _OPERATORS.get(term["compare"], term["compare"]), (check_value(term["value"]),))
