"""One server look-up and one typed patch for each Node, one after another, as kops-controller works."""

import os
import time

import hcloud
from kubernetes import client, config

TIME_LIMIT = 20
TAINTS = [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]


def main():
    deadline = time.monotonic() + TIME_LIMIT
    config.load_kube_config()
    core, cloud = client.CoreV1Api(), hcloud.Client(os.environ["HCLOUD_TOKEN"], os.environ["HCLOUD_ENDPOINT"])
    for node in core.list_node().items:
        if time.monotonic() > deadline:
            break
        server = cloud.servers.get_by_id(int(node.spec.provider_id.removeprefix("hcloud://")))
        labels = {
            key.removeprefix("lp."): value for key, value in server.labels.items() if key.startswith("lp.")
        }
        core.patch_node(node.metadata.name, {"metadata": {"labels": labels}, "spec": {"taints": TAINTS}})


main()
