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
    "status": "running", "created": CREATED, "locked": False, "rescue_enabled": False, "backup_window": None,
    "iso": None, "primary_disk_size": 40, "location": LOCATION, "private_net": [], **TRAFFIC,
    "protection": {"delete": False, "rebuild": False},
    "public_net": {
        "floating_ips": [],
        "ipv4": {"id": 1, "ip": "192.0.2.1", "blocked": False, "dns_ptr": "server.example.com"},
        "ipv6": {"id": 2, "ip": "2001:db8::/64", "blocked": False, "dns_ptr": []},
    },
    "datacenter": {
        "id": 1, "name": "fsn1-dc14", "description": "Falkenstein 14", "location": LOCATION,
        "server_types": {kind: list(range(1, 30)) for kind in ("available", "available_for_migration", "supported")},
    },
    "server_type": {
        "id": 1, "name": "cx23", "description": "CX23", "architecture": "x86", "cores": 2, "cpu_type": "shared",
        "deprecated": False, "disk": 40, "memory": 4, "storage_type": "local", "prices": PRICES,
        "locations": [{"id": 1, "name": "fsn1", "deprecation": None, "available": True, "recommended": True}],
    },
    "image": {
        "id": 1, "name": "ubuntu-24.04", "description": "Ubuntu 24.04", "type": "system", "status": "available",
        "architecture": "x86", "bound_to": None, "created": CREATED, "created_from": None, "deleted": None,
        "deprecated": None, "disk_size": 5, "image_size": None, "labels": {}, "os_flavor": "ubuntu",
        "os_version": "24.04", "protection": {"delete": False},
    },
}  # fmt: skip


def server_json(server):
    return SERVER | {"id": server.id, "name": server.name, "labels": dict(server.labels)}


def balancer_json(balancer):
    def target(server_id):
        status = "unhealthy" if server_id in balancer.unhealthy else "healthy"
        return {
            "type": "server",
            "server": {"id": server_id},
            "health_status": [{"listen_port": 80, "status": status}],
        }

    targets = [target(server_id) for server_id in sorted(balancer.targets)]
    targets += [{"type": "ip", "ip": {"ip": ip}} for ip in balancer.ips]
    if balancer.selected:
        found = [target(server_id) for server_id in balancer.selected]
        targets.append(
            {"type": "label_selector", "label_selector": {"selector": "by=hand"}, "targets": found}
        )
    return {
        "id": balancer.id, "name": balancer.name, "labels": balancer.labels, "targets": targets, "services": [],
        "created": CREATED, "location": LOCATION, "algorithm": {"type": "round_robin"}, "private_net": [],
        "protection": {"delete": False}, "public_net": {"enabled": True, "ipv4": {}, "ipv6": {}}, **TRAFFIC,
        "load_balancer_type": {
            "id": 1, "name": "lb11", "description": "LB11", "deprecated": None, "max_assigned_certificates": 10,
            "max_connections": 10000, "max_services": 5, "max_targets": balancer.max_targets, "prices": PRICES,
        },
    }  # fmt: skip
