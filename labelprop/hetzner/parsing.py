"""Converts Hetzner's JSON to our own types."""

from collections.abc import Mapping
from functools import lru_cache

from labelprop.model.objects import LoadBalancer, SelectorTarget, Server
from labelprop.shapes import WrongShape, field, inner, shared_strings

_FACT_PATHS = {
    "serverType": ("server_type", "name"),
    "cpuType": ("server_type", "cpu_type"),
    "storageType": ("server_type", "storage_type"),
    "location": ("location", "name"),
    "networkZone": ("location", "network_zone"),
    "placementGroup": ("placement_group", "name"),
    "image": ("image", "name"),
}


def parse_server(raw: object) -> Server:
    # "labels" is required: to read its absence as no labels would remove them from the Node.
    return Server(
        field(raw, "id", int),
        field(raw, "name", str, ""),
        shared_strings(field(raw, "labels", dict)),
        _facts(raw),
        _addresses(raw),
    )


def _facts(raw: object) -> Mapping[str, str]:
    def fact(part: str, name: str) -> str:
        try:
            found = inner(raw, part)
            if part == "location" and not found:  # Lists that were saved before 2026 have it in here.
                found = inner(raw, "datacenter", part)
            if part == "image" and found and not found.get(name):  # A snapshot has no name.
                return str(field(found, "id", int))
            return field(found, name, str, "")
        except WrongShape:
            # This is no valid label value. So whoever uses the fact is warned, and the Node keeps what it has.
            return "(unreadable)"

    return _shared_facts(*(fact(*path) for path in _FACT_PATHS.values()))


@lru_cache(maxsize=1024)
def _shared_facts(*values: str) -> Mapping[str, str]:
    return {fact: value for fact, value in zip(_FACT_PATHS, values, strict=True) if value}


def _addresses(raw: object) -> tuple[str, ...]:
    public = inner(raw, "public_net")
    networks = [inner(public, "ipv4"), inner(public, "ipv6")]
    networks += field(raw, "private_net", list, [])
    found = (ip for net in networks for ip in (field(net, "ip", str, ""), *field(net, "alias_ips", list, [])))
    return tuple(ip for ip in found if ip and isinstance(ip, str))


def parse_balancer(raw: object) -> LoadBalancer:
    targets: dict[str, list[object]] = {"server": [], "label_selector": [], "ip": []}
    for target in field(raw, "targets", list):
        targets.setdefault(field(target, "type", str), []).append(target)
    return LoadBalancer(
        field(raw, "id", int),
        field(raw, "name", str),
        service_uid=field(field(raw, "labels", dict), "hcloud-ccm/service-uid", str, ""),
        type=field(field(raw, "load_balancer_type", dict), "name", str, ""),
        max_targets=field(field(raw, "load_balancer_type", dict), "max_targets", int),
        targets={_server_id(target): _health(target) for target in targets["server"]},
        ips={field(field(target, "ip", dict), "ip", str): _health(target) for target in targets["ip"]},
        selectors=tuple(
            SelectorTarget(
                field(field(target, "label_selector", dict), "selector", str),
                {_server_id(found): _health(found) for found in field(target, "targets", list, [])},
            )
            for target in targets["label_selector"]
        ),
        ports=frozenset(field(port, "listen_port", int) for port in field(raw, "services", list, [])),
    )


def _server_id(target: object) -> int:
    return field(field(target, "server", dict), "id", int)


def _health(target: object) -> dict[int, str]:
    ports = field(target, "health_status", list, [])
    return {field(port, "listen_port", int, 0): field(port, "status", str, "unknown") for port in ports}
