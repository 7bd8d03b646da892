"""`run` when an outside API fails: Nodes stay as they are, it shows, there is no storm, and it heals."""

import socket
import threading
from pathlib import Path

import pytest
import yaml

from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.waiting import until


@pytest.mark.parametrize("fault", [429, 503, "html", "drop"])
def test_hetzner_failing(bed, start, fault):
    server = bed.add("a", {"lp.team": "x"})
    replica = start(fast=True)
    bed.hetzner.fault = lambda _: fault
    until(lambda: replica.metric("problems", reason="HetznerFailed"))
    server.labels = {"lp.team": "y"}
    bed.forget_requests()
    failed = replica.metric("passes_total", result="failure")
    until(lambda: replica.metric("passes_total", result="failure") > failed)
    assert bed.hetzner.count() <= 4
    assert (bed.writes("nodes"), replica.status("/healthz"), replica.status("/readyz")) == ([], 200, 200)

    bed.hetzner.fault = None
    until(lambda: bed.kube.labels("a") == {"team": "y"})
    until(lambda: replica.logs("HetznerFailed is over"))
    assert [entry["reason"] for entry in replica.logs() if entry["level"] == "error"] == ["HetznerFailed"]


def test_while_hetzner_hangs_drift_is_repaired_the_gate_stays_and_sigterm_works(bed, start):
    bed.add("a", {"lp.team": "x"})
    replica = start("", "--leader-elect", fast=True)
    bed.hetzner.fault = lambda _: "hang"
    bed.add("joins", taints=[GATE])
    until(lambda: bed.hetzner.count(r"/servers/\d+"))
    bed.kube.label("a", {"team": None})
    until(lambda: bed.kube.labels("a") == {"team": "x"})
    assert (bed.kube.taints("joins"), replica.status("/healthz")) == ([GATE], 200)
    assert replica.terminate() == 0


def test_sigterm_works_while_the_api_server_hangs(bed, start):
    bed.add("a", {"lp.team": "x"})
    proxy, hanging = bed.proxy(), threading.Event()
    replica = start("", "--leader-elect")
    proxy.fault = lambda method, _: (method == "PATCH" and hanging.set()) or proxy.closing.wait()
    bed.kube.label("a", {"team": None})
    until(hanging.is_set)
    assert replica.terminate() == 0


def test_sigterm_works_while_several_patches_hang(bed):
    proxy = bed.proxy()
    hanging = []
    proxy.fault = lambda method, path: (
        (hanging.append(path) or proxy.closing.wait()) if method == "PATCH" else None
    )
    bed.fleet(3, {"lp.team": "x"})
    replica = bed.controller()
    until(lambda: len(hanging) > 1)
    assert replica.terminate() == 0


def test_a_rotated_token_is_picked_up(bed, start):
    server = bed.add("a")
    path = bed.file("token", bed.hetzner.readonly_token)
    replica = start(fast=True, HCLOUD_TOKEN=None, HCLOUD_TOKEN_FILE=path)
    bed.hetzner.readonly_token = "r0tated" * 9
    until(lambda: replica.logs("does not accept the token"))
    server.labels = {"lp.team": "x"}
    bed.file("token", bed.hetzner.readonly_token + "\n")
    until(lambda: bed.kube.labels("a") == {"team": "x"})


def test_a_rotated_kubernetes_token_is_picked_up(bed):
    bed.add("a", {"lp.team": "x"})
    kubeconfig = yaml.safe_load(Path(bed.environment["KUBECONFIG"]).read_text())
    user = kubeconfig["users"][0]["user"]
    token, user["tokenFile"] = user.pop("token"), str(bed.file("token", "expired"))
    replica = bed.controller(KUBECONFIG=bed.file("kubeconfig", yaml.safe_dump(kubeconfig)))
    until(lambda: replica.logs("does not accept our credentials"))
    bed.file("token", token)
    until(lambda: bed.kube.labels("a") == {"team": "x"})


def test_it_starts_with_both_apis_down_and_waits(bed):
    bed.add("a", {"lp.team": "x"})
    bed.configure("hetzner: {budget: 100%}")
    proxy = bed.proxy()
    proxy.fault, bed.hetzner.fault = lambda *_: "drop", lambda _: "drop"
    replica = bed.controller()
    until(lambda: replica.metric("problems", reason="KubernetesFailed"))
    assert (replica.status("/healthz"), replica.status("/readyz"), bed.hetzner.count()) == (200, 503, 0)
    proxy.fault = None
    until(lambda: replica.metric("problems", reason="HetznerFailed"))
    bed.hetzner.fault = None
    until(lambda: bed.kube.labels("a") == {"team": "x"})


def test_the_api_server_restarting(bed, start):
    server = bed.add("a", {"lp.team": "x"})
    replica = start(fast=True)
    bed.plane.stop_apiserver()
    try:
        until(lambda: replica.metric("problems", reason="KubernetesFailed"))
        server.labels = {"lp.team": "y"}
        assert replica.status("/healthz") == 200
    finally:
        bed.plane.start_apiserver()
    bed.add("joins", {"lp.team": "y"})
    until(lambda: bed.kube.having("team=y") == ["a", "joins"])
    assert replica.metric("api_failures_total", api="kubernetes") < 30


