"""The live check passes on the simulator, notices each difference, and leaves the labels as they were."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live import assumptions
from tests.live.__main__ import SIGNALS, main
from tests.live.server import PROBE, Server
from tests.testbed import hetzner as simulator

LABELS = {"lp/exclude-lb": "true", "kops.k8s.io/instance-group": "workers", "empty": ""}


class Recording(simulator.Hetzner):
    """Keeps the labels of each write, and lets a test change each reply."""

    def __init__(self):
        super().__init__()
        self.writes = []
        self.headers = {}
        self.pagination = {}
        self.worker = self.add_server("worker", LABELS)
        self.bystander = self.add_server("bystander", {"team": "search"})

    def handle(self, http):
        if http.command == "PUT":
            self.writes.append(json.loads(http.body)["labels"])
        http.reply = lambda status, body, headers=None, cut=False: type(http).reply(
            http, status, body, (headers or {}) | self.headers, cut
        )
        super().handle(http)

    def _page(self, *arguments):
        page = super()._page(*arguments)
        page["meta"]["pagination"] |= self.pagination
        return page

    @property
    def environment(self):
        return {"HCLOUD_ENDPOINT": self.endpoint, "HCLOUD_TOKEN": self.token}


@pytest.fixture
def hetzner():
    with Recording() as hetzner:
        yield hetzner


def test_the_simulator_confirms_every_assumption_and_only_probe_labels_are_written(hetzner, capsys):
    assert main("worker", hetzner.environment) == 0
    output = capsys.readouterr().out
    assert output.count("\nconfirmed ") == len(assumptions.ASSUMPTIONS)
    assert hetzner.token not in output
    assert hetzner.worker.labels == LABELS
    assert {(r.method, r.path) for r in hetzner.requests if r.method != "GET"} == {("PUT", "/servers/1001")}
    assert [write for write in hetzner.writes if not LABELS.items() <= write.items()] == []
    assert len(hetzner.requests) < 150


def flip(function, when):
    """Makes one of the simulator's predicates give the opposite answer for some arguments."""

    def change(hetzner, patch):
        real = getattr(simulator, function)
        patch.setattr(simulator, function, lambda *arguments: real(*arguments) != bool(when(*arguments)))

    return change


def header(name, value):
    return lambda hetzner, patch: hetzner.headers.update({name: value})


def pagination(**fields):
    return lambda hetzner, patch: hetzner.pagination.update(fields)


def error_code(status):
    return lambda hetzner, patch: patch.setitem(simulator.ERROR_CODES, status, "something_else")


def merge_writes(hetzner, patch):
    route = hetzner._route

    def merging(request, body):
        if request.method == "PUT":
            body = json.dumps({"labels": hetzner.worker.labels | json.loads(body)["labels"]})
        return route(request, body)

    patch.setattr(hetzner, "_route", merging)


def wipe_on_refusal(hetzner, patch):
    def wipe(request):
        if request.method == "PUT":
            hetzner.worker.labels = {}

    hetzner.fault = wipe


DIFFERENCES = {
    "replacement": merge_writes,
    "name_length": flip("valid_label", lambda key, _: len(key) == 64),
    "long_keys": flip("valid_label", lambda key, _: len(key) == 78),
    "prefix_length": flip("valid_label", lambda key, _: key.find("/") == 254),
    "key_spelling": flip("valid_label", lambda key, _: key.count("/") == 2),
    "reserved_prefix": flip("valid_label", lambda key, _: key.startswith("hetzner.cloud/")),
    "value_length": flip("valid_label", lambda _, value: len(value) == 63),
    "value_spelling": flip("valid_label", lambda _, value: ":" in value),
    "refusal_is_whole": wipe_on_refusal,
    "selectors": flip("selects", lambda selector, _: " in " in selector),
    "absent_keys": flip(
        "selects", lambda selector, labels: "!=" in selector and assumptions.KEY not in labels
    ),
    "empty_values": flip("selects", lambda selector, _: selector.endswith("absent=")),
    "page_sizes": pagination(per_page=25),
    "last_page": pagination(next_page=2),
    "next_page": pagination(next_page=None),
    "limit": header("RateLimit-Limit", ""),
    "remaining": header("RateLimit-Remaining", 3600),
    "reset": header("RateLimit-Reset", 60),
    "unknown_token": error_code(401),
    "unknown_server": error_code(404),
    "invalid_label": error_code(422),
}


