"""Servers and load balancers as Hetzner's API prints them, at their real size."""

CREATED = "2026-01-01T00:00:00Z"
LOCATION = {
    "id": 1, "name": "fsn1", "description": "Falkenstein", "city": "Falkenstein", "country": "DE",
    "latitude": 50.5, "longitude": 12.4, "network_zone": "eu-central",
}  # fmt: skip
PRICE = {"net": "1.0000000000", "gross": "1.1900000000000000"}
PRICES = [
    {"location": name, "included_traffic": 2**44}
    | dict.fromkeys(("price_hourly", "price_monthly", "price_per_tb_traffic"), PRICE)
    for name in ("fsn1", "nbg1", "hel1")
]
TRAFFIC = {"included_traffic": 2**44, "ingoing_traffic": 1, "outgoing_traffic": 1}
SERVER = {
    "locked": False, "rescue_enabled": False, "backup_window": None, "iso": None, "primary_disk_size": 40,
    "protection": {"delete": False, "rebuild": False}, **TRAFFIC,
}  # fmt: skip
DATACENTER = {
    "id": 1, "name": "fsn1-dc14", "description": "Falkenstein 14", "location": LOCATION,
    "server_types": {kind: list(range(1, 30)) for kind in ("available", "available_for_migration", "supported")},
}  # fmt: skip
SERVER_TYPE = {
    "id": 1, "description": "A server type", "architecture": "x86", "cores": 2, "deprecated": False, "disk": 40,
    "memory": 4, "prices": PRICES,
    "locations": [{"id": 1, "name": "fsn1", "deprecation": None, "available": True, "recommended": True}],
}  # fmt: skip
IMAGE = {
    "id": 1, "description": "An image", "type": "system", "status": "available", "architecture": "x86",
    "bound_to": None, "created": CREATED, "created_from": None, "deleted": None, "deprecated": None, "disk_size": 5,
    "image_size": None, "labels": {}, "os_flavor": "ubuntu", "os_version": "24.04", "protection": {"delete": False},
}  # fmt: skip
PLACEMENT_GROUP = {"id": 1, "created": CREATED, "labels": {}, "type": "spread"}
NETWORK = {
    "id": 1, "name": "cluster", "ip_range": "10.0.0.0/8", "created": CREATED, "labels": {}, "subnets": [], "routes": [],
    "servers": [], "protection": {"delete": False}, "expose_routes_to_vswitch": False,
}  # fmt: skip
ATTACHMENT = {"network": 1, "alias_ips": [], "mac_address": "86:00:00:00:00:01"}


def server_json(server, datacenter=False):
    location = LOCATION | {"name": server.location, "network_zone": server.network_zone}
    kind = {"name": server.server_type, "cpu_type": server.cpu_type, "storage_type": server.storage_type}
    group = server.placement_group
    return SERVER | {
        "id": server.id, "name": server.name, "labels": dict(server.labels), "status": server.status,
        "created": server.created, "location": location, "server_type": SERVER_TYPE | kind,
        "image": _image_json(server.image),
        "placement_group": group and PLACEMENT_GROUP | {"name": group, "servers": [server.id]},
        "private_net": [ATTACHMENT | {"ip": server.private_ip}] if server.private_ip else [],
        "public_net": {
            "floating_ips": [],
            "ipv4": server.ipv4 and {"id": 1, "ip": server.ipv4, "blocked": False, "dns_ptr": "server.example.com"},
            "ipv6": server.ipv6 and {"id": 2, "ip": server.ipv6, "blocked": False, "dns_ptr": []},
        },
        **({"datacenter": DATACENTER | {"location": location}} if datacenter else {}),
    }  # fmt: skip


def _image_json(image):
    if isinstance(image, int):
        return IMAGE | {"id": image, "name": None, "type": "snapshot"}
    return image and IMAGE | {"name": image}


def _service_json(port):
    check = {"protocol": "tcp", "port": port, "interval": 15, "timeout": 10, "retries": 3}
    return {
        "protocol": "tcp", "listen_port": port, "destination_port": port, "proxyprotocol": False, "health_check": check,
    }  # fmt: skip


def balancer_json(balancer, project):
    def health(target):
        failing = target in balancer.unhealthy or target in project.down
        status = "unknown" if target in balancer.unchecked else "unhealthy" if failing else "healthy"
        return {"health_status": [{"listen_port": port, "status": status} for port in balancer.ports or [80]]}

    def servers(ids):
        return [
            {"type": "server", "server": {"id": i}, **health(i)} for i in sorted(ids) if i in project.servers
        ]

    targets = servers(balancer.targets)
    targets += [{"type": "ip", "ip": {"ip": ip}, **health(ip)} for ip in balancer.ips]
    targets += [
        {"type": "label_selector", "label_selector": {"selector": selector}, "targets": servers(ids)}
        for selector, ids in project.selected_by(balancer).items()
    ]
    return {
        "id": balancer.id, "name": balancer.name, "labels": balancer.labels, "targets": targets,
        "services": [_service_json(port) for port in balancer.ports],
        "created": balancer.created, "location": LOCATION, "algorithm": {"type": "round_robin"}, "private_net": [],
        "protection": {"delete": False}, "public_net": {"enabled": True, "ipv4": {}, "ipv6": {}}, **TRAFFIC,
        "load_balancer_type": {
            "id": 1, "name": balancer.type, "description": "LB11", "deprecated": None, "max_assigned_certificates": 10,
            "max_connections": 10000, "max_services": 5, "max_targets": balancer.max_targets, "prices": PRICES,
        },
    }  # fmt: skip
