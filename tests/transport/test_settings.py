"""Proxies, and what else on a laptop comes between labelprop and the two APIs."""

import json
import subprocess
from pathlib import Path

import pytest

from labelprop.kube.login.client import environment_proxy
from tests.testbed.replica import process_environment
from tests.testbed.tools import tool
from tests.testbed.tunnel import Tunnel
from tests.testbed.waiting import free_port

NO_PROXIES = {
    name: None
    for kind in ("http", "https", "all", "no")
    for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
}


@pytest.fixture
def tunnel(bed):
    bed.add("a", {"lp.team": "x"})
    bed.environment |= NO_PROXIES
    return bed.enter_context(Tunnel())


def behind_a_proxy(bed, **settings):
    """The proxy variables do not apply to 127.0.0.1, so the cluster gets a name."""
    document = json.loads(Path(bed.environment["KUBECONFIG"]).read_text())
    server = bed.plane.url.replace("127.0.0.1", "cluster.localhost")
    document["clusters"][0]["cluster"] |= {"server": server, "tls-server-name": "kubernetes", **settings}
    return bed.file("kubeconfig", json.dumps(document))


@pytest.mark.parametrize(
    ("start", "protocol", "login"),
    [
        ("", "http", ""),
        ("http://me:p%40ss@", "http", "me:p@ss"),
        ("socks5://", "socks", ""),
        ("socks5h://me:p%40ss@", "socks", "me:p@ss"),
    ],
)
def test_both_apis_are_reached_through_the_proxy_that_kubectl_would_use(bed, tunnel, start, protocol, login):
    settings = dict.fromkeys(["HTTPS_PROXY", "HTTP_PROXY"], start + tunnel.address)
    settings["KUBECONFIG"] = behind_a_proxy(bed)
    kubectl = [tool("kubectl"), "get", "--raw", "/version"]
    subprocess.run(kubectl, env=process_environment(NO_PROXIES | settings), check=True, capture_output=True)
    assert tunnel.asked == {(protocol, "cluster.localhost", login)}

    tunnel.asked.clear()
    bed.sync(HCLOUD_ENDPOINT=bed.hetzner.endpoint.replace("127.0.0.1", "hetzner.localhost"), **settings)
    assert bed.kube.labels("a") == {"team": "x"}
    assert tunnel.asked == {(protocol, host, login) for host in ("cluster.localhost", "hetzner.localhost")}


def test_the_kubeconfigs_proxy_wins_over_the_environment(bed, tunnel):
    kubeconfig = behind_a_proxy(bed, **{"proxy-url": f"socks5://{tunnel.address}"})
    bed.sync(KUBECONFIG=kubeconfig, HTTPS_PROXY=f"127.0.0.1:{free_port()}", NO_PROXY="*")
    assert tunnel.asked == {("socks", "cluster.localhost", "")}


@pytest.mark.parametrize(
    ("scheme", "code", "words"),
    [
        ("socks5", 1, "through the proxy socks5://127.0.0.1"),
        ("http", 1, "through the proxy http://127.0.0.1"),
        ("ftp", 2, "HTTPS_PROXY must be a URL"),
    ],
)
def test_a_proxy_that_does_not_work_is_named_without_its_password(bed, tunnel, scheme, code, words):
    proxy = f"{scheme}://me:hunter2@127.0.0.1:{free_port()}"
    result = bed.run("sync", KUBECONFIG=behind_a_proxy(bed), HTTPS_PROXY=proxy)
    [line] = result.err.splitlines()
    assert (result.code, words in line, "hunter2" in line) == (code, True, False)


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("api.example.com", "", True),
        ("localhost:6443", "", False),
        ("127.0.0.2", "", False),
        ("[::1]:6443", "", False),
        ("api.example.com", "*", False),
        ("api.example.com", "other, .Example.com", False),
        ("api.example.com", "*.example.com", False),
        ("api.example.com", "ample.com,", True),
        ("api.example.com", "example.com:443", False),
        ("api.example.com:6443", "example.com:443", True),
        ("10.96.0.1", "10.0.0.0/8", False),
        ("10.96.0.1:6443", "10.96.0.1:6443", False),
        ("10.96.0.1", "10.0.0.0/16", True),
        ("[fd00::1]", "fd00::/8", False),
    ],
)
def test_loopback_and_no_proxy_are_exempt(host, exempt, proxied):
    chosen = environment_proxy(f"https://{host}", {"HTTPS_PROXY": "proxy:3128", "NO_PROXY": exempt})
    assert chosen == ("http://proxy:3128" if proxied else "")


def test_netrc_never_replaces_a_token(bed):
    bed.add("a", {"lp.team": "x"})
    netrc = bed.file(".netrc", "default login anonymous password me@example.com\n")
    Path(netrc).chmod(0o600)
    bed.sync(HOME=str(bed.folder), NETRC=netrc)
    assert {request.token for request in bed.hetzner.requests} == {bed.hetzner.readonly_token}


def test_hetzner_on_loopback_is_reached_directly_whatever_requests_would_do(bed, tunnel):
    proxies = dict.fromkeys(["HTTPS_PROXY", "HTTP_PROXY"], tunnel.address)
    bed.sync(
        KUBECONFIG=behind_a_proxy(bed),
        HCLOUD_ENDPOINT=bed.hetzner.endpoint,
        NO_PROXY="*.example.com",
        **proxies,
    )
    assert tunnel.asked == {("http", "cluster.localhost", "")}
