"""Hetzner's JSON as core types."""

from labelprop.core.model import LoadBalancer, Server
from labelprop.edges.shapes import field, shared_strings


def parse_server(raw: object) -> Server:
    # "labels" is required: to read its absence as no labels would remove them from the Node.
    return Server(
        field(raw, "id", int), field(raw, "name", str, ""), shared_strings(field(raw, "labels", dict))
    )


def parse_balancer(raw: object) -> LoadBalancer:
    targets: dict[str, list[object]] = {"server": [], "label_selector": [], "ip": []}
    for target in field(raw, "targets", list):
        targets.setdefault(field(target, "type", str), []).append(target)
    return LoadBalancer(
        field(raw, "id", int),
        field(raw, "name", str),
        service_uid=field(field(raw, "labels", dict), "hcloud-ccm/service-uid", str, ""),
        max_targets=field(field(raw, "load_balancer_type", dict), "max_targets", int),
        targets={_server_id(target): _health(target) for target in targets["server"]},
        selected=frozenset(
            _server_id(found)
            for target in targets["label_selector"]
            for found in field(target, "targets", list, [])
        ),
        has_ip_targets=bool(targets["ip"]),
    )


def _server_id(target: object) -> int:
    return field(field(target, "server", dict), "id", int)


def _health(target: object) -> dict[int, str]:
    ports = field(target, "health_status", list, [])
    return {field(port, "listen_port", int, 0): field(port, "status", str, "unknown") for port in ports}
