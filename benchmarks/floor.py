"""The least that a first `sync` could take: the same requests, as many at a time, with no rule and no check.

It uses urllib3, as labelprop does, and imports nothing else that it can do without.
"""

import json
import os
import ssl
import sys
import threading
import time
from urllib.parse import quote, urlsplit

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool

NODE_PAGE, PAGE_THREADS, PATCH_THREADS = map(int, sys.argv[1:])
with open(os.environ["KUBECONFIG"]) as file:  # noqa: PTH123
    KUBECONFIG = json.load(file)
CLUSTER = KUBECONFIG["clusters"][0]["cluster"]
TLS = ssl.create_default_context(cafile=CLUSTER["certificate-authority"])
TLS.verify_flags &= ~ssl.VERIFY_X509_STRICT

encode = json.JSONEncoder(separators=(",", ":")).encode


def client(connection, token):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}

    def call(method, path, body=None, status=200):
        reply = connection.urlopen(method, path, body, headers, retries=False, preload_content=False)
        data = reply.read()
        assert reply.status == status, data
        return data

    return call


def kubernetes():
    url = urlsplit(CLUSTER["server"])
    connection = HTTPSConnectionPool(url.hostname, url.port, ssl_context=TLS)
    return client(connection, KUBECONFIG["users"][0]["user"]["token"])


def hetzner():
    url = urlsplit(os.environ["HCLOUD_ENDPOINT"])
    return client(HTTPConnectionPool(url.hostname, url.port), os.environ["HCLOUD_TOKEN"])


def on_threads(count, connect, work, items):
    todo = iter(items)

    def worker():
        call = connect()
        for item in todo:
            work(call, item)

    threads = [threading.Thread(target=worker) for _ in range(min(count, len(items)))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def read_servers(labels):
    def read(call, number):
        page = json.loads(call("GET", f"/v1/servers?sort=id:asc&page={number}&per_page=50"))
        labels.update((f"hcloud://{server['id']}", server["labels"]) for server in page["servers"])
        return page["meta"]["pagination"]["last_page"]

    on_threads(PAGE_THREADS, hetzner, read, range(2, read(hetzner(), 1) + 1))


def read_the_rest():
    call = kubernetes()
    call("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/labelprop-state", status=404)
    call("GET", "/api/v1/services")
    call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings?labelSelector=app.kubernetes.io/name")
    call("GET", "/api/v1/namespaces/kube-system/configmaps/labelprop", status=404)


def read_nodes():
    call, nodes, token = kubernetes(), [], ""
    while token is not None:
        page = json.loads(call("GET", f"/api/v1/nodes?limit={NODE_PAGE}&continue={quote(token)}"))
        nodes += [
            (node["metadata"]["name"], node["metadata"]["resourceVersion"], node["spec"]["providerID"])
            for node in page["items"]
        ]
        token = page["metadata"].get("continue")
    return nodes


def patch_for(version, server_labels):
    labels, taints, keys = {}, [], {}
    for source, value in server_labels.items():
        prefix, _, key = source.partition(".")
        if prefix == "lp":
            labels[key] = value
        else:
            taints.append({"key": key, "effect": "NoSchedule", "value": value})
            key += ":NoSchedule"
        keys[key] = {"value": value, "from": [source]}
    keys = dict(sorted(keys.items()))
    now = int(time.time())
    changes = {key: {"at": now, "by": "pass", "from": claim["from"][0]} for key, claim in keys.items()}
    annotations = {
        "labelprop/owned": encode({"version": 2, "keys": keys}),
        "labelprop/changes": encode({"version": 1, "keys": changes}),
    }
    metadata = {"resourceVersion": version, "labels": labels, "annotations": annotations}
    return encode({"metadata": metadata, "spec": {"taints": taints}}).encode()


def main():
    labels = {}
    readers = [threading.Thread(target=read_servers, args=[labels]), threading.Thread(target=read_the_rest)]
    for reader in readers:
        reader.start()
    nodes = read_nodes()
    for reader in readers:
        reader.join()

    def patch(call, node):
        name, version, provider_id = node
        call("PATCH", f"/api/v1/nodes/{name}?timeout=18s", patch_for(version, labels[provider_id]))

    on_threads(PATCH_THREADS, kubernetes, patch, nodes)


main()
