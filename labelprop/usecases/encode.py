"""Encodes groups for `encode` and `push`, and tells the user what will not reach the Nodes."""

from collections.abc import Iterable, Sequence

from loguru import logger

from labelprop.core.config import Config
from labelprop.core.editing.encode import encode_groups, group_warnings
from labelprop.core.groups import Group


def encode_and_warn(
    groups: Sequence[Group], config: Config, faults: Iterable[str]
) -> dict[str, dict[str, str]]:
    encoded = encode_groups(groups, config.codec, faults)
    for group in groups:
        for warning in group_warnings(group, config.policy):
            logger.warning(warning)
    return encoded
