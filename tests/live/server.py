"""The one server that the check may write to. Every write adds probe labels to the labels that it already has."""

import time

import requests

PROBE = "labelprop-live"
"""Part of every probe label's key. That also finds the probes of a run that was killed."""
RESTORE_ATTEMPTS = 4


class Stopped(Exception):
    """The check cannot go on."""


def without_probes(labels):
    return {key: value for key, value in labels.items() if PROBE not in key}


def outcome(reply):
    """Such as "200" or "404 not_found"."""
    try:
        return f"{reply.status_code} {reply.json()['error']['code']}"
    except (ValueError, KeyError, TypeError):
        return str(reply.status_code)


def document(reply):
    if reply.status_code != 200:
        raise Stopped(f"{reply.request.method} {reply.request.path_url} answered {outcome(reply)}")
    return reply.json()


class Server:
    def __init__(self, endpoint, token, name):
        self.endpoint = endpoint.rstrip("/")
        self.name = name
        self.interrupted = False
        self._token = token
        self._written = False
        found = [server for server in self.page(name=name)["servers"] if server["name"] == name]
        if not found:
            raise Stopped(f'the project has no server named "{name}"')
        self.id = found[0]["id"]
        self.path = f"/servers/{self.id}"
        self.original = without_probes(found[0]["labels"])

    def send(self, method, path, token=None, **options):
        def authorize(request):  # A plain header would lose to an entry in ~/.netrc.
            request.headers["Authorization"] = f"Bearer {token or self._token}"
            return request

        return requests.request(
            method, self.endpoint + path, auth=authorize, timeout=15, allow_redirects=False, **options
        )

    def page(self, **query):
        return document(self.send("GET", "/servers", params=query))

    def labels(self):
        return document(self.send("GET", self.path))["server"]["labels"]

    def probes(self):
        return {key: value for key, value in self.labels().items() if PROBE in key}

    def try_write(self, probes):
        """The reply, which accepts the probes or refuses them as bad input."""
        assert not without_probes(probes), probes
        labels = self._kept() | probes
        if self.interrupted:
            raise Stopped("interrupted")
        self._written = True
        reply = self.send("PUT", self.path, json={"labels": labels})
        if reply.status_code not in (200, 400, 422):
            raise Stopped(f"a write answered {outcome(reply)}")
        return reply

    def write(self, probes):
        return document(self.try_write(probes))["server"]["labels"]

    def restore(self):
        """Whether a read shows the server with its own labels and no probe."""
        if not self._written:
            return True
        for attempt in range(RESTORE_ATTEMPTS):
            time.sleep(attempt)  # An empty request budget refills at one request a second.
            try:
                kept = self._kept()
                if self.labels() != kept:
                    self.send("PUT", self.path, json={"labels": kept})
                if self.labels() == kept:
                    return True
            except (Stopped, requests.RequestException, KeyError, TypeError):
                continue
        return False

    def _kept(self):
        """Reads again, so that a label which someone adds or changes during the check survives."""
        return self.original | without_probes(self.labels())
