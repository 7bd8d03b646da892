"""A pass when Hetzner, Kubernetes or another client gets in its way."""

import json

import pytest

from tests.testbed.kube import GATE, NODES, taint
from tests.testbed.waiting import free_port


def once_before_patch(proxy, name, action):
    def fault(method, path):
        if method == "PATCH" and path.startswith(f"{NODES}/{name}?"):
            proxy.fault = None
            action()

    proxy.fault = fault


@pytest.fixture
def wiped(bed):
    """A labelled Node whose server has lost its labels, on the first of five pages."""
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    server.labels = {}
    for number in range(240):
        bed.hetzner.add_server(f"other-{number}")
    bed.forget_requests()
    return server


def test_a_taint_added_between_our_read_and_our_write_survives(bed):
    bed.add("a", {"lp-noschedule.ours": ""})
    once_before_patch(bed.proxy(), "a", lambda: bed.kube.add_taint("a", "theirs:NoSchedule"))
    bed.sync()
    assert bed.kube.taints("a") == ["ours:NoSchedule", "theirs:NoSchedule"]
    assert (bed.writes("nodes"), len(bed.hetzner.requests)) == (["a", "a"], 2)


def test_another_taints_time_is_handed_back_unchanged(bed):
    theirs = taint("theirs:NoExecute") | {"timeAdded": "2026-01-02T03:04:05Z"}
    bed.add("a", {"lp-noschedule.ours": ""})
    bed.kube.patch("a", spec={"taints": [theirs]})
    bed.sync()
    assert bed.kube.node("a")["spec"]["taints"] == [theirs, taint("ours:NoSchedule")]


def test_a_node_paused_during_the_pass_is_left_alone(bed):
    bed.add("a", {"lp.team": "x"})
    once_before_patch(bed.proxy(), "a", lambda: bed.kube.annotate("a", {"labelprop/paused": "true"}))
    assert (bed.sync().reasons, bed.kube.labels("a")) == (["Paused"], {})


def test_a_conflict_with_a_newer_pass_does_not_undo_it(bed):
    server = bed.add("a", {"lp.team": "old"})

    def newer_pass():
        server.labels = {"lp.team": "new"}
        owned = json.dumps({"version": 1, "keys": {"team": {"value": "new", "from": ["lp.team"]}}})
        bed.kube.patch("a", metadata={"labels": {"team": "new"}, "annotations": {"labelprop/owned": owned}})

    once_before_patch(bed.proxy(), "a", newer_pass)
    bed.sync()
    assert bed.kube.labels("a") == {"team": "new"}


def test_a_deleted_a_refused_and_a_busy_node_do_not_stop_the_others(bed):
    for name in ("deleted", "refused", "busy", "fine"):
        bed.add(name, {"lp.team": "x"})
    proxy = bed.proxy()

    def fault(method, path):
        if method == "PATCH" and "/deleted?" in path:
            bed.kube.delete_node("deleted")
        if method == "PATCH" and "/busy?" in path:
            bed.kube.set_ready("busy", True, str(len(proxy.requests)))
        return 422 if "/refused?" in path else None

    proxy.fault = fault
    result = bed.sync(code=1)
    assert [(p["node"], p["reason"]) for p in result.json["problems"]] == [
        ("busy", "WriteFailed"),
        ("refused", "WriteFailed"),
    ]
    assert (result.json["summary"]["changed"], bed.kube.having("team")) == (1, ["fine"])


@pytest.mark.parametrize("fault", [429, 503, "drop", "lose"])
def test_a_patch_is_tried_again(bed, fault):
    bed.add("a", {"lp.team": "x"})
    faults = iter([fault])
    bed.proxy().fault = lambda method, _: next(faults, None) if method == "PATCH" else None
    assert bed.sync().json["summary"]["changed"] == 1
    assert bed.kube.labels("a") == {"team": "x"}


def test_an_api_server_that_goes_down_is_not_asked_once_for_every_node(bed):
    bed.fleet(60, {"lp.team": "x"})
    proxy = bed.proxy()
    proxy.fault = lambda method, _: "drop" if method == "PATCH" else None
    result = bed.sync(code=1)
    assert (result.json["summary"]["failed"], len(result.err.splitlines())) == (60, 1)
    assert len({path for method, path in proxy.requests if method == "PATCH"}) <= 32


def test_a_node_list_that_expires_half_way_starts_again(bed, monkeypatch):
    monkeypatch.setattr("labelprop.kube.api.PAGE_SIZE", 5)
    bed.fleet(12)
    faults = iter([410])
    bed.proxy().fault = lambda _, path: next(faults, None) if "continue=" in path else None
    assert bed.sync().json["summary"]["matched"] == 12
    assert next(faults, None) is None


@pytest.mark.parametrize(
    ("fault", "attempts", "words"),
    [
        (500, 3, "500 server_error"),
        (504, 3, "504 timeout"),
        (429, 3, "rate_limit_exceeded"),
        (403, 1, "403 forbidden"),
        ("html", 3, "502 reply"),
        ("cut", 3, "cannot reach Hetzner"),
        (b"{}", 3, "not the Hetzner API's"),
        (b'{"servers": [{"id": 1001}], "meta": {"pagination": {}}}', 3, '"labels" is missing'),
    ],
)
def test_a_failed_page_removes_nothing(bed, wiped, fault, attempts, words):
    bed.hetzner.fault = lambda request: fault if request.page == 3 else None
    result = bed.sync(code=1)
    assert result.reasons == ["HetznerFailed"]
    assert words in result.err
    assert "page 3" in result.err
    assert sum(request.page == 3 for request in bed.hetzner.requests) == attempts
    assert bed.writes() == []


