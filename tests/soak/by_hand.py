"""Targets and ports that people add in Hetzner's console, and the promise that no prompt of ours deletes them."""

import itertools
import time
from collections import defaultdict
from typing import NamedTuple

from tests.testbed.serving import Serving

SERVER = "by-hand"


class Addition(NamedTuple):
    service: str
    kind: str
    value: int | str
    """Never used again."""


class ByHand(Serving):
    """Each process reaches Hetzner through an endpoint of its own here, so we know what it saw before it prompted."""

    def __init__(self, hetzner, hccm):
        self.hetzner, self.hccm = hetzner, hccm
        self.added = []
        self.asked_at = defaultdict(float)
        """By kubeconfig: when that process last sent Hetzner a request."""
        self._numbers = itertools.count(1)
        self._callers, self._last_read, self._doomed = {}, {}, []

    def add(self, service, kind):
        """The targets fail their health check, so they never stand in for a Node under the last-target rule."""
        with self.hetzner.lock:
            balancer, number = self.hccm.balancers[service], next(self._numbers)
            if kind == "port":
                value = 9000 + number
                balancer.ports = (*balancer.ports, value)
            elif kind == "IP target":
                value = f"2001:db8:ffff::{number:x}"
                balancer.ips = (*balancer.ips, value)
                self.hetzner.down.add(value)
            else:
                value = self.hetzner.add_server(SERVER).id
                balancer.targets.add(value)
                self.hetzner.down.add(value)
            self.added.append(Addition(service, kind, value))

    def present(self, service=None):
        with self.hetzner.lock:
            return {one for one in self.added if service in (None, one.service) and self._is_there(one)}

    def node_targets(self, service):
        """The names of its targets, without those that were added by hand."""
        with self.hetzner.lock:
            theirs = {SERVER, *(one.value for one in self.added)}
            return [name for name in self.hccm.targets(service) if name not in theirs]

    def deleted_by_prompts(self):
        """Not what came after the prompting process's last read, nor what HCCM had already deleted by itself."""
        with self.hetzner.lock:
            return [one for one in self._doomed if not self._is_there(one)]

    def endpoint_for(self, kubeconfig):
        number = str(next(self._numbers))
        self._callers[number] = kubeconfig
        return f"{self.url}/{number}/v1"

    def saw_prompt(self, kubeconfig, service):
        with self.hetzner.lock:
            there = self.present(service)
            self._doomed += there & self._last_read.get(kubeconfig, there)

    def handle(self, http):
        _, number, path = http.path.split("/", 2)
        http.path = f"/{path}"
        self.asked_at[self._callers[number]] = time.monotonic()
        if path.startswith("v1/load_balancers"):
            self._last_read[self._callers[number]] = self.present()
        self.hetzner.handle(http)

    def _is_there(self, one):
        balancer = self.hccm.balancers[one.service]
        kinds = {"port": balancer.ports, "IP target": balancer.ips, "server target": balancer.targets}
        return one.value in kinds[one.kind]
