"""Reads the objects of other programs that select Nodes, by the rows of `OTHER_KINDS`.

Nothing here fails a pass. A kind that cannot be listed, or an object that cannot be parsed, is left out and named.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from labelprop.kube.api import DISCOVERY, Api, Resource
from labelprop.kube.pod_specs import label_selector, node_selector, parse_choice
from labelprop.kube.workloads import ListKind, read_workloads, workload_name
from labelprop.model.errors import ApiFailure
from labelprop.model.other_kinds import OTHER_KINDS, OtherKind, Syntax
from labelprop.model.text import printable
from labelprop.model.workloads import NO_NAMESPACE, Choice, OtherObject, Term, WorkloadName, Workloads
from labelprop.shapes import Json, WrongShape, field, inner

_BY_NAME = {(kind.group, kind.kind): kind for kind in OTHER_KINDS}
_PAGE_SIZE = 50
"""A page is parsed whole, and these objects can be as large as pods."""
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
_WORD_THAT_IS_NO_CALL = re.compile(r"(?<![\w./-])[\w./-]++(?!\s*+\()")


class Served:
    """The kinds of the table that a cluster serves.

    We ask first, because a request for any other kind gets 403 or 404, depending on our rights.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self.kinds: list[tuple[OtherKind, Resource]] = []
        self.unreadable: dict[str, str] = {}
        """What we had to leave out, each with the reason."""
        try:
            for group in field(api.request("get", DISCOVERY), "groups", list):
                self._add_group(group)
        except (ApiFailure, WrongShape) as error:
            self.unreadable["the list of other programs' kinds"] = str(error)

    def objects(self) -> Iterator[Json]:
        for kind, resource in self.kinds:
            try:
                yield from self._api.items(resource, {"limit": _PAGE_SIZE})
            except (ApiFailure, WrongShape) as error:
                self.unreadable[kind.resource] = str(error)

    def _add_group(self, raw: object) -> None:
        group = field(raw, "name", str)
        if not (kinds := [kind for kind in OTHER_KINDS if kind.group == group]):
            return
        try:
            versions = [field(version, "version", str) for version in field(raw, "versions", list)]
            plurals = {version: self._plurals(group, version) for version in versions}
        except (ApiFailure, WrongShape) as error:
            self.unreadable[f"the kinds of {group}"] = str(error)
            return
        for kind in kinds:
            served = [version for version in versions if kind.plural in plurals[version]]
            if known := [version for version in kind.versions if version in served]:
                self.kinds.append((kind, Resource(kind.plural, group, known[0])))
            elif served:
                self.unreadable[kind.resource] = f"we do not know its version {printable(served[0])}"

    def _plurals(self, group: str, version: str) -> set[str]:
        resources = field(self._api.get(DISCOVERY, f"{group}/{version}"), "resources", list, [])
        return {field(resource, "name", str) for resource in resources}


def other_kind_of(raw: object) -> OtherKind | None:
    if not isinstance(raw, dict):
        return None
    group = str(raw.get("apiVersion")).partition("/")[0]
    return _BY_NAME.get((group, str(raw.get("kind"))))


def read_with_others(list_kind: ListKind, objects: Iterable[Json]) -> Workloads:
    """The workloads, together with these objects of other programs."""
    others = []
    templates: dict[WorkloadName, Json] = {}
    unreadable = {}
    for raw in objects:
        if not (kind := other_kind_of(raw)):
            continue
        title = f"one {kind.kind}"
        try:
            name = _name_of(kind, raw)
            title = str(name)
            places = _places(kind, raw)
            if pod_templates := _templates(kind, places):
                templates[name] = pod_templates[0]
            others.append(_parse(kind, name, places))
        except WrongShape as error:
            unreadable[title] = str(error)
    workloads = read_workloads(list_kind, templates)
    return replace(workloads, others=tuple(others), unreadable={**workloads.unreadable, **unreadable})


def _name_of(kind: OtherKind, raw: Json) -> WorkloadName:
    metadata = field(raw, "metadata", dict)
    namespace = field(metadata, "namespace", str, "") or NO_NAMESPACE
    return workload_name(kind.kind, namespace, field(metadata, "name", str))


def _places(kind: OtherKind, raw: Json) -> list[Json]:
    places = [place for path in kind.places for place in _follow(raw, path)]
    if kind.fallback and not places:
        places = _follow(raw, kind.fallback)
    if kind.is_optional:
        return [place for place in places if any(place.get(name) is not None for name in kind.fields)]
    return places


def _follow(raw: Json, path: str) -> list[Json]:
    found = [raw]
    for step in path.split("."):
        if step.endswith("[]"):
            found = [item for parent in found for item in _objects(parent, step.removesuffix("[]"))]
        else:
            found = [inner(parent, step) for parent in found]
    return found


def _objects(parent: Json, name: str) -> list[Json]:
    items = field(parent, name, list, [])
    if not all(isinstance(item, dict) for item in items):
        raise WrongShape(f'each of "{name}" must be an object')
    return items


def _parse(kind: OtherKind, name: WorkloadName, places: Iterable[Json]) -> OtherObject:
    selectors = []
    named_keys: set[str] = set()
    for place in places:
        selector: list[Choice] = [(Term(kind.implied),)]
        for field_name, syntax in kind.fields.items():
            selector += _choices(place, field_name, syntax)
            if syntax is Syntax.EXPRESSION:
                named_keys.update(_keys_in(field(place, field_name, str, "")))
        selectors.append(tuple(selector))
    return OtherObject(name, kind.harmed_when, tuple(selectors), frozenset(named_keys))


def _choices(place: Json, name: str, syntax: Syntax) -> tuple[Choice, ...]:
    """A field that is absent or empty rules out no Node."""
    unknown: list[str] = []
    match syntax:
        case Syntax.LABEL_MAP:
            return node_selector({"nodeSelector": inner(place, name)})
        case Syntax.LABEL_SELECTOR:
            choice: Choice = (Term(label_selector(inner(place, name), unknown)),)
        case Syntax.LABEL_SELECTORS:
            choice = tuple(Term(label_selector(raw, unknown)) for raw in _objects(place, name))
        case Syntax.NODE_AFFINITY:
            choice = parse_choice(inner(place, name), unknown)
        case Syntax.EXPRESSION | Syntax.POD_TEMPLATE:
            return ()
    if unknown:
        raise WrongShape(f'"{name}" has an operator or a field that we do not know')
    return (choice,) if choice else ()


def _keys_in(expression: str) -> list[str]:
    """Values are quoted, so any other word may be a key. An operator such as `in` counts too, which does no harm."""
    return _WORD_THAT_IS_NO_CALL.findall(_QUOTED.sub(" ", expression))


def _templates(kind: OtherKind, places: Iterable[Json]) -> list[Json]:
    names = [name for name, syntax in kind.fields.items() if syntax is Syntax.POD_TEMPLATE]
    return [field(place, name, dict) for place in places for name in names]