@pytest.mark.parametrize("check", assumptions.ASSUMPTIONS.values(), ids=lambda check: check.__name__)
def test_each_assumption_fails_when_the_simulator_differs(hetzner, monkeypatch, check):
    server = Server(hetzner.endpoint, hetzner.token, "worker")
    DIFFERENCES[check.__name__](hetzner, monkeypatch)
    with pytest.raises(assumptions.Differs):
        check(server)
    if check is not assumptions.replacement:
        assert server.restore()
        assert hetzner.worker.labels == LABELS


def test_a_difference_is_printed_and_fails_the_check(hetzner, monkeypatch, capsys):
    DIFFERENCES["empty_values"](hetzner, monkeypatch)
    hetzner.delete_server(hetzner.bystander)
    assert main("worker", hetzner.environment) == 1
    output = capsys.readouterr().out
    assert "NOT CONFIRMED  `k=` selects" in output
    assert "not tried      next_page" in output
    assert hetzner.worker.labels == LABELS


def test_probes_that_cannot_be_removed_stop_the_check_and_are_reported(hetzner, monkeypatch, capsys):
    monkeypatch.setattr("tests.live.server.RESTORE_ATTEMPTS", 1)
    merge_writes(hetzner, monkeypatch)
    assert main("worker", hetzner.environment) == 2
    assert "NOT restored" in capsys.readouterr().out
    assert hetzner.worker.labels.keys() - LABELS.keys() == {assumptions.KEY, assumptions.OTHER_KEY}


@pytest.mark.parametrize("fault", [429, "html", "drop", "cut"])
def test_labels_are_restored_after_a_write_and_the_first_restore_fail(hetzner, fault):
    hetzner.fault = lambda request: (
        fault if request.method == "PUT" and len(hetzner.writes) in (2, 3) else None
    )
    assert main("worker", hetzner.environment) == 2
    assert hetzner.worker.labels == LABELS


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
def test_labels_are_restored_under_repeated_signals(hetzner, number):
    def interrupt(request):
        if request.method == "PUT":
            process.send_signal(number)

    hetzner.fault = interrupt
    process = subprocess.Popen(
        [sys.executable, "-m", "tests.live", "worker"],
        cwd=Path(__file__).parents[2],
        env=os.environ | hetzner.environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    output, _ = process.communicate(timeout=60)
    assert "error: interrupted" in output
    assert process.returncode == 2
    assert hetzner.worker.labels == LABELS


def test_a_label_added_meanwhile_stays_and_an_earlier_runs_probe_goes(hetzner):
    def add_label(request):
        if request.method == "GET" and len(hetzner.writes) == 1:
            hetzner.worker.labels["team"] = "payments"

    hetzner.worker.labels[f"{PROBE}.old"] = "1"
    hetzner.fault = add_label
    assert main("worker", hetzner.environment) == 0
    assert hetzner.worker.labels == LABELS | {"team": "payments"}


@pytest.mark.parametrize(
    ("name", "token", "message"),
    [
        ("", "{0.token}", "make live SERVER=name"),
        ("absent", "{0.token}", 'no server named "absent"'),
        ("worker", "", "set HCLOUD_TOKEN"),
        ("worker", "{0.token}\nmore", "set HCLOUD_TOKEN"),
        ("worker", "wrong", "401 unauthorized"),
        ("worker", "{0.readonly_token}", "401 token_readonly"),
    ],
)
def test_a_wrong_server_or_token_is_explained(hetzner, capsys, name, token, message):
    assert main(name, hetzner.environment | {"HCLOUD_TOKEN": token.format(hetzner)}) == 2
    output = capsys.readouterr().out
    assert message in output
    assert hetzner.token not in output
    assert hetzner.worker.labels == LABELS
