"""The simulator behaves as Hetzner's API description says."""

import json

import jsonschema
import pytest
import requests

from tests.testbed.hetzner import Hetzner


@pytest.fixture
def hetzner():
    with Hetzner() as hetzner:
        for number in range(60):
            hetzner.add_server(f"s{number}", {"pool": "db" if number < 3 else "web"})
        hetzner.add_balancer("lb", targets={1001}, ips=("192.0.2.7",), selectors=("pool=db",))
        hetzner.servers[1002].image, hetzner.servers[1002].placement_group = 77, "spread out"
        hetzner.servers[1003].image, hetzner.servers[1003].status = None, "off"
        hetzner.servers[1004].ipv4 = hetzner.servers[1004].ipv6 = hetzner.servers[1004].private_ip = None
        yield hetzner


def call(hetzner, path, method="GET", token=None, **options):
    headers = {"Authorization": f"Bearer {token or hetzner.token}"}
    return requests.request(method, hetzner.endpoint + path, headers=headers, timeout=10, **options)


def with_nulls(schema):
    """OpenAPI 3.0's `nullable`, in JSON Schema's terms."""
    if isinstance(schema, list):
        return [with_nulls(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [{"type": "null"}, converted]} if schema.get("nullable") is True else converted


def test_replies_match_the_api_description(hetzner, reference_data):
    description = with_nulls(json.loads((reference_data / "hcloud-openapi.json").read_text()))

    def check(reply, route, status):
        body = description["paths"][route][reply.request.method.lower()]["responses"][status]
        schema = body["content"]["application/json"]["schema"] | {"components": description["components"]}
        validator = jsonschema.Draft4Validator(schema)
        assert str(reply.status_code)[0] == status[0]
        assert [error.message[:200] for error in validator.iter_errors(reply.json())] == []
        assert not validator.is_valid({"servers": 1, "server": 1, "load_balancer": 1, "network": 1})

    assert "datacenter" not in call(hetzner, "/servers/1001").json()["server"]
    hetzner.tell_datacenter = True  # The description is older than its removal.
    check(call(hetzner, "/servers"), "/servers", "200")
    check(call(hetzner, "/servers/1001"), "/servers/{id}", "200")
    check(call(hetzner, "/servers/1001", "PUT", json={"labels": {"a": ""}}), "/servers/{id}", "200")
    check(call(hetzner, "/load_balancers"), "/load_balancers", "200")
    check(call(hetzner, "/load_balancers/1061"), "/load_balancers/{id}", "200")
    check(call(hetzner, "/networks/1"), "/networks/{id}", "200")
    check(call(hetzner, "/servers/7"), "/servers/{id}", "4xx")
    check(call(hetzner, "/servers", token="wrong"), "/servers", "4xx")
    hetzner.tell_totals = False
    check(call(hetzner, "/servers"), "/servers", "200")
    hetzner.fault = lambda _: 503
    check(call(hetzner, "/servers"), "/servers", "5xx")


@pytest.mark.parametrize(
    ("query", "size", "following"),
    [
        ("", 25, 2),
        ("per_page=500", 50, 2),
        ("per_page=50&page=2", 10, None),
        ("label_selector=pool=db", 3, None),
        ("label_selector=pool notin (web,x),!other", 3, None),
    ],
)
def test_lists_are_paged_and_selected(hetzner, query, size, following):
    reply = call(hetzner, f"/servers?{query}").json()
    assert (len(reply["servers"]), reply["meta"]["pagination"]["next_page"]) == (size, following)


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("name=s1", ["s1"]),
        ("name=s", []),
        ("status=off&status=starting", ["s2"]),
        ("sort=created:desc&per_page=2", ["s59", "s58"]),
        ("sort=id:desc&per_page=2&page=2", ["s57", "s56"]),
        ("sort=name&per_page=3", ["s0", "s1", "s10"]),
    ],
)
def test_lists_are_filtered_and_sorted(hetzner, query, names):
    assert [server["name"] for server in call(hetzner, f"/servers?{query}").json()["servers"]] == names


def test_targets_follow_server_labels_and_deletions(hetzner):
    hetzner.servers[1002].labels, hetzner.servers[1009].labels = {}, {"pool": "db"}
    del hetzner.servers[1001]
    hetzner.down = {"192.0.2.7", 1009}
    ip, selector = call(hetzner, "/load_balancers/1061").json()["load_balancer"]["targets"]
    assert [t["server"]["id"] for t in selector["targets"]] == [1003, 1009]
    health = [target["health_status"][0]["status"] for target in (ip, *selector["targets"])]
    assert health == ["unhealthy", "healthy", "unhealthy"]


@pytest.mark.parametrize(
    ("labels", "status"),
    [({"a/b": ""}, 200), ({"a": "b:c"}, 422), ({"x" * 64: "y"}, 422), ({"hetzner.cloud/a": "b"}, 422)],
)
def test_put_replaces_the_whole_set_when_it_is_valid(hetzner, labels, status):
    assert call(hetzner, "/servers/1001", "PUT", json={"labels": labels}).status_code == status
    assert hetzner.servers[1001].labels == (labels if status == 200 else {"pool": "db"})


def test_the_bucket_runs_out(hetzner):
    hetzner.set_limit(2)
    replies = [call(hetzner, "/servers/1001") for _ in range(3)]
    assert [(r.status_code, r.headers["RateLimit-Remaining"]) for r in replies] == [
        (200, "1"),
        (200, "0"),
        (429, "0"),
    ]
