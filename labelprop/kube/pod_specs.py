"""Reads the scheduling fields of a pod or a pod template. Nothing else of it is kept."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from labelprop.kube.parsing import parse_resources
from labelprop.model.selector import Requirement
from labelprop.model.text import quote
from labelprop.model.workloads import Choice, HostPort, PodSpec, PodTerm, Spread, Term, Toleration
from labelprop.shapes import Json, WrongShape, field, inner, shared_strings

Namespaces = Callable[[], Mapping[str, Mapping[str, str]]]
"""Gives each namespace's labels. Few clusters need them, so they are read only on demand."""

_OPERATORS = {
    "In": "in",
    "NotIn": "notin",
    "Exists": "exists",
    "DoesNotExist": "absent",
    "Gt": ">",
    "Lt": "<",
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"
ONE_POD_ONLY = (POD_NAME, POD_INDEX, "batch.kubernetes.io/job-completion-index")
"""These labels are left to the caller, so that a workload's pods are alike."""


def parse_pod_spec(pod: Json, namespace: str, namespaces: Namespaces) -> PodSpec:
    """Its volumes and its `nodeName` are left to the caller, who knows the pod's claims and its owner."""
    spec = field(pod, "spec", dict)
    labels = shared_strings(inner(pod, "metadata", "labels"))
    affinity = inner(spec, "affinity")
    unknown = ["its resourceClaims"] if field(spec, "resourceClaims", list, []) else []

    def pod_term(raw: Json) -> PodTerm:
        return _pod_term(raw, labels, _namespaces_of(raw, namespace, namespaces, unknown), unknown)

    def required(kind: str) -> tuple[PodTerm, ...]:
        return tuple(map(pod_term, field(inner(affinity, kind), _REQUIRED, list, [])))

    selection = node_selector(spec)
    if of_nodes := inner(affinity, "nodeAffinity", _REQUIRED):
        selection += (parse_choice(of_nodes, unknown),)
    spread = tuple(
        _spread(raw, pod_term(raw), labels)
        for raw in field(spec, "topologySpreadConstraints", list, [])
        if field(raw, "whenUnsatisfiable", str, "DoNotSchedule") == "DoNotSchedule"
    )
    parsed = PodSpec(
        selection,
        parse_tolerations(spec, unknown),
        requests=tuple(sorted(_requests(spec).items())),
        ports=tuple(_host_ports(spec)),
        affinity=required("podAffinity"),
        anti_affinity=required("podAntiAffinity"),
        spread=spread,
        namespace=namespace,
        labels=tuple(sorted(label for label in labels.items() if label[0] not in ONE_POD_ONLY)),
        priority=field(spec, "priority", int, 0),
        preempts=spec.get("preemptionPolicy") != "Never",
    )
    return parsed._replace(unknown=unknown[0]) if unknown else parsed


def node_selector(spec: Json) -> tuple[Choice, ...]:
    return selecting(inner(spec, "nodeSelector"))


def selecting(labels: Mapping[str, str]) -> tuple[Choice, ...]:
    return ((Term(_equal_to(dict(labels))),),) if labels else ()


def parse_choice(required: Json, unknown: list[str]) -> Choice:
    """What cannot be interpreted is added to `unknown`."""
    terms = []
    for raw in field(required, "nodeSelectorTerms", list, []):
        labels = _requirements(raw, "matchExpressions", unknown)
        name = _requirements(raw, "matchFields", unknown)
        unknown += [f"the field {quote(r.key)} in its affinity" for r in name if r.key != "metadata.name"]
        if labels or name:  # An empty term matches no Node.
            terms.append(Term(labels, name))
    return tuple(terms)


def parse_tolerations(spec: Json, unknown: list[str]) -> tuple[Toleration, ...]:
    tolerations = []
    for raw in field(spec, "tolerations", list, []):
        key = field(raw, "key", str, "")
        operator = field(raw, "operator", str, "") or "Equal"
        if operator not in ("Equal", "Exists"):
            unknown.append(f"the operator {quote(operator)} in its toleration of {quote(key)}")
            continue
        value = field(raw, "value", str, "") if operator == "Equal" else None
        expires = raw.get("tolerationSeconds") is not None
        tolerations.append(Toleration(key, value, field(raw, "effect", str, ""), expires))
    return tuple(tolerations)


def _equal_to(labels: Json) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "in", (value,)) for key, value in sorted(shared_strings(labels).items()))


def _requirements(parent: object, name: str, unknown: list[str]) -> tuple[Requirement, ...]:
    return tuple(_requirement(raw, unknown) for raw in field(parent, name, list, []))


