"""Admission webhooks that get in the way of writes to Nodes: one drops a label or annotation, and one hangs."""

import base64
import json
from pathlib import Path

from tests.testbed.kube import NODES, node_json
from tests.testbed.serving import Serving
from tests.testbed.waiting import until

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class LabelDropper(Serving):
    def __init__(self, plane, key):
        self.key = key
        self.tls = plane.serving_tls()

    def handle(self, http):
        review = json.loads(http.body)
        request = review.pop("request")
        response = {"uid": request["uid"], "allowed": True}
        for part in (
            p for p in ("labels", "annotations") if self.key in request["object"]["metadata"].get(p, {})
        ):
            patch = json.dumps([{"op": "remove", "path": f"/metadata/{part}/{self.key.replace('/', '~1')}"}])
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        http.reply(200, json.dumps(review | {"response": response}).encode(), {"Connection": "close"})


class Hanging(Serving):
    def __init__(self, plane):
        self.tls = plane.serving_tls()
        self.is_hanging = False
        self.calls = 0

    def handle(self, http):
        self.calls += 1
        self.closing.wait(60 if self.is_hanging else 0)
        http.close_connection = True


def drop_label(bed, key):
    """Returns once the API server calls the webhook."""
    _register(bed, bed.enter_context(LabelDropper(bed.plane, key)), seconds=30)
    probe = node_json("probe", "", {key: "1"})
    until(lambda: key not in bed.kube.call("POST", NODES, probe, dryRun="All")["metadata"].get("labels", {}))


def hang(bed):
    """From now on, every write to a Node takes as long as the API server waits for a webhook by default."""
    server = bed.enter_context(Hanging(bed.plane))
    _register(bed, server, seconds=10)
    until(lambda: bed.kube.call("POST", NODES, node_json("probe", ""), dryRun="All") and server.calls)
    server.is_hanging = True


def _register(bed, server, seconds):
    webhook = {
        "name": "drop.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",  # The next test may start before the API server has seen it go.
        "timeoutSeconds": seconds,
        "clientConfig": {
            "url": server.url,
            "caBundle": base64.b64encode(Path(bed.plane.ca).read_bytes()).decode(),
        },
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE", "UPDATE"],
                "resources": ["nodes"],
            }
        ],
    }
    bed.create(WEBHOOKS, {"metadata": {"name": "drop-label"}, "webhooks": [webhook]})
