"""Kubeconfigs as laptops have them, against an API server that accepts client certificates."""

import base64
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3.util.ssl_
import yaml
from kubernetes.config import incluster_config

from labelprop.kube.api import Api, Resource
from labelprop.kube.login import Session
from labelprop.model.errors import ApiFailure
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.proxy import KubeProxy
from tests.testbed.replica import process_environment, start_labelprop
from tests.testbed.waiting import until

EXEC_VERSION = "client.authentication.k8s.io/v1"
SECRET = "s3cret" * 6
OPENSSL_CONFIG = """
[req]
distinguished_name = name
[name]
[old]
basicConstraints = critical, CA:true
subjectKeyIdentifier = none
[modern]
basicConstraints = critical, CA:true
keyUsage = keyCertSign
[leaf]
subjectAltName = DNS:old.localhost
subjectKeyIdentifier = none
authorityKeyIdentifier = none
"""


class CertifiedPlane(ControlPlane):
    """As `old.localhost`, it serves a certificate whose CA has no key usage and no key identifiers."""

    def __init__(self, folder):
        super().__init__(folder)
        (self.folder / "openssl.cnf").write_text(OPENSSL_CONFIG)
        self._certify("ca", "/CN=kubernetes", "old")
        self._certify("stranger", "/CN=stranger", "modern")
        for name, subject in (("server", "/CN=server"), ("client", "/CN=laptop/O=system:masters")):
            self._certify(name, subject, "leaf", "-CA", "ca.crt", "-CAkey", "ca.key")

    def pem(self, name):
        return (self.folder / name).read_text()

    def inline(self, name):
        return base64.b64encode(self.pem(name).encode()).decode()

    def _certify(self, name, subject, kind, *signer):
        command = f"openssl req -x509 -config openssl.cnf -extensions {kind} -subj {subject} -days 2 -nodes"
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -out {name}.crt"
        subprocess.run(
            [*command.split(), *key.split(), *signer], cwd=self.folder, check=True, capture_output=True
        )

    def _start(self, name, *flags):
        if name == "kube-apiserver":
            pair = f"{self.folder}/server.crt,{self.folder}/server.key"
            flags += (f"--client-ca-file={self.folder}/ca.crt", f"--tls-sni-cert-key={pair}:old.localhost")
        super()._start(name, *flags)


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    with CertifiedPlane(tmp_path_factory.mktemp("certified")) as plane:
        yield plane


@pytest.fixture
def bed(certified, tmp_path):
    with Bed(certified, tmp_path) as bed:
        bed.add("a", {"lp.team": "x"})
        bed.token = certified.tokens["labelprop"]
        yield bed


