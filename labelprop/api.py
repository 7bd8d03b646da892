"""The Python API, for programs that create servers. Import these names from `labelprop` itself."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from labelprop.model.config import NO_CONFIG, Config
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry
from labelprop.model.keys import Key
from labelprop.planning.encoding import decode_labels, encode_entries, parse_entries


def encode(
    labels: Mapping[str, str], taints: Iterable[str] = (), config: Config | None = None
) -> dict[str, str]:
    """The server labels that give a Node these labels and taints. Raises `BadInput` with every fault.

    >>> encode({"team": "payments"}, ["dedicated=db:NoSchedule"])
    {'lp.team': 'payments', 'lp-noschedule.dedicated': 'db'}
    """
    is_list = isinstance(taints, Iterable) and not isinstance(taints, str | Mapping)
    taints = list(taints) if is_list else []
    if not is_list or not all(isinstance(taint, str) for taint in taints):
        raise BadInput('taints must be a list of strings, such as ["dedicated=db:NoSchedule"].')
    faults: list[str] = []
    entries = [Entry(Key(name), value) for name, value in _strings(labels, "labels").items()]
    return encode_entries(entries + parse_entries((), taints, faults), _or_default(config).codec, faults)


def decode(
    server_labels: Mapping[str, str], config: Config | None = None
) -> tuple[dict[str, str], list[str]]:
    """The Node labels and taints that these server labels ask for. Other tools' labels are passed over.

    The config's prefix, mappings and `copy` rules count. Its groups and facts need the whole server, and do not.

    >>> decode({"lp.team": "payments", "lp-noschedule.dedicated": "db", "backup": "nightly"})
    ({'team': 'payments'}, ['dedicated=db:NoSchedule'])
    """
    wanted = decode_labels(_strings(server_labels, "server_labels"), _or_default(config)).wanted
    return (
        {key.name: want.value for key, want in wanted.items() if not key.is_taint},
        [key.spell(want.value) for key, want in wanted.items() if key.is_taint],
    )


def load_config(path: str | os.PathLike[str]) -> Config:
    """Reads a config file, for `encode` and `decode`. Raises `BadInput` with the line of each fault."""
    from labelprop.files.config import read_config  # Only this function needs PyYAML.

    return read_config(Path(path))


def _strings(labels: Mapping[str, str], argument: str) -> Mapping[str, str]:
    if not isinstance(labels, Mapping):
        raise BadInput(f'{argument} must be a dict, such as {{"team": "payments"}}.')
    # str() would turn True into "True" and 1.10 into "1.1", which is seldom what was meant.
    if wrong := [
        key for key, value in labels.items() if not (isinstance(key, str) and isinstance(value, str))
    ]:
        raise BadInput(*(f"{argument}[{key!r}]: a key and its value must both be strings." for key in wrong))
    return labels


def _or_default(config: Config | None) -> Config:
    if not isinstance(config, Config | None):
        raise BadInput("config must be what labelprop.load_config(path) returns, or None.")
    return config or NO_CONFIG