@pytest.mark.parametrize(
    ("fault", "words"), [("expire_watches", "410"), ("silence_watches", "no answer in time")]
)
def test_a_watch_that_expires_or_goes_silent(bed, start, fault, words):
    bed.add("a", {"lp.team": "x"})
    proxy = bed.proxy()
    replica = start(
        constants={"labelprop.kube.api.WATCH_SECONDS": 4, "labelprop.kube.watch.WATCH_SECONDS": 4}
    )
    until(lambda: proxy.open_watches == 2)
    getattr(proxy, fault)()
    bed.kube.label("a", {"team": None})
    bed.add("joins", {"lp.team": "x"})
    until(lambda: bed.kube.having("team") == ["a", "joins"], timeout=60)
    assert replica.metric("api_failures_total", api="kubernetes") >= 1
    assert replica.logs(words)


def test_a_refused_patch_backs_off_and_does_not_stop_the_others(bed, start):
    bed.add("refused", {"lp.team": "x"})
    proxy = bed.proxy()
    proxy.fault = lambda _, path: 422 if "/refused?" in path else None
    replica = start(fast=True)
    bed.add("fine", {"lp.team": "x"})
    replica.passes(8)
    assert (bed.kube.having("team"), replica.metric("problems", reason="WriteFailed")) == (["fine"], 1)
    assert sum("/refused?" in path for _, path in proxy.requests) <= 5
    proxy.fault = None
    until(lambda: bed.kube.having("team") == ["fine", "refused"])


def test_an_address_that_cannot_be_used_exits_2(bed):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for listen, words in (
            ("8080", "is not HOST:PORT"),
            (f"127.0.0.1:{taken.getsockname()[1]}", "already in use"),
        ):
            result = bed.process("run", "--listen", listen)
            assert result.wait() == 2
            assert words in result.stderr.read()


def test_a_silent_watch_cannot_hide_that_a_node_is_the_last_target(bed, start):
    server = bed.add("a")
    bed.add("b")
    bed.kube.add_service("web")
    proxy = bed.proxy()
    replica = start(fast=True)
    until(lambda: proxy.open_watches == 2)
    proxy.silence_watches()
    bed.kube.label("b", {EXCLUDE: "true"})
    server.labels = {"lp/exclude-lb": "true"}
    replica.passes(3)
    assert (bed.kube.having(EXCLUDE), replica.metric("held_changes", reason="LastTarget")) == (["b"], 1)


def test_a_delayed_removal_is_not_made_on_old_evidence(bed, start):
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    server.labels = {}
    proxy = bed.proxy()

    refusals = [422, 422]  # The patch, and then the same without the record of changes.

    def refuse_and_restore(method, path):
        if method == "PATCH" and "/nodes/" in path and refusals:
            server.labels = {"lp.team": "x", "lp.marker": "1"}
            return refusals.pop()
        return None

    proxy.fault = refuse_and_restore
    bed.forget_requests()
    start(fast=True)
    until(lambda: bed.kube.labels("a") == {"team": "x", "marker": "1"})
    assert bed.writes("nodes") == ["a"]


def test_it_is_not_alive_while_its_loop_is_stuck(bed):
    bed.add("a")
    release = threading.Event()
    bed.hetzner.fault = lambda _: None if release.wait(9) else 503
    replica = bed.controller(constants={"labelprop.controller.loop.STUCK_AFTER": 1})
    until(lambda: replica.status("/healthz") == 503)
    release.set()
    until(lambda: replica.status("/healthz") == 200)


def test_a_pass_is_overdue_only_while_one_that_was_due_has_not_succeeded(bed):
    bed.add("a")
    bed.configure("schedule: {cron: '0 0 1 1 *'}")
    bed.hetzner.set_limit(3_600_000)
    bed.hetzner.fault = lambda _: 403
    replica = bed.controller()
    until(lambda: replica.metric("pass_overdue_seconds") > 1)
    bed.hetzner.fault = None
    until(lambda: replica.metric("passes_total", result="success"))
    assert replica.metric("pass_overdue_seconds") == 0


def test_a_pass_that_cannot_list_the_nodes_is_reported_and_made_again(bed, start):
    server = bed.add("a")
    proxy = bed.proxy()
    replica = start(fast=True)
    proxy.fault = lambda _, path: 403 if "/nodes?" in path and "watch" not in path else None
    until(lambda: replica.metric("passes_total", result="failure"))
    assert replica.metric("problems", reason="KubernetesFailed") == 1
    server.labels = {"lp.team": "x"}
    proxy.fault = None
    until(lambda: bed.kube.labels("a") == {"team": "x"})
    until(lambda: not replica.metric("problems", reason="KubernetesFailed"))