def kubeconfig_text(bed, user, cluster=None):
    cluster = {
        "server": bed.plane.url,
        "certificate-authority-data": bed.plane.inline("apiserver.crt"),
        **(cluster or {}),
    }
    document = {
        "clusters": [{"name": "prod", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
        "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "me"}}],
        "current-context": "prod",
    }
    return yaml.safe_dump(document)


def kubeconfig(bed, user, cluster=None):
    return bed.file("kubeconfig", kubeconfig_text(bed, user, cluster))


def client_certificate(bed):
    return {
        "client-certificate-data": bed.plane.inline("client.crt"),
        "client-key-data": bed.plane.inline("client.key"),
    }


def plugin(bed, script, **settings):
    """It keeps what it is told on each run, for `runs`."""
    path = bed.file("plugin", f'#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> {bed.folder}/runs\n{script}\n')
    Path(path).chmod(0o755)
    return {
        "exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", "interactiveMode": "Never", **settings}
    }


def answering(bed, seconds=None, **status):
    if seconds is not None:
        status["expirationTimestamp"] = (
            f"{datetime.fromtimestamp(time.time() + seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
        )
    answer = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
    return f"cat {bed.file('answer', json.dumps(answer))}"


def certificate_plugin(bed):
    pair = {
        "clientCertificateData": bed.plane.pem("client.crt"),
        "clientKeyData": bed.plane.pem("client.key"),
    }
    return plugin(bed, answering(bed, **pair))


def runs(bed):
    return [json.loads(line) for line in (bed.folder / "runs").read_text().splitlines()]


def token_file(bed):
    bed.file("token", f"{bed.token}\n")
    return {"tokenFile": "token"}


def who(api):
    reviews = Resource("selfsubjectreviews", "authentication.k8s.io")
    return api.request("create", reviews, body={})["status"]["userInfo"]


def connect(path, context=None):
    return Api(Session(path, context, {}))


@pytest.mark.parametrize(
    "user",
    [
        token_file,
        client_certificate,
        lambda bed: {
            f"client-{k}": str(bed.plane.folder / f"client.{v}")
            for k, v in (("certificate", "crt"), ("key", "key"))
        },
        lambda bed: {
            "client-certificate": bed.file("both", "".join(map(bed.plane.pem, ("client.crt", "client.key"))))
        },
        certificate_plugin,
        lambda bed: {"auth-provider": {"name": "oidc", "config": {"id-token": bed.token}}},
    ],
)
def test_each_kind_of_user_works(bed, user):
    bed.sync(KUBECONFIG=kubeconfig(bed, user(bed)))
    assert bed.kube.labels("a") == {"team": "x"}


def python(bed, program, *args, **environment):
    command = [sys.executable, "-c", program, *args]
    settings = process_environment(bed.environment | environment)
    return subprocess.run(command, env=settings, capture_output=True, text=True)


@pytest.mark.parametrize("user", [token_file, client_certificate])
def test_an_old_style_ca_is_accepted_as_by_kubectl(bed, user, monkeypatch):
    # From Python 3.13, urllib3 turns on the strict checks that refuse this CA. This has it do so on any version.
    newer = SimpleNamespace(**vars(sys) | {"version_info": max(sys.version_info[:2], (3, 13))})
    monkeypatch.setattr(urllib3.util.ssl_, "sys", newer)
    old = {"certificate-authority-data": bed.plane.inline("ca.crt"), "tls-server-name": "old.localhost"}
    bed.sync(KUBECONFIG=kubeconfig(bed, user(bed), old))
    assert bed.kube.labels("a") == {"team": "x"}


@pytest.mark.parametrize("user", [token_file, lambda bed: plugin(bed, answering(bed, token=bed.token))])
def test_no_credential_is_sent_over_plain_http_as_with_kubectl(bed, user):
    proxy = bed.enter_context(KubeProxy(bed.plane, tls=False))
    path = kubeconfig(bed, user(bed), {"server": proxy.url})
    proxy.fault = lambda *_: 401
    result = bed.run("sync", KUBECONFIG=path)
    assert proxy.authorizations == {None}
    assert "none are sent to an http:// server" in result.err
    assert not (bed.folder / "runs").exists()


def test_a_plugin_beside_a_client_certificate_is_skipped_as_by_kubectl(bed):
    path = kubeconfig(bed, client_certificate(bed) | plugin(bed, answering(bed, token=bed.token)))
    assert who(connect(path))["username"] == "laptop"
    assert not (bed.folder / "runs").exists()


def test_a_redirect_is_not_followed(bed):
    elsewhere, proxy = bed.proxy(), bed.proxy()
    proxy.handle = lambda http: http.reply(307, b"", {"Location": elsewhere.url + http.path})
    assert "with 307" in bed.run("sync").err
    assert elsewhere.requests == []


@pytest.mark.parametrize("expired", [{}, {"id-token": "e30.eyJleHAiOjF9.c2ln"}])
def test_without_a_valid_oidc_token_it_asks_for_kubectl_and_spends_no_refresh_token(bed, expired):
    issuer = bed.proxy()
    config = {"idp-issuer-url": issuer.url, "client-id": "laptop", "refresh-token": SECRET, **expired}
    path = kubeconfig(bed, {"auth-provider": {"name": "oidc", "config": config}})
    before = Path(path).read_text()
    result = bed.run("plan", KUBECONFIG=path)
    assert Path(path).read_text() == before
    assert issuer.requests == []
    assert result.code == 1
    assert "`kubectl get nodes`" in result.err


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (
            lambda bed: {"certificate-authority-data": bed.plane.inline("stranger.crt")},
            "self-signed certificate",
        ),
        (lambda bed: {"certificate-authority-data": None}, "self-signed certificate"),
        (lambda bed: {"tls-server-name": "server"}, "Hostname mismatch"),
    ],
)
def test_the_servers_certificate_is_still_verified(bed, cluster, words):
    result = bed.run("sync", KUBECONFIG=kubeconfig(bed, {"token": bed.token}, cluster(bed)))
    assert (result.code, bed.requests()) == (1, [])
    assert words in result.err


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_verification_can_be_switched_off(bed):
    cluster = {"certificate-authority-data": None, "insecure-skip-tls-verify": True}
    assert bed.sync(KUBECONFIG=kubeconfig(bed, {"token": bed.token}, cluster)).json["summary"]["matched"] == 1


