"""Following is on by default, so a prompt must destroy nothing. Each check says why one may not be sent."""

from collections.abc import Collection

from labelprop.balancers.targets import hides_its_target, is_healthy, own_target, server_ids, unexplained_ips
from labelprop.model.objects import TARGETS_ANNOTATION, LoadBalancer, Node, Service
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import printable, some
from labelprop.planning.snapshot import Snapshot


def would_delete_what_is_not_ours(service: Service, balancer: LoadBalancer, seen: Snapshot) -> Problem | None:
    """In every update, HCCM deletes the ports, server targets and IP targets that it did not add."""
    robots = [node for node in seen.nodes.values() if node.is_robot]
    ips = unexplained_ips(balancer, robots)
    if len(ips) <= sum(map(hides_its_target, robots)):
        ips = set()
    found: dict[str, Collection[object]] = {
        "the server target": balancer.targets.keys() - server_ids(seen.nodes.values()),
        "the IP target": ips,
        "the port": balancer.ports - service.ports,
    }
    named = [
        f"{kind} {printable(some([str(item) for item in items]))}" for kind, items in found.items() if items
    ]
    if not named:
        return None
    message = (
        f"we do not ask HCCM to update its targets, because HCCM would also delete {' and '.join(named)}. Those "
        f"belong to no Node or port of the Service. If they may go, run `{prompt_command(service, seen)}`."
    )
    return Problem(Reason.PROMPT_HELD, message, "by hand", service=service.name)


def would_lose_every_healthy_target(
    service: Service, expected: Collection[Node], balancer: LoadBalancer, seen: Snapshot
) -> Problem | None:
    """HCCM removes old targets before it adds new ones. So a healthy one must stay throughout."""
    own = (*balancer.targets.values(), *balancer.ips.values())
    by_selector = (ports for target in balancer.selectors for ports in target.servers.values())
    if not any(map(is_healthy, own)) or any(map(is_healthy, by_selector)):
        return None
    if any(is_healthy(own_target(balancer, node) or {}) for node in expected):
        return None
    if any(map(hides_its_target, expected)) and unexplained_ips(balancer, seen.nodes.values()):
        return None
    message = (
        "we do not ask HCCM to update its targets, because HCCM would remove its last healthy target before any new "
        "one serves. Give one of the old Nodes its label back until a new one is healthy. To accept the gap, run "
        f"`{prompt_command(service, seen)}`."
    )
    return Problem(Reason.PROMPT_HELD, message, service=service.name)


def prompt_command(service: Service, seen: Snapshot) -> str:
    namespace, _, name = service.name.partition("/")
    annotation = f"{TARGETS_ANNOTATION}={int(seen.now)}"
    return seen.installation.kubectl("annotate", "--overwrite", "-n", namespace, "service", name, annotation)
