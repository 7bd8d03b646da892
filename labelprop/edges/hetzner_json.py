"""Hetzner's JSON as core types."""

from collections.abc import Mapping
from functools import lru_cache

from labelprop.core.model import LoadBalancer, Server
from labelprop.edges.shapes import field, shared_strings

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
    parts = {name: field(raw, name, dict, {}) for name in ("server_type", "placement_group", "image")}
    # A list that was saved before servers had a location of their own has it under "datacenter".
    parts["location"] = field(raw, "location", dict, {}) or field(
        field(raw, "datacenter", dict, {}), "location", dict, {}
    )
    values = [field(parts[part], name, str, "") for part, name in _FACT_PATHS.values()]
    if parts["image"] and not values[-1]:  # A snapshot has no name.
        values[-1] = str(field(parts["image"], "id", int))
    return _shared_facts(*values)


@lru_cache(maxsize=1024)
def _shared_facts(*values: str) -> Mapping[str, str]:
    return {fact: value for fact, value in zip(_FACT_PATHS, values, strict=True) if value}


def _addresses(raw: object) -> tuple[str, ...]:
    public = field(raw, "public_net", dict, {})
    networks = [field(public, "ipv4", dict, {}), field(public, "ipv6", dict, {})]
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