def test_pages_are_followed_when_hetzner_gives_no_totals(bed, wiped):
    bed.hetzner.tell_totals = False
    bed.sync()
    assert ([request.page for request in bed.hetzner.requests], bed.kube.labels("a")) == ([1, 2, 3, 4, 5], {})


def test_nothing_more_is_sent_once_under_a_tenth_of_the_limit_is_left(bed, wiped):
    bed.hetzner.set_limit(100, remaining=12)
    assert "only 9 of the project's 100" in bed.sync(code=1).err
    assert (len(bed.hetzner.requests), bed.writes()) == (3, [])


@pytest.mark.parametrize(("others", "words"), [(False, "lists 0 servers"), (True, "lists 240 servers")])
def test_an_empty_or_wrong_project_removes_nothing(bed, wiped, others, words):
    del bed.hetzner.servers[wiped.id]
    if not others:
        bed.hetzner.servers.clear()
    result = bed.sync("--force", code=1)
    assert (result.reasons, bed.writes()) == (["NothingMatched"], [])
    assert words in result.err


def test_one_missing_server_is_only_a_warning(bed, wiped):
    del bed.hetzner.servers[wiped.id]
    bed.add("b", {"lp.team": "y"})
    assert bed.sync().reasons == ["ServerMissing"]
    assert bed.kube.all_labels() == {"a": {"team": "x"}, "b": {"team": "y"}}


def test_without_provider_ids_the_error_asks_for_hccm(bed):
    bed.kube.add_node("a", "k3s://a", taints=[GATE])
    assert "HCCM" in bed.sync(code=1).err
    assert bed.kube.taints("a") == []


def test_a_token_may_end_in_a_newline_or_come_from_a_windows_file(bed):
    bed.add("a")
    bed.sync(HCLOUD_TOKEN=bed.hetzner.token + "\n")
    (path := bed.folder / "token").write_text(bed.hetzner.token + "\r\n", encoding="utf-16")
    assert bed.sync(HCLOUD_TOKEN=None, HCLOUD_TOKEN_FILE=str(path)).json["summary"]["matched"] == 1


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        (lambda bed: {"HCLOUD_TOKEN": None}, 2, "Set HCLOUD_TOKEN"),
        (lambda bed: {"HCLOUD_TOKEN": "wrong"}, 1, "does not accept the token"),
        (lambda bed: {"HCLOUD_TOKEN": f"{bed.hetzner.token}\nmore"}, 2, "the token alone"),
        (
            lambda bed: {"HCLOUD_TOKEN": None, "HCLOUD_TOKEN_FILE": bed.hetzner.token},
            2,
            "cannot read the file",
        ),
        (lambda bed: {"HCLOUD_ENDPOINT": f"http://127.0.0.1:{free_port()}"}, 1, "Connection refused"),
        (lambda bed: {"HCLOUD_ENDPOINT": "localhost"}, 2, "must be a URL"),
        (lambda bed: {"KUBECONFIG": None, "HOME": str(bed.folder)}, 2, "there is no kubeconfig"),
        (lambda bed: {"KUBECONFIG": "/none"}, 2, "no such kubeconfig"),
        (
            lambda bed: {"KUBECONFIG": bed.file("k", f"a: b: {bed.hetzner.token}")},
            2,
            "k:1: this is not valid YAML",
        ),
        (lambda bed: {"KUBECONFIG": bed.file("k", "- a")}, 2, "k:1: this is not a kubeconfig"),
        (lambda bed: {"KUBECONFIG": bed.plane.kubeconfig("wrong")}, 1, "does not accept our credentials"),
        (
            lambda bed: {"KUBECONFIG": bed.plane.kubeconfig("x", f"http://127.0.0.1:{free_port()}")},
            1,
            "cannot reach the Kub",
        ),
        (lambda bed: {"KUBECONFIG": bed.kube.grant(services="list")}, 1, "may not list nodes"),
        (
            lambda bed: {"KUBECONFIG": bed.kube.grant(nodes="list", services="list", events="create")},
            1,
            "may not patch nodes",
        ),
    ],
)
def test_missing_access_gets_one_clear_line(bed, settings, code, words):
    bed.fleet(3, {"lp.team": "x"})
    result = bed.run("sync", **settings(bed))
    [line] = result.err.splitlines()
    assert (result.code, line[:7]) == (code, "error: ")
    assert words in line


def test_a_failed_event_never_fails_the_pass(bed):
    bed.add("a", {"lp.team": "x"})
    result = bed.sync(KUBECONFIG=bed.kube.grant(nodes="list patch", services="list"))
    assert "may not create events" in result.err
    assert bed.kube.labels("a") == {"team": "x"}


@pytest.mark.parametrize("command", ["label a team=x", "push -f -", "drain a", "export"])
def test_a_command_that_cannot_read_the_servers_writes_nothing(bed, command):
    bed.add("a")
    bed.hetzner.fault = lambda _: 403
    result = bed.run(*command.split(), stdin="groups: {all: {names: ['*'], labels: {team: x}}}")
    assert (result.code, result.out) == (1, "")
    assert "403 forbidden" in result.err
    assert bed.writes() == []