def _requirement(raw: object, unknown: list[str]) -> Requirement:
    key = field(raw, "key", str)
    written = field(raw, "operator", str)
    values = tuple(field(raw, "values", list, []))
    if not all(isinstance(value, str) for value in values):
        raise WrongShape('each of "values" must be a string, in quotes')
    operator = _OPERATORS.get(written)
    is_number = len(values) == 1 and values[0].isascii() and values[0].isdigit() and len(values[0]) <= 18
    if operator is None or (operator in "<>" and not is_number):
        unknown.append(f"{quote(' '.join([key, written, *values]))} in its affinity")
        return Requirement(key, "in")
    return Requirement(key, operator, values)


def label_selector(raw: Json, unknown: list[str]) -> tuple[Requirement, ...]:
    return _equal_to(inner(raw, "matchLabels")) + _requirements(raw, "matchExpressions", unknown)


def _pod_term(
    raw: Json, labels: Mapping[str, str], namespaces: frozenset[str] | None, unknown: list[str]
) -> PodTerm:
    key = field(raw, "topologyKey", str)
    if raw.get("labelSelector") is None:
        return PodTerm(key, None, namespaces)
    selector = label_selector(field(raw, "labelSelector", dict), unknown)
    for name, operator in (("matchLabelKeys", "in"), ("mismatchLabelKeys", "notin")):
        keys = list(map(str, field(raw, name, list, [])))
        selector += tuple(Requirement(label, operator, (labels[label],)) for label in keys if label in labels)
        unknown += [f"{quote(label)} in its {name}" for label in keys if label in ONE_POD_ONLY]
    return PodTerm(key, selector, namespaces)


def _namespaces_of(term: Json, own: str, namespaces: Namespaces, unknown: list[str]) -> frozenset[str] | None:
    named = frozenset(map(str, field(term, "namespaces", list, [])))
    if term.get("namespaceSelector") is None:
        return named or frozenset([own])
    if not (selector := label_selector(field(term, "namespaceSelector", dict), unknown)):
        return None
    return named.union(
        name for name, labels in namespaces().items() if all(r.accepts(labels.get(r.key)) for r in selector)
    )


def _spread(raw: Json, term: PodTerm, labels: Json) -> Spread:
    """With an empty selector the scheduler counts no pods, where in an affinity term it would count all."""
    if term.selector == ():
        # A template lacks the label of its revision, which will narrow the selector to its own pods.
        term = term._replace(selector=_equal_to(labels) if raw.get("matchLabelKeys") else None)
    return Spread(
        term,
        field(raw, "maxSkew", int, 1),
        field(raw, "minDomains", int, 1),
        honours_affinity=raw.get("nodeAffinityPolicy") != "Ignore",
        honours_taints=raw.get("nodeTaintsPolicy") == "Honor",
    )


def _requests(spec: Json) -> Counter[str]:
    """The larger of what its containers and sidecars need together, and what each init container needs in its turn."""
    sidecars: Counter[str] = Counter()
    most: Counter[str] = Counter()
    for container in field(spec, "initContainers", list, []):
        if _is_sidecar(container):
            sidecars += _requested_by(container)
        else:
            most |= sidecars + _requested_by(container)
    most |= sum(map(_requested_by, field(spec, "containers", list, [])), sidecars)
    if of_pod := inner(spec, "resources"):
        requests = parse_resources(inner(of_pod, "requests"))
        most = Counter(parse_resources(inner(of_pod, "limits")) | most | requests)
    return most + Counter(parse_resources(inner(spec, "overhead")))


def _requested_by(container: object) -> Counter[str]:
    """A limit with no request becomes the request once a template becomes a pod."""
    resources = inner(container, "resources")
    return Counter(parse_resources(inner(resources, "limits") | inner(resources, "requests")))


def _host_ports(spec: Json) -> Iterator[HostPort]:
    sidecars: Iterable[Json] = filter(_is_sidecar, field(spec, "initContainers", list, []))
    on_host = field(spec, "hostNetwork", bool, False)
    for container in (*sidecars, *field(spec, "containers", list, [])):
        for port in field(container, "ports", list, []):
            if number := field(port, "containerPort" if on_host else "hostPort", int, 0):
                address = field(port, "hostIP", str, "")
                yield HostPort(
                    number, field(port, "protocol", str, "TCP"), "" if address == "0.0.0.0" else address
                )


def _is_sidecar(container: object) -> bool:
    return field(container, "restartPolicy", str, "") == "Always"
