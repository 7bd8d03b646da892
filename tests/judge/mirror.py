"""Follows one kind of object by a watch, which costs far less than listing it again and again."""

import json
import threading
from contextlib import suppress

import requests

from tests.testbed.kube import Kube


class Mirror:
    """It ends with the API server."""

    def __init__(self, plane, path):
        self._present = {}
        self.deleted = {}
        """The last state of each deleted object, by its UID."""
        self._thread = threading.Thread(target=self._follow, args=(Kube(plane), path), daemon=True)
        self._thread.start()

    def items(self):
        assert self._thread.is_alive(), "the watch has ended"
        return list(self._present.copy().values())

    def _follow(self, kube, path):
        version = "0"
        with suppress(requests.RequestException):
            while True:  # The API server closes a watch that falls behind.
                params = {"watch": "true", "resourceVersion": version}
                with kube.http.get(kube.plane.url + path, params=params, stream=True) as reply:
                    for event in map(json.loads, reply.iter_lines(chunk_size=None)):
                        version = self._take(event["type"], event["object"])

    def _take(self, kind_of_event, item):
        assert kind_of_event != "ERROR", item
        metadata = item["metadata"]
        if kind_of_event == "DELETED":
            self.deleted[metadata["uid"]] = item
            self._present.pop(metadata["uid"], None)
        else:
            self._present[metadata["uid"]] = item
        return metadata["resourceVersion"]
