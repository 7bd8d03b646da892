"""Keys of labels, taints and annotations: their syntax, and the few that mean something to us."""

import re
from functools import lru_cache
from typing import NamedTuple

from labelprop.model.errors import BadInput
from labelprop.model.text import did_you_mean, quote

NO_EXECUTE = "NoExecute"
EFFECTS = ("NoSchedule", "PreferNoSchedule", NO_EXECUTE)
ANNOTATION = "annotation"
"""Stands where a taint's key has its effect."""
MAX_LENGTH = 63
RESERVED = "labelprop/"
GATE = "labelprop/uninitialized"
GATES = (GATE, "startup-taint.cluster-autoscaler.kubernetes.io/labelprop")
"""The second is the same gate, spelled so that the cluster autoscaler knows it for a start-up taint."""


class Key(NamedTuple):
    """A place on a Node that holds one value: a label, a taint with its effect, or an annotation."""

    name: str
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.name}:{self.effect}" if self.effect else self.name

    @property
    def is_taint(self) -> bool:
        return self.effect in EFFECTS

    @property
    def is_annotation(self) -> bool:
        return self.effect == ANNOTATION

    @property
    def is_gate(self) -> bool:
        return self.name in GATES and self.is_taint

    @property
    def kind(self) -> str:
        return "taint" if self.is_taint else self.effect or "label"

    def spell(self, value: str) -> str:
        """The key with a value, as kubectl writes it."""
        if self.is_taint:
            return f"{self.name}={value}:{self.effect}" if value else str(self)
        return f"annotation {self.name}={value}" if self.is_annotation else f"{self.name}={value}"


EXCLUDE = Key("node.kubernetes.io/exclude-from-external-load-balancers")

_FALSE = frozenset({"0", "f", "F", "false", "FALSE", "False"})  # Go's strconv.ParseBool
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_CHARACTERS = 'letters and digits, with "-", "_" or "." only between them'


def excludes(value: str | None) -> bool:
    """Whether this value of the exclude label takes a Node out of load balancers."""
    return value is not None and value not in _FALSE


def is_domain(text: str) -> bool:
    return len(text) <= 253 and all(_DNS_LABEL.fullmatch(part) for part in text.split("."))


@lru_cache(maxsize=4096)
def key_fault(name: str) -> str | None:
    """Why this is no label key. Kubernetes and Hetzner share the syntax."""
    domain, slash, last = name.rpartition("/")
    if slash and not is_domain(domain):
        return 'the part before "/" must be a lower-case domain name'
    if len(last) > MAX_LENGTH:
        return f"its name has {len(last)} characters, and the limit is {MAX_LENGTH}"
    return None if _NAME.fullmatch(last) else f"its name must be {_CHARACTERS}"


def check_key(name: str) -> str:
    if fault := key_fault(name):
        raise BadInput(f"{quote(name)} is not a valid key: {fault}.")
    return name


def check_node_key(name: str) -> str:
    if name.startswith(RESERVED):
        raise BadInput(f"{quote(name)} is reserved, like every key under {RESERVED}. Choose another.")
    if name in GATES:
        raise BadInput(f"{quote(name)} is reserved for the start-up gate. Choose another.")
    return check_key(name)


@lru_cache(maxsize=4096)
def check_value(value: str) -> str:
    if len(value) > MAX_LENGTH or (value and not _NAME.fullmatch(value)):
        raise BadInput(f"{quote(value)} is not a valid value: use at most {MAX_LENGTH} {_CHARACTERS}.")
    return value


def parse_label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise BadInput(f"{quote(text)} is not KEY=VALUE. For an empty value, write {quote(text + '=')}.")
    return name, value


def parse_taint(text: str) -> tuple[Key, str]:
    """Split `k=v:Effect`, `k=:Effect` or `k:Effect`."""
    pair, colon, effect = text.rpartition(":")
    if not colon or effect not in EFFECTS:
        raise BadInput(
            f"the taint {quote(text)} has no valid effect: write KEY=VALUE:EFFECT, where EFFECT is "
            f"NoSchedule, PreferNoSchedule or NoExecute.{did_you_mean(effect, EFFECTS)}"
        )
    name, _, value = pair.partition("=")
    return Key(name, effect), value
