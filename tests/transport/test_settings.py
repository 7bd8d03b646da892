"""Proxies, and what else on a laptop comes between labelprop and the two APIs."""

import json
from pathlib import Path

import pytest

from labelprop.transport import proxy_for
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
    """The cluster gets a name, which shows in what the proxy is asked for."""
    document = json.loads(Path(bed.environment["KUBECONFIG"]).read_text())
    server = bed.plane.url.replace("127.0.0.1", "cluster.localhost")
    document["clusters"][0]["cluster"] |= {"server": server, "tls-server-name": "kubernetes", **settings}
    return bed.file("kubeconfig", json.dumps(document))


@pytest.mark.parametrize(
    ("start", "protocol", "login"),
    [
        ("", "http", ""),
        ("http://me:p%40ss@", "http", "me:p@ss"),
        ("socks5h://me:p%40ss@", "socks", "me:p@ss"),
    ],
)
def test_both_apis_are_reached_through_the_proxy(bed, tunnel, start, protocol, login):
    settings = dict.fromkeys(["HTTPS_PROXY", "HTTP_PROXY"], start + tunnel.address)
    settings["KUBECONFIG"] = behind_a_proxy(bed)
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
        ("ftp", 2, "HTTPS_PROXY or ALL_PROXY must be a URL"),
        ("http://[", 2, "must be a URL"),
    ],
)
def test_a_proxy_that_does_not_work_is_named_without_its_password(bed, tunnel, scheme, code, words):
    proxy = f"{scheme}://me:hunter2@127.0.0.1:{free_port()}"
    result = bed.run("sync", KUBECONFIG=behind_a_proxy(bed), HTTPS_PROXY=proxy)
    [line] = result.err.splitlines()
    assert (result.code, words in line, "hunter2" in line) == (code, True, False)


def test_netrc_never_replaces_a_token(bed):
    bed.add("a", {"lp.team": "x"})
    netrc = bed.file(".netrc", "default login anonymous password me@example.com\n")
    Path(netrc).chmod(0o600)
    bed.sync(HOME=str(bed.folder), NETRC=netrc)
    assert {request.token for request in bed.hetzner.requests} == {bed.hetzner.readonly_token}


@pytest.mark.parametrize(("exempt", "proxied"), [("other.localhost", {"cluster.localhost"}), ("*", set())])
def test_no_proxy_exempts_a_host(bed, tunnel, exempt, proxied):
    proxies = dict.fromkeys(["HTTPS_PROXY", "HTTP_PROXY"], tunnel.address)
    kubeconfig = behind_a_proxy(bed) if proxied else bed.environment["KUBECONFIG"]
    bed.sync(KUBECONFIG=kubeconfig, NO_PROXY=exempt, **proxies)
    assert {host for _, host, _ in tunnel.asked} == proxied


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("variables", [("HTTPS_PROXY", "HTTP_PROXY"), ("all_proxy",)])
def test_loopback_is_never_proxied(bed, tunnel, host, variables):
    bed.sync(
        KUBECONFIG=behind_a_proxy(bed, server=bed.plane.url.replace("127.0.0.1", host)),
        HCLOUD_ENDPOINT=bed.hetzner.endpoint.replace("127.0.0.1", host),
        **dict.fromkeys(variables, f"http://{tunnel.address}"),
    )
    assert tunnel.asked == set()


@pytest.mark.parametrize("host", ["127.8.0.1", "[::1]", "[::ffff:127.0.0.1]", "LOCALHOST"])
def test_every_spelling_of_loopback_counts(monkeypatch, host):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    assert proxy_for(f"https://{host}:6443") == ""


def test_the_kubeconfigs_own_proxy_is_used_even_for_loopback(bed, tunnel):
    bed.sync(
        KUBECONFIG=behind_a_proxy(bed, server=bed.plane.url, **{"proxy-url": f"http://{tunnel.address}"})
    )
    assert tunnel.asked == {("http", "127.0.0.1", "")}
