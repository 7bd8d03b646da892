"""Finds a config inside the file where people keep it: Helm values, a ConfigMap, a Secret or a Deployment."""

from collections.abc import Iterator

from labelprop.files import autoscaler
from labelprop.files.yaml_tree import Items, Map, Text, Tree, parse_documents
from labelprop.model.installation import CONFIG_KEY

_VARIABLE = "HCLOUD_CLUSTER_CONFIG"
_OUR_VALUES = (
    ("config",),
    ("data", CONFIG_KEY),
    ("spec", "values", "config"),
    ("spec", "source", "helm", "valuesObject", "config"),
)
"""In the chart's values, in its ConfigMap, in Flux's HelmRelease and in Argo CD's Application."""


def our_config(tree: Tree, name: str) -> list[Tree] | None:
    """The documents of labelprop's config, if this is a file that holds it."""
    if isinstance(tree, Map) and not tree.keys().isdisjoint(
        ("groups", "policy", "mappings", "loadBalancers")
    ):
        return None  # A config that has a stray key. To read only that would drop the rest.
    for path in _OUR_VALUES:
        found: Tree | None = tree
        for key in path:
            found = found.get(key) if isinstance(found, Map) else None
        if isinstance(found, Text):
            return _parse_in_place(found, name)
        if isinstance(found, Map):
            return [found]
    return None


def autoscaler_configs(tree: Tree, name: str) -> Iterator[Tree]:
    """Each is a mapping, or text that is yet to be decoded. No other value, such as a token, is returned."""
    if isinstance(tree, Items):
        for item in tree:
            yield from autoscaler_configs(item, name)
    elif isinstance(tree, Map):
        is_variable = tree.get("name") == _VARIABLE
        for key, value in tree.items():
            if not isinstance(value, Text):
                yield from autoscaler_configs(value, name)
            elif key == "valuesContent" or f'"{autoscaler.POOLS}"' in value:
                # A whole file as text: the values in k3s's HelmChart, or a file in a ConfigMap.
                for inner in _parse_in_place(value, name):
                    is_config = isinstance(inner, Map) and autoscaler.is_autoscalers(inner)
                    yield from [inner] if is_config else autoscaler_configs(inner, name)
            elif (
                value and (key == _VARIABLE or (is_variable and key == "value"))
            ) or autoscaler.is_encoded_config(value):
                yield value


def _parse_in_place(text: Text, name: str) -> list[Tree]:
    """So that messages have the outer file's line numbers. A block starts on the line after its `|`."""
    return parse_documents("\n" * (text.line if text.style == "|" else text.line - 1) + text, name)