@pytest.mark.parametrize("user", [client_certificate, certificate_plugin])
def test_no_private_key_goes_to_the_temporary_folder(bed, user, monkeypatch):
    """With no such folder, any attempt would fail. So no signal can leave a key behind."""
    monkeypatch.setattr(tempfile, "tempdir", str(bed.folder / "missing"))
    assert who(connect(kubeconfig(bed, user(bed))))["username"] == "laptop"


@pytest.mark.parametrize("seconds", [299, None])
def test_a_plugin_runs_once_for_many_requests(bed, seconds):
    bed.fleet(4, {"lp.team": "x"})
    bed.sync(KUBECONFIG=kubeconfig(bed, plugin(bed, answering(bed, seconds, token=bed.token))))
    assert (len(bed.kube.having("team=x")), len(runs(bed))) == (5, 1)


def test_a_plugin_gets_its_arguments_variables_and_cluster(bed):
    script = f'test "$1 $WHO" = "a b me" && {answering(bed, token=bed.token)}'
    user = plugin(bed, script, args=["a b"], env=[{"name": "WHO", "value": "me"}], provideClusterInfo=True)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": 7}}
    bed.sync(KUBECONFIG=kubeconfig(bed, user, {"extensions": [extension]}))
    cluster = {
        "server": bed.plane.url,
        "certificate-authority-data": bed.plane.inline("apiserver.crt"),
        "config": {"audience": 7},
        "extensions": [extension],
    }
    assert [run["spec"] for run in runs(bed)] == [{"interactive": False, "cluster": cluster}]


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (
            lambda bed: plugin(bed, "echo 'SSO session\nexpired' >&2; exit 3"),
            "returned 3. SSO session expired",
        ),
        (lambda bed: plugin(bed, f"echo {SECRET}"), "failed to decode process output"),
        (lambda bed: plugin(bed, answering(bed)), "no token or certificate"),
        (lambda bed: plugin(bed, answering(bed, token=SECRET), apiVersion="v0"), "does not match v0"),
        (
            lambda bed: plugin(bed, "", command="./gone"),
            "returned 127",
        ),
    ],
)
def test_a_failing_plugin_gives_its_own_error_and_no_request_is_sent(bed, user, words):
    proxy = bed.proxy()
    result = bed.run("sync", KUBECONFIG=kubeconfig(bed, user(bed), {"server": proxy.url}))
    [line] = result.err.splitlines()
    assert (result.code, proxy.requests, SECRET in line) == (1, [], False)
    assert words in line


