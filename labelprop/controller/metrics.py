"""Prometheus metrics. No series names a Node or a Service, so their number does not grow with the cluster."""

import collections
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from labelprop.model.budget import Purpose, Quota
from labelprop.model.objects import Node
from labelprop.model.plan import Action, Plan
from labelprop.model.problems import Reason


@dataclass(frozen=True, slots=True)
class Gauges:
    leader: bool = False
    nodes: int = 0
    matched: int = 0
    gated: int = 0
    excluded: int = 0
    problems: Mapping[Reason, int] = field(default_factory=dict)
    held: Mapping[Reason, int] = field(default_factory=dict)
    interval: float = 0
    """Between full passes, once stretched to fit the budget."""
    overdue: float = 0
    quota: Quota | None = None
    services: int = 0
    services_in_step: int = 0
    harmed_workloads: int = 0


def gauges_of(standing: Plan, nodes: Collection[Node], services: int) -> Gauges:
    return Gauges(
        nodes=len(nodes),
        matched=standing.matched,
        gated=sum(node.gated for node in nodes),
        excluded=sum(node.excluded for node in nodes),
        problems=collections.Counter(
            p.reason for p in {p.identity: p for p in standing.all_problems()}.values()
        ),
        held=collections.Counter(change.held for change in standing.all_changes() if change.held),
        services=services,
        services_in_step=standing.services_in_step or 0,
        harmed_workloads=sum(impact.harmed for impact in standing.impact),
    )


_HOLDS = (
    Reason.BRAKED,
    Reason.GATE_HELD,
    Reason.LAST_TARGET,
    Reason.CONTESTED,
    Reason.MEMORY_UNREADABLE,
    Reason.HARMS_WORKLOAD,
    Reason.WORKLOADS_UNREADABLE,
)


class Metrics(Collector):
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.gauges: Callable[[], Gauges] = Gauges
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(namespace="labelprop", registry=self._registry)
        self._passes = self._counter("passes", "Full passes.", "result", "success", "failure")
        self._changes = self._counter("changes", "Changes written to Nodes.", "action", *Action)
        self._requests = self._counter(
            "hetzner_requests", "Requests sent.", "purpose", "pass", "join", "spare"
        )
        self._failures = self._counter(
            "api_failures", "Reads and writes that failed.", "api", "hetzner", "kubernetes"
        )
        self._prompts = Counter("labelprop_prompts", "Times that HCCM was prompted.", registry=self._registry)
        self._pods_stopped = Counter(
            "labelprop_pods_stopped",
            "Pods that our changes made Kubernetes delete or evict.",
            registry=self._registry,
        )
        self._harmful = Counter(
            "labelprop_harmful_patches", "Node patches that harmed a workload.", registry=self._registry
        )
        self._last_success = Gauge(
            "labelprop_last_success_timestamp_seconds",
            "When a full pass last succeeded.",
            registry=self._registry,
        )
        self._duration = Histogram(
            "labelprop_pass_duration_seconds",
            "From the first request of a full pass to its last patch.",
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120),
            registry=self._registry,
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def count_pass(self, seconds: float, *, success: bool) -> None:
        self._duration.observe(seconds)
        if success:
            self._last_success.set_to_current_time()
        self._passes.labels("success" if success else "failure").inc()

    def count_changes(self, plan: Plan) -> None:
        self._prompts.inc(len(plan.prompts))
        for node_plan in plan.nodes:
            self._pods_stopped.inc(node_plan.pods_stopped)
            self._harmful.inc(any(p.reason is Reason.AFFECTS_WORKLOAD for p in node_plan.problems))
            for change in node_plan.writes:
                self._changes.labels(change.action).inc()

    def count_request(self, purpose: Purpose) -> None:
        self._requests.labels(Purpose.SPARE if purpose is Purpose.URGENT else purpose).inc()

    def count_failure(self, api: str) -> None:
        self._failures.labels(api).inc()

    def collect(self) -> Iterator[Metric]:
        gauges = self.gauges()
        values = [
            ("leader", "1 on the replica that writes.", gauges.leader),
            ("nodes", "Nodes in the cluster.", gauges.nodes),
            ("matched_nodes", "Nodes whose server is known.", gauges.matched),
            ("gated_nodes", "Nodes that still have the start-up gate.", gauges.gated),
            ("excluded_nodes", "Nodes excluded from load balancers, by anyone.", gauges.excluded),
            (
                "pass_interval_seconds",
                "Between full passes, once stretched to fit the budget.",
                gauges.interval,
            ),
            ("pass_overdue_seconds", "Since a pass was due that has not yet succeeded.", gauges.overdue),
            ("harmed_workloads", "Workloads that held changes would harm.", gauges.harmed_workloads),
            ("services", "LoadBalancer Services that HCCM serves.", gauges.services),
            (
                "services_in_step",
                "Services whose targets were right at the last look.",
                gauges.services_in_step,
            ),
        ]
        if gauges.quota:
            values.append(("hetzner_limit", "The project's hourly request limit.", gauges.quota.limit))
            values.append(
                ("hetzner_remaining", "What the last reply said is left of it.", gauges.quota.remaining)
            )
        for name, meaning, value in values:
            yield GaugeMetricFamily(f"labelprop_{name}", meaning, value)
        for name, meaning, reasons, counts in (
            ("problems", "Standing problems.", tuple(Reason), gauges.problems),
            ("held_changes", "Changes that a safety rule holds back.", _HOLDS, gauges.held),
        ):
            family = GaugeMetricFamily(f"labelprop_{name}", meaning, labels=["reason", "severity"])
            for reason in reasons:
                family.add_metric([reason, reason.severity], counts.get(reason, 0))
            yield family

    def _counter(self, name: str, meaning: str, label: str, *values: str) -> Counter:
        counter = Counter(f"labelprop_{name}", meaning, [label], registry=self._registry)
        for value in values:  # A series that starts at zero makes its first increase visible.
            counter.labels(value)
        return counter
