"""The pods that have a Node: what they use up there, and which of them an affinity term selects."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from labelprop.model.workloads import Attachment, HostPort, Pods, PodSpec, PodTerm

_Heading = tuple[str | None, tuple[str, str] | None]
"""A namespace and a label, under which pods are listed. None stands for any."""


class PodIndex:
    """Finds the pods that a term selects, and the terms that select a pod, without a look at all the others."""

    def __init__(self) -> None:
        self._pods: dict[_Heading, list[Pods]] = defaultdict(list)
        self._repelling: dict[_Heading, list[tuple[PodTerm, str]]] = defaultdict(list)

    def add(self, pods: Pods) -> None:
        for heading in _headings_of(pods.spec):
            self._pods[heading].append(pods)
        for term in pods.spec.anti_affinity:
            for heading in self._narrowest(term):
                self._repelling[heading].append((term, pods.node))

    def selected_by(self, term: PodTerm) -> Iterator[Pods]:
        candidates = chain.from_iterable(self._pods.get(heading, ()) for heading in self._narrowest(term))
        return (pods for pods in candidates if term.selects(pods.spec))

    def repelling(self, spec: PodSpec) -> Iterator[tuple[PodTerm, str]]:
        """The anti-affinity terms that select such a pod, each with the Node of the pod that has it."""
        found = chain.from_iterable(self._repelling.get(heading, ()) for heading in _headings_of(spec))
        return ((term, node) for term, node in found if term.selects(spec))

    def _narrowest(self, term: PodTerm) -> list[_Heading]:
        """Each pod that the term selects is under exactly one of these, with as few others as may be."""
        if term.selector is None:
            return []
        namespace = next(iter(term.namespaces)) if term.namespaces and len(term.namespaces) == 1 else None
        choices: list[list[_Heading]] = [
            [(namespace, (key, value)) for value in set(values)]
            for key, operator, values in term.selector
            if operator == "in"
        ]
        return min(choices, key=self._count, default=[(namespace, None)])

    def _count(self, headings: Iterable[_Heading]) -> int:
        return sum(len(self._pods.get(heading, ())) for heading in headings)


def _headings_of(spec: PodSpec) -> Iterator[_Heading]:
    return ((namespace, label) for namespace in (spec.namespace, None) for label in (None, *spec.labels))


class Usage:
    """What the pods on one Node take up."""

    def __init__(self) -> None:
        self.resources: Counter[str] = Counter()
        self.ports: list[HostPort] = []
        self.volumes: Counter[str] = Counter()
        """How many are attached, by driver."""
        self._attached: set[Attachment] = set()

    def add(self, spec: PodSpec, number: int) -> None:
        self.resources["pods"] += 1000 * number
        for resource, amount in spec.requests:
            self.resources[resource] += amount * number
        self.ports += spec.ports
        for _ in range(number if spec.attachments else 0):
            self.volumes.update(self.to_attach(spec))
            self._attached.update(attachment for attachment in spec.attachments if attachment.claim)

    def to_attach(self, spec: PodSpec) -> Counter[str]:
        """How many more volumes such a pod needs, by driver. Pods that share a claim share its attachment."""
        shared = {attachment for attachment in spec.attachments if attachment.claim} - self._attached
        own = (attachment for attachment in spec.attachments if not attachment.claim)
        return Counter(attachment.driver for attachment in (*shared, *own))