def test_a_plugin_that_fails_later_runs_once_and_never_leaves_us_anonymous(bed, monkeypatch):
    proxy = bed.proxy()
    api = connect(kubeconfig(bed, plugin(bed, answering(bed, 300, token=bed.token)), {"server": proxy.url}))
    plugin(bed, "echo logged out >&2; exit 1")
    later = time.time() + 300
    monkeypatch.setattr(time, "time", lambda: later)
    for _ in range(3):
        with pytest.raises(ApiFailure, match="logged out"):
            who(api)
    assert proxy.requests == []
    assert len(runs(bed)) == 2


def test_a_token_file_is_read_again_after_a_minute(bed, monkeypatch):
    api = connect(kubeconfig(bed, token_file(bed)))
    bed.file("token", bed.plane.tokens["limited"])
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert who(api)["username"] == "limited"


def test_a_plugin_runs_again_when_its_token_expires(bed, monkeypatch):
    api = connect(kubeconfig(bed, plugin(bed, answering(bed, 300, token=bed.token))))
    answering(bed, 900, token=bed.plane.tokens["limited"])
    assert who(api)["username"] == "labelprop"
    later = time.time() + 300
    monkeypatch.setattr(time, "time", lambda: later)
    assert ([who(api)["username"] for _ in range(3)], len(runs(bed))) == (["limited"] * 3, 2)


def test_a_token_that_stops_working_is_renewed_and_the_request_goes_through(bed):
    proxy = bed.proxy()
    api = connect(kubeconfig(bed, plugin(bed, answering(bed, token=bed.token)), {"server": proxy.url}))
    assert who(api)["username"] == "labelprop"
    answering(bed, token=bed.plane.tokens["limited"])
    proxy.fault = lambda *_: 401 if len(proxy.requests) == 2 else None
    assert (who(api)["username"], len(runs(bed))) == ("limited", 2)


def test_renewing_never_follows_the_kubeconfig_to_another_cluster(bed):
    first, second = bed.proxy(), bed.proxy()
    api = connect(kubeconfig(bed, {"token": bed.token}, {"server": first.url}))
    who(api)
    kubeconfig(bed, {"token": bed.token}, {"server": second.url})
    first.fault = lambda *_: 401 if len(first.requests) == 2 else None
    who(api)
    assert (len(first.requests), second.requests) == (3, [])


def pod_variables(bed):
    port = bed.plane.url.rpartition(":")[2]
    return {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port, "HOME": str(bed.folder)}


def test_a_pod_follows_its_rotated_token(bed, monkeypatch):
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", bed.file("token", bed.token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", bed.plane.ca)
    api = Api(Session(None, None, pod_variables(bed)))
    assert who(api)["username"] == "labelprop"

    bed.file("token", bed.plane.tokens["limited"])
    in_a_minute = SimpleNamespace(now=lambda: datetime.now() + timedelta(seconds=61))
    monkeypatch.setattr(incluster_config, "datetime", SimpleNamespace(datetime=in_a_minute))
    assert who(api)["username"] == "limited"


IN_A_READ_ONLY_POD = """
import os, sys

def read_only(event, args):
    if event == "os.mkdir" or (event == "open" and isinstance(args[0], str) and args[2] & (os.O_WRONLY | os.O_RDWR)):
        os.write(2, f"tried to write {args[0]}\\n".encode())
        raise OSError(30, "Read-only file system")

sys.dont_write_bytecode = True
sys.addaudithook(read_only)
from kubernetes.config import incluster_config
incluster_config.SERVICE_TOKEN_FILENAME = os.environ["TOKEN"]
incluster_config.SERVICE_CERT_FILENAME = os.environ["CA"]
"""
"""Permissions do not stop root, and a mount needs root. So this refuses every write from inside the process."""


