"""What a server's labels ask of its Node, with every spelling taken together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from labelprop.core import kops
from labelprop.core.codec import UnknownAlias
from labelprop.core.config import Config
from labelprop.core.errors import BadInput
from labelprop.core.keys import EXCLUDE, Key, check_value, excludes
from labelprop.core.ownership import COPY
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import quote


class Ask(NamedTuple):
    value: str
    sources: tuple[str, ...]

    @property
    def spelled_by_kops(self) -> bool:
        return any(source.startswith(kops.PREFIX) for source in self.sources)


@dataclass(frozen=True, slots=True)
class Asks:
    wanted: Mapping[Key, Ask]
    unclear: frozenset[Key]
    """Keys that the server names without one valid value. The Node keeps what it has."""
    decoded: frozenset[str]
    """The server keys that name some Node key."""
    problems: tuple[Problem, ...]

    @property
    def used(self) -> set[str]:
        """The server keys that ask for something."""
        return {source.removeprefix(COPY) for ask in self.wanted.values() for source in ask.sources}


def node_value(key: Key, value: str) -> str | None:
    """What a server's value means. The exclude label is a flag, and false does not ask for it."""
    if key == EXCLUDE:
        return "true" if excludes(value) else None
    return value


def read_asks(labels: Mapping[str, str], config: Config) -> Asks:
    spelled, problems = _decode(labels, config)
    copied: dict[Key, dict[str, str]] = {}
    for server_key, name in config.copy.items():
        if server_key in labels:
            copied.setdefault(Key(name), {})[COPY + server_key] = labels[server_key]

    wanted, unclear = {}, set()
    for key, values in (copied | spelled).items():
        sources = tuple(sorted(values))
        try:
            meanings = {node_value(key, check_value(value)) for value in values.values()}
        except BadInput as error:
            unclear.add(key)
            problems.append(_label_problem(Reason.INVALID_LABEL, sources[0], str(error)))
            continue
        if len(meanings) > 1:
            unclear.add(key)
            problems.append(_clash(key, values))
        elif (value := meanings.pop()) is not None:
            wanted[key] = Ask(value, sources)
    decoded = frozenset(source for values in spelled.values() for source in values)
    return Asks(wanted, frozenset(unclear), decoded, tuple(problems))


def _decode(labels: Mapping[str, str], config: Config) -> tuple[dict[Key, dict[str, str]], list[Problem]]:
    spelled: dict[Key, dict[str, str]] = {}
    problems = []
    for server_key, value in labels.items():
        try:
            key, meant = config.codec.read(server_key)
        except BadInput as error:
            reason = Reason.UNKNOWN_ALIAS if isinstance(error, UnknownAlias) else Reason.INVALID_LABEL
            problems.append(_label_problem(reason, server_key, str(error)))
            continue
        if key:
            spelled.setdefault(key, {})[server_key] = value
        if meant and server_key not in config.copy:
            effect = f"this sets the plain key {quote(key.name)}" if key else "this is ignored"
            message = f"{effect}. Did you mean {quote(meant)}?"
            problems.append(_label_problem(Reason.NEAR_MISS, server_key, message))
    return spelled, problems


def _label_problem(reason: Reason, server_key: str, message: str) -> Problem:
    return Problem(reason, f"server label {quote(server_key)}: {message}", server_key)


def _clash(key: Key, values: Mapping[str, str]) -> Problem:
    sides = " and ".join(quote(f"{source}={value}") for source, value in sorted(values.items()))
    message = (
        f"the server labels {sides} disagree about {key}, so the Node keeps what it has. "
        "Give them one value, or remove one of them."
    )
    return Problem(Reason.CLASH, message, str(key))
