"""What `sync` is measured against. Each is a whole process, as `sync` is: `python -m benchmarks.baselines NAME`."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from kubernetes import client, config

TIME_LIMIT = 60
TAINTS = [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]


def floor():
    """The Node list and one fixed patch for each, on 8 threads: no Hetzner, no annotation, no logic."""
    configuration = client.Configuration()
    config.load_kube_config(client_configuration=configuration)
    configuration.connection_pool_maxsize = 8
    api = client.ApiClient(configuration)

    def call(method, path, query=(), body=None, **headers):
        _, url, headers, _, _ = api.param_serialize(
            method, path, None, query, headers, auth_settings=["BearerToken"]
        )
        reply = api.call_api(method, url, headers, body)
        assert reply.status == 200, reply.read()
        return reply.read()

    names, token = [], ""
    while token is not None:
        page = json.loads(call("GET", "/api/v1/nodes", [("limit", 500), ("continue", token)]))
        names += [node["metadata"]["name"] for node in page["items"]]
        token = page["metadata"].get("continue")
    labels = {
        "team": "team-1",
        "env": "prod",
        "example.com/disk": "nvme",
        "example.com/rack": "r1",
        "pool": "p1",
    }
    patch = {"metadata": {"labels": labels}, "spec": {"taints": TAINTS}}
    headers = {
        "Content-Type": "application/merge-patch+json",
        "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    }
    with ThreadPoolExecutor(8) as pool:
        return len(
            list(pool.map(lambda name: call("PATCH", f"/api/v1/nodes/{name}", (), patch, **headers), names))
        )


def per_node():
    """One server look-up and one typed patch for each Node, one after another, as kops-controller works."""
    import hcloud

    deadline = time.monotonic() + TIME_LIMIT
    config.load_kube_config()
    core, cloud = client.CoreV1Api(), hcloud.Client(os.environ["HCLOUD_TOKEN"], os.environ["HCLOUD_ENDPOINT"])
    done = 0
    for node in core.list_node().items:
        if time.monotonic() > deadline:
            break
        server = cloud.servers.get_by_id(int(node.spec.provider_id.removeprefix("hcloud://")))
        labels = {
            key.removeprefix("lp."): value for key, value in server.labels.items() if key.startswith("lp.")
        }
        core.patch_node(node.metadata.name, {"metadata": {"labels": labels}, "spec": {"taints": TAINTS}})
        done += 1
    return done


if __name__ == "__main__":
    print({"floor": floor, "per_node": per_node}[sys.argv[1]]())
