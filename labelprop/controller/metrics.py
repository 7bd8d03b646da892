"""Serves `/metrics`, `/healthz` and `/readyz`.

No series names a Node or a Service, so the number of series does not grow with the cluster.
"""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from socketserver import TCPServer, ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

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

from labelprop.model.budget import Purpose
from labelprop.model.errors import BadInput
from labelprop.model.plan import Action, NodePlan, Plan, Prompt
from labelprop.model.problems import Reason
from labelprop.model.text import quote

_GAUGES = {
    "leader": "1 on the replica that writes.",
    "nodes": "Nodes in the cluster.",
    "matched_nodes": "Nodes whose server is known.",
    "gated_nodes": "Nodes that still have the start-up gate.",
    "excluded_nodes": "Nodes excluded from load balancers, by anyone.",
    "pass_interval_seconds": "Between full passes, once stretched to fit the budget.",
    "pass_overdue_seconds": "Since a pass was due that has not yet succeeded.",
    "harmed_workloads": "Workloads that held changes would harm.",
    "services": "LoadBalancer Services that HCCM serves.",
    "services_in_step": "Services whose targets were right at the last look.",
}
_QUOTA_GAUGES = {
    "hetzner_limit": "The project's hourly request limit.",
    "hetzner_remaining": "What the last reply said is left of it.",
}
"""These have no series until Hetzner has told us their values."""
_HOLDS = (
    Reason.BRAKED,
    Reason.GATE_HELD,
    Reason.LAST_TARGET,
    Reason.CONTESTED,
    Reason.MEMORY_UNREADABLE,
    Reason.LOCK_BUSY,
    Reason.HARMS_WORKLOAD,
    Reason.WORKLOADS_UNREADABLE,
)


class Metrics(Collector):
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.standing: Callable[[], Plan] = Plan
        """Gives what is held or wrong just now."""
        self.gauges: Callable[[], Mapping[str, float]] = dict
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(namespace="labelprop", registry=registry)

        def counter(name: str, meaning: str, label: str = "", *values: str) -> Counter:
            made = Counter(f"labelprop_{name}", meaning, [label] if label else [], registry=registry)
            for value in values:  # A series that starts at zero makes its first increase visible.
                made.labels(value)
            return made

        self._passes = counter("passes", "Full passes.", "result", "success", "failure")
        self._changes = counter("changes", "Changes written to Nodes.", "action", *Action)
        self._requests = counter("hetzner_requests", "Requests sent.", "purpose", "pass", "join", "spare")
        self._failures = counter(
            "api_failures", "Reads and writes that failed.", "api", "hetzner", "kubernetes"
        )
        self._prompts = counter("prompts", "Times that HCCM was prompted.")
        self._pods_stopped = counter("pods_stopped", "Pods that our changes made Kubernetes delete or evict.")
        self._harmful = counter("harmful_patches", "Node patches that harmed a workload.")
        self._last_success = Gauge(
            "labelprop_last_success_timestamp_seconds", "When a full pass last succeeded.", registry=registry
        )
        self._duration = Histogram(
            "labelprop_pass_duration_seconds",
            "From the first request of a full pass to its last patch.",
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120),
            registry=registry,
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def count_pass(self, seconds: float, *, success: bool) -> None:
        self._duration.observe(seconds)
        if success:
            self._last_success.set_to_current_time()
        self._passes.labels("success" if success else "failure").inc()

    def count_write(self, written: NodePlan | Prompt) -> None:
        if isinstance(written, Prompt):
            self._prompts.inc()
            return
        self._pods_stopped.inc(written.pods_stopped)
        self._harmful.inc(any(problem.reason is Reason.AFFECTS_WORKLOAD for problem in written.problems))
        for change in written.writes:
            self._changes.labels(change.action).inc()

    def count_request(self, purpose: Purpose) -> None:
        self._requests.labels(Purpose.SPARE if purpose is Purpose.URGENT else purpose).inc()

    def count_failure(self, api: str) -> None:
        self._failures.labels(api).inc()

    def collect(self) -> Iterator[Metric]:
        values = self.gauges()
        for name, meaning in (_GAUGES | _QUOTA_GAUGES).items():
            if name in values or name in _GAUGES:
                yield GaugeMetricFamily(f"labelprop_{name}", meaning, values.get(name, 0))
        standing = self.standing()
        problems = [problem.reason for problem in {p.identity: p for p in standing.all_problems()}.values()]
        held = [change.held for change in standing.all_changes()]
        for name, meaning, reasons, found in (
            ("problems", "Standing problems.", tuple(Reason), problems),
            ("held_changes", "Changes that a safety rule holds back.", _HOLDS, held),
        ):
            family = GaugeMetricFamily(f"labelprop_{name}", meaning, labels=["reason", "severity"])
            for reason in reasons:
                family.add_metric([reason, reason.severity], found.count(reason))
            yield family


@contextmanager
def serving(
    listen: str, metrics: Callable[[], bytes], checks: Mapping[str, Callable[[], bool]]
) -> Iterator[None]:
    def reply_to(path: str) -> tuple[str, bytes]:
        if path == "/metrics":
            return "200 OK", metrics()
        if path not in checks:
            return "404 Not Found", b"try /metrics, /healthz or /readyz\n"
        if checks[path]():
            return "200 OK", b"ok\n"
        return "503 Service Unavailable", b"not ok\n"

    def answer(request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        status, body = reply_to(request["PATH_INFO"])
        start_response(status, [("Content-Type", "text/plain; version=0.0.4; charset=utf-8")])
        return [body]

    with _bind(listen) as server:
        server.set_app(answer)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # A probe that hangs up is not worth a traceback.
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


def _bind(listen: str) -> WSGIServer:
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port[:6]) < 2**16):
        raise BadInput(
            f"--listen {quote(listen)} is not HOST:PORT. Write 127.0.0.1:8080, or :8080 for every address."
        )
    host = host.strip("[]") or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")

    class Server(ThreadingMixIn, WSGIServer):
        daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            if host == "::":
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            TCPServer.server_bind(self)  # WSGIServer's own asks DNS for our name, and DNS may be gated.
            self.server_name = host
            self.server_port = self.server_address[1]
            self.setup_environ()

    try:
        return Server((host, int(port)), _QuietHandler)
    except (OSError, TypeError, UnicodeError) as error:
        cause = getattr(error, "strerror", "that is no host name")
        raise BadInput(f"cannot listen on {quote(listen)}: {cause}. Choose another with --listen.") from None
