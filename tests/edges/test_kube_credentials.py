"""Kubeconfigs as laptops have them, against an API server with an old-style CA that accepts client certificates."""

import base64
import json
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
import urllib3.connection
import yaml

from labelprop.edges.kube import access, credentials, plugins
from labelprop.edges.kube.api import Api, Resource
from labelprop.edges.kube.credentials import load_credentials
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.saving import SAVED_AS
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
subjectAltName = IP:127.0.0.1
subjectKeyIdentifier = none
authorityKeyIdentifier = none
"""


class CertifiedPlane(ControlPlane):
    """Its CA has no key usage and no key identifiers, which Python 3.13 demands by default."""

    def __init__(self, folder):
        super().__init__(folder)
        (self.folder / "openssl.cnf").write_text(OPENSSL_CONFIG)
        self._certify("ca", "/CN=kubernetes", "old")
        self._certify("stranger", "/CN=stranger", "modern")
        for name, subject in (("server", "/CN=server"), ("client", "/CN=laptop/O=system:masters")):
            self._certify(name, subject, "leaf", "-CA", "ca.crt", "-CAkey", "ca.key")
        self.ca = str(self.folder / "ca.crt")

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
            files = {"client-ca": "ca.crt", "tls-cert": "server.crt", "tls-private-key": "server.key"}
            flags += tuple(f"--{flag}-file={self.folder / file}" for flag, file in files.items())
        super()._start(name, *flags)


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    def lenient(*args, **options):
        context = strict(*args, **options)
        context.verify_flags = 0
        return context

    strict = urllib3.connection.create_urllib3_context
    with pytest.MonkeyPatch.context() as patch:
        # For the testbed's own requests under Python 3.13. labelprop never has urllib3 make its context.
        patch.setattr(urllib3.connection, "create_urllib3_context", lenient)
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
        "certificate-authority-data": bed.plane.inline("ca.crt"),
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
    return Api(lambda: load_credentials(path, context, {}))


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
        lambda bed: {"auth-provider": {"name": "gcp", "config": {"access-token": bed.token}}},
    ],
)
def test_each_kind_of_user_works_under_an_old_style_ca(bed, user):
    bed.sync(KUBECONFIG=kubeconfig(bed, user(bed)))
    assert bed.kube.labels("a") == {"team": "x"}


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (
            lambda bed: {"certificate-authority-data": bed.plane.inline("stranger.crt")},
            "unable to get local issuer",
        ),
        (lambda bed: {"certificate-authority-data": None}, "unable to get local issuer"),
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


@pytest.mark.parametrize(
    ("user", "ending"), [(client_certificate, signal.SIGTERM), (certificate_plugin, signal.SIGKILL)]
)
def test_no_private_key_is_ever_in_the_temporary_folder(bed, user, ending):
    (temporary := bed.folder / "tmp").mkdir()
    bed.hetzner.fault = lambda _: "hang"
    process = bed.process("sync", KUBECONFIG=kubeconfig(bed, user(bed)), TMPDIR=str(temporary))
    until(lambda: bed.hetzner.requests and bed.requests())
    assert list(temporary.iterdir()) == []
    process.send_signal(ending)
    process.wait()
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("seconds", [299, None])
def test_a_plugin_runs_once_for_thirty_nodes(bed, seconds):
    bed.fleet(29, {"lp.team": "x"})
    bed.sync(KUBECONFIG=kubeconfig(bed, plugin(bed, answering(bed, seconds, token=bed.token))))
    assert (len(bed.kube.having("team=x")), len(runs(bed))) == (30, 1)


def test_a_plugin_gets_its_arguments_variables_and_cluster(bed):
    script = f'test "$1 $WHO" = "a b me" && {answering(bed, token=bed.token)}'
    user = plugin(bed, script, args=["a b"], env=[{"name": "WHO", "value": "me"}], provideClusterInfo=True)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": 7}}
    bed.sync(KUBECONFIG=kubeconfig(bed, user, {"extensions": [extension]}))
    cluster = {
        "server": bed.plane.url,
        "certificate-authority-data": bed.plane.inline("ca.crt"),
        "config": {"audience": 7},
    }
    assert [run["spec"] for run in runs(bed)] == [{"interactive": False, "cluster": cluster}]


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (
            lambda bed: plugin(bed, "echo 'SSO session\nexpired' >&2; exit 3"),
            "exit code 3: SSO session expired",
        ),
        (lambda bed: plugin(bed, f"echo {SECRET}"), "its output is not JSON"),
        (lambda bed: plugin(bed, answering(bed)), 'neither "token" nor'),
        (lambda bed: plugin(bed, answering(bed, token=SECRET), apiVersion="v0"), '"apiVersion" must be "v0"'),
        (
            lambda bed: plugin(bed, "", command="./gone", installHint="brew\ninstall it"),
            "directory. brew install it",
        ),
    ],
)
def test_a_failing_plugin_gives_its_own_error_and_no_request_is_sent(bed, user, words):
    proxy = bed.proxy()
    result = bed.run("sync", KUBECONFIG=kubeconfig(bed, user(bed), {"server": proxy.url}))
    [line] = result.err.splitlines()
    assert (result.code, proxy.requests, SECRET in line) == (1, [], False)
    assert words in line


def test_a_plugin_that_hangs_is_given_up(bed, monkeypatch):
    monkeypatch.setattr(plugins, "UNATTENDED_SECONDS", 0.2)
    assert "gave no answer" in bed.run("sync", KUBECONFIG=kubeconfig(bed, plugin(bed, "exec sleep 600"))).err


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


@pytest.mark.parametrize(
    ("authority", "words"),
    [("ca.crt", "Tunnel connection failed"), ("stranger.crt", "unable to get local issuer")],
)
def test_the_kubeconfigs_ca_may_have_signed_its_proxy_too(bed, authority, words):
    """The API server stands in for the proxy. Its refusal to tunnel shows that the handshake passed."""
    cluster = {"proxy-url": bed.plane.url, "certificate-authority-data": bed.plane.inline(authority)}
    assert words in bed.run("sync", KUBECONFIG=kubeconfig(bed, {"token": bed.token}, cluster)).err


def test_a_pod_follows_its_rotated_token(bed, monkeypatch):
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", bed.folder)
    monkeypatch.setattr(access, "REREAD_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "kubernetes.config.incluster_config", raising=False)
    bed.file("ca.crt", bed.plane.pem("ca.crt"))
    bed.file("token", bed.token)
    port = bed.plane.url.rpartition(":")[2]
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port, "HOME": str(bed.folder)}
    api = Api(lambda: load_credentials(None, None, pod))
    assert who(api)["username"] == "labelprop"
    bed.file("token", bed.plane.tokens["limited"])
    assert who(api)["username"] == "limited"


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
    paths = os.pathsep.join(
        ["/nonexistent", bed.file("empty", ""), first, bed.plane.kubeconfig(bed.plane.tokens["limited"])]
    )
    assert [who(connect(paths, context))["username"] for context in (None, "test")] == [
        "labelprop",
        "limited",
    ]


def test_a_kubeconfig_reads_the_same_however_it_was_saved(bed, save):
    text = kubeconfig_text(bed, client_certificate(bed))
    saved = {way: as_saved(text) for way, as_saved in SAVED_AS.items()}
    saved["JSON with tabs"] = json.dumps(yaml.safe_load(text), indent="\t")
    users = {way: who(connect(str(save(content))))["username"] for way, content in saved.items()}
    assert users == dict.fromkeys(saved, "laptop")


def test_a_bad_kubeconfig_gets_one_line_that_quotes_no_credential(bed):
    good = kubeconfig_text(bed, {"token": SECRET})
    mismatched = client_certificate(bed) | {"client-key-data": bed.plane.inline("ca.key")}
    cases = {
        'there is no context "prd". Did you mean "prod"?': good.replace("context: prod", "context: prd"),
        "no context is current": good.replace("current-context: prod", ""),
        'there is no user "you"': good.replace("user: me", "user: you"),
        "several YAML documents": f"{good}---\n{good}",
        "Indent with spaces": f"users:\n- user:\n\ttoken: {SECRET}\n",
        "Remove the Markdown fence": f"```yaml\n{good}```\n",
        "U+00A0": f"token:\u00a0{SECRET}\n{good}",
        "nests deeper than the limit": "[" * 100_000,
        "a character that cannot be sent": kubeconfig_text(bed, {"token": f"{SECRET}\nmore"}),
        '"token" must be a string': kubeconfig_text(bed, {"token": [SECRET]}),
        "gone: cannot read the file": kubeconfig_text(bed, {"tokenFile": "gone"}),
        '"client-key-data" must be PEM text in base64': kubeconfig_text(
            bed, {"client-key-data": f"-{SECRET}"}
        ),
        "must be a matching pair": kubeconfig_text(bed, mismatched),
        "is not a PEM certificate": kubeconfig_text(bed, {}, {"certificate-authority-data": "YWJj"}),
        '"server" must be a URL': kubeconfig_text(bed, {}, {"server": "https://127.0.0.1:port"}),
    }
    for words, text in cases.items():
        result = bed.run("sync", KUBECONFIG=bed.file("kubeconfig", text))
        [line] = result.err.splitlines()
        assert (result.code, words in line, SECRET in line) == (2, True, False), line


@pytest.mark.parametrize(
    ("bundle", "words"), [("ca.crt", "a 401 reply"), (None, "unable to get local issuer")]
)
def test_hetzners_certificate_is_verified_against_the_usual_bundle(bed, bundle, words):
    """The API server stands in, since the simulator has no TLS. Its refusal shows that the handshake passed."""
    trust = {"REQUESTS_CA_BUNDLE": bundle and str(bed.plane.folder / bundle), "CURL_CA_BUNDLE": None}
    assert words in bed.run("sync", HCLOUD_ENDPOINT=bed.plane.url, **trust).err