def test_a_pod_needs_no_writable_folder(bed):
    pod = pod_variables(bed) | {"KUBECONFIG": None, "TOKEN": bed.file("token", bed.token), "CA": bed.plane.ca}
    done = python(bed, IN_A_READ_ONLY_POD + "from labelprop.cli import main; main()", "sync", **pod)
    assert done.returncode == 0, done.stderr
    assert "tried to write" not in done.stderr
    assert bed.kube.labels("a") == {"team": "x"}


def test_a_context_that_impersonates_acts_as_that_user(bed):
    user = {
        "token": bed.token,
        "as": "zoë",
        "as-groups": ["a", "b"],
        "as-user-extra": {"x.io/why": ["drill"]},
    }
    expected = {
        "username": "zoë",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"x.io/why": ["drill"]},
    }
    assert who(connect(kubeconfig(bed, user))) == expected


def test_of_several_files_the_first_wins_as_in_kubectl(bed):
    first = kubeconfig(bed, {"token": bed.token})
    paths = os.pathsep.join(["/nonexistent", first, bed.plane.kubeconfig(bed.plane.tokens["limited"])])
    assert [who(connect(paths, context))["username"] for context in (None, "test")] == [
        "labelprop",
        "limited",
    ]


def test_a_kubeconfig_that_kubectl_reads_is_read(bed):
    good = kubeconfig_text(bed, {"token": bed.token}, {"insecure-skip-tls-verify": False})
    cases = {
        "UTF-16": good.encode("utf-16"),
        "ends in ---": f"{good}---\n".encode(),
        "a second document": f"{good}---\ncurrent-context: other\n".encode(),
        "stray tabs": good.replace("context: prod", "context:\tprod\t").encode(),
        "JSON with tabs": json.dumps(yaml.safe_load(good), indent="\t").encode(),
    }
    for how, data in cases.items():
        (path := bed.folder / "saved").write_bytes(data)
        paths = os.pathsep.join([bed.file("empty", ""), str(path), os.devnull])
        assert who(connect(paths))["username"] == "labelprop", how


def test_of_several_files_an_error_names_the_one_at_fault(bed):
    broken = bed.file("broken", "clusters: none")
    result = bed.run("sync", KUBECONFIG=os.pathsep.join([kubeconfig(bed, {}), broken]))
    assert result.err.startswith(
        f'error: {broken}: this is not a valid kubeconfig: "clusters" must be a list'
    )


def test_a_token_file_wins_over_a_token_which_stands_in_while_the_file_is_missing(bed):
    path = kubeconfig(bed, {"token": bed.plane.tokens["limited"], **token_file(bed)})
    assert who(connect(path))["username"] == "labelprop"
    (bed.folder / "token").unlink()
    assert who(connect(path))["username"] == "limited"


def test_run_says_what_a_plugin_waits_for_and_is_unhealthy_until_it_answers(bed):
    proxy = bed.proxy()
    hang = bed.folder / "hang"
    bed.callback(hang.unlink, missing_ok=True)
    waiting = f"test -e {hang} && echo Open the login page >&2; while test -e {hang}; do sleep 0.1; done"
    user = plugin(bed, f"{waiting}; {answering(bed, token=bed.token)}")
    replica = bed.controller(
        KUBECONFIG=kubeconfig(bed, user, {"server": proxy.url}),
        constants={"labelprop.kube.plugin.OVERDUE_AFTER": 1},
    ).started()
    hang.touch()
    proxy.fault = lambda *_: 401 if len(runs(bed)) == 1 else None
    until(lambda: replica.logs('"./plugin" has not answered') and replica.logs("says: Open the login page"))
    assert replica.status("/healthz") not in (200, None)

    hang.unlink()
    until(lambda: replica.status("/healthz") == 200)
    bed.add("b", {"lp.team": "y"})
    until(lambda: bed.kube.labels("b") == {"team": "y"})


def test_what_a_plugin_says_is_shown_when_our_output_is_a_pipe(bed):
    user = plugin(bed, f"printf 'Open the login page' >&2; {answering(bed, token=bed.token)}")
    assert "Open the login page" in bed.sync(KUBECONFIG=kubeconfig(bed, user)).err


