"""Reads Nodes and follows their versions, with none of the product's code."""

import base64
import hashlib
import json

from tests.testbed.kube import EXCLUDE, OWNED

DRAIN = "labelprop:drain"


def keys_of(node):
    return {*node["metadata"].get("labels", {}), *(taint["key"] for taint in node["spec"].get("taints", []))}


def claims_of(node):
    return json.loads(node["metadata"].get("annotations", {}).get(OWNED, '{"keys": {}}'))["keys"]


def pool_of(node):
    """The pool whose load balancer should have it as a target."""
    labels = node["metadata"].get("labels", {})
    return None if EXCLUDE in labels else labels.get("pool")


def short_id(node):
    """What the memory calls it."""
    return base64.urlsafe_b64encode(hashlib.sha256(node["metadata"]["uid"].encode()).digest()[:6]).decode()


def follow(kube, path, stop, listed, changed, **params):
    """Gives every version of every object, but for those that an API server restart hides. A list follows that."""
    version = None
    while not stop.is_set():
        try:
            if version is None:
                listing = kube.call("GET", path, **params)
                version = listing["metadata"]["resourceVersion"]
                listed(listing["items"], int(version))
            for event in kube.watch(path, version, **params):
                version = event["object"]["metadata"].get("resourceVersion")
                if version:
                    changed(event["type"], event["object"], int(version))
        except (OSError, json.JSONDecodeError):
            version = None
            stop.wait(0.5)