def test_a_plugin_that_fails_on_a_terminal_is_said_to_have_failed(bed):
    path = kubeconfig(bed, plugin(bed, "echo logged out >&2; exit 1"))
    _, terminal = map(bed.enter_context, map(os.fdopen, os.openpty()))
    with start_labelprop(
        ["plan"], bed.environment | {"KUBECONFIG": path}, stdout=terminal, stderr=subprocess.PIPE, text=True
    ) as process:
        errors = process.communicate()[1]
    assert errors.startswith("logged out\n")
    assert '"./plugin" failed: it exited with an error' in errors


def test_impersonation_also_holds_over_plain_http(bed):
    path = kubeconfig(bed, {"token": SECRET, "as": "viewer"}, {"server": bed.hetzner.endpoint})
    assert Session(path, None, {}).login().headers == (("Impersonate-User", "viewer"),)


def test_a_bad_kubeconfig_gets_one_line_that_quotes_no_credential(bed):
    good = kubeconfig_text(bed, {"token": SECRET})
    mismatched = client_certificate(bed) | {"client-key-data": bed.plane.inline("ca.key")}
    cases = {
        'there is no context "prd". Did you mean "prod"?': good.replace("context: prod", "context: prd"),
        "no context is current": good.replace("current-context: prod", ""),
        'there is no user "you"': good.replace("user: me", "user: you"),
        "kubeconfig:3: this is not valid YAML": f"users:\n- user:\n\ttoken: {SECRET}\n",
        '"users" must be a list': f"users: {{token: {SECRET}}}\n{good.replace('users:', 'x:')}",
        "kubeconfig: the kubeconfig is empty": "# nothing\n",
        "kubeconfig:1: this is not a kubeconfig": SECRET,
        '"server" is missing': good.replace("server:", "sever:"),
        '"command" is missing': kubeconfig_text(bed, {"exec": {"args": [SECRET]}}),
        '"client-key" names cannot be read': kubeconfig_text(bed, {"client-key": SECRET}),
        "must be true or false": kubeconfig_text(bed, {}, {"insecure-skip-tls-verify": "false"}),
        "only oidc is supported": kubeconfig_text(bed, {"auth-provider": {"name": "gcp"}}),
        "a character that cannot be sent": kubeconfig_text(bed, {"token": f"{SECRET}\nmore"}),
        '"token" must be a string': kubeconfig_text(bed, {"token": [SECRET]}),
        "gone: cannot read the file": kubeconfig_text(bed, {"tokenFile": "gone"}),
        '"client-key-data" must be base64': kubeconfig_text(bed, {"client-key-data": f"{SECRET}x"}),
        "key must match": kubeconfig_text(bed, mismatched),
        "must be PEM": kubeconfig_text(bed, {}, {"certificate-authority-data": "YWJj"}),
        '"server" must be a URL': kubeconfig_text(bed, {}, {"server": "https://127.0.0.1:port"}),
    }
    for words, text in cases.items():
        result = bed.run("sync", KUBECONFIG=bed.file("kubeconfig", text))
        [line] = result.err.splitlines()
        assert (result.code, words in line, SECRET in line) == (2, True, False), line


@pytest.mark.parametrize(
    ("bundle", "words"),
    [
        ("apiserver.crt", "a 401 reply"),
        (None, "self-signed certificate"),
    ],
)
def test_hetzners_certificate_is_verified_against_the_usual_bundle(bed, bundle, words):
    """The API server stands in, since the simulator has no TLS. Its refusal shows that the handshake passed."""
    trust = {"REQUESTS_CA_BUNDLE": bundle and str(bed.plane.folder / bundle), "CURL_CA_BUNDLE": None}
    assert words in bed.run("sync", HCLOUD_ENDPOINT=bed.plane.url, **trust).err
