"""What `tests/testbed/hetzner.py` assumes, as functions that raise `Differs` when the API does otherwise."""

import time

from tests.live.server import PROBE, outcome

KEY = f"{PROBE}.a"
OTHER_KEY = f"{PROBE}.b"
ASSUMPTIONS = {}


class Differs(Exception):
    pass


class Untried(Exception):
    """This project cannot show it either way."""


def assume(sentence):
    def register(check):
        ASSUMPTIONS[sentence] = check
        return check

    return register


def expect(what, found, expected):
    if found != expected:
        raise Differs(f"{what}: expected {expected!r}, found {found!r}")


def accepted(server, key, value):
    expect(f"writing {key}={value}", outcome(server.try_write({key: value})), "200")
    expect(f"reading {key}", server.probes().get(key), value)


def refused(server, key, value):
    if server.try_write({key: value}).ok:
        raise Differs(f"{key}={value} was accepted")


def selected(server, selector, expected):
    reply = server.send("GET", "/servers", params={"name": server.name, "label_selector": selector})
    expect(f"listing with `{selector}`", outcome(reply), "200")
    ids = [found["id"] for found in reply.json()["servers"]]
    expect(f"`{selector}` selects the server", server.id in ids, expected)


def long_prefix(length):
    """In parts that are each short enough for DNS."""
    return ".".join([PROBE, *["a" * 50] * 5])[:length]


# This comes first: if writes merged, no probe could be removed, so the check stops here.
@assume("A write replaces the whole label set")
def replacement(server):
    server.write({KEY: "1"})
    server.write({OTHER_KEY: "2"})
    expect("the probe labels", server.probes(), {OTHER_KEY: "2"})


@assume("A key's name has at most 63 characters")
def name_length(server):
    accepted(server, PROBE.ljust(63, "a"), "1")
    refused(server, PROBE.ljust(64, "a"), "1")


@assume("A key with a prefix may be longer than 63 characters, as kops's keys are")
def long_keys(server):
    accepted(server, f"{PROBE}/{'a' * 63}", "1")


@assume("A key's prefix has at most 253 characters")
def prefix_length(server):
    accepted(server, f"{long_prefix(253)}/a", "1")
    refused(server, f"{long_prefix(254)}/a", "1")


@assume("A key has at most one slash, and a letter or digit at each end")
def key_spelling(server):
    accepted(server, f"{PROBE}.example.com/A_b-c.1", "1")
    for key in (f"{PROBE}/a/b", f"{PROBE}-", f"-{PROBE}"):
        refused(server, key, "1")


@assume("The prefix hetzner.cloud/ is reserved")
def reserved_prefix(server):
    refused(server, f"hetzner.cloud/{PROBE}", "1")


@assume("A value has 0 to 63 characters")
def value_length(server):
    accepted(server, KEY, "")
    accepted(server, KEY, "a" * 63)
    refused(server, KEY, "a" * 64)


@assume("A value has a letter or digit at each end, and only `-_.` besides")
def value_spelling(server):
    accepted(server, KEY, "A_b-c.1")
    for value in ("a:b", "a/b", "a@b", "-a", "a."):
        refused(server, KEY, value)


@assume("A refused write changes nothing")
def refusal_is_whole(server):
    before = server.write({KEY: "1"})
    if server.try_write({KEY: "2", OTHER_KEY: "not valid!"}).ok:
        raise Untried("the write was accepted")
    expect("the labels", server.labels(), before)


@assume("The selectors `k`, `!k`, `k=v`, `k==v`, `k!=v`, `in`, `notin` and `,` work on a server with `k`")
def selectors(server):
    server.write({KEY: "a"})
    for selector in ("{k}", "{k}=a", "{k}==a", "{k}!=b", "{k} in (a,b)", "{k} notin (b,c)", "{k},{k}=a"):
        selected(server, selector.format(k=KEY), True)
    for selector in ("!{k}", "{k}=b", "{k}!=a", "{k} in (b,c)", "{k} notin (a,b)", "{k},{k}=b"):
        selected(server, selector.format(k=KEY), False)


@assume("`k!=v`, `k notin (v)` and `!k` select a server without `k`, and `k` does not")
def absent_keys(server):
    server.write({})
    for selector in (f"{KEY}!=a", f"{KEY} notin (a)", f"!{KEY}"):
        selected(server, selector, True)
    selected(server, KEY, False)


@assume("`k=` selects a server only if it has `k` with an empty value")
def empty_values(server):
    server.write({KEY: "", OTHER_KEY: "a"})
    selected(server, f"{KEY}=", True)
    selected(server, f"{OTHER_KEY}=", False)
    selected(server, f"{PROBE}.absent=", False)


@assume("A page holds 25 servers by default, and 50 at most")
def page_sizes(server):
    expect("the default per_page", server.page()["meta"]["pagination"]["per_page"], 25)
    reply = server.send("GET", "/servers", params={"per_page": 51})
    expect("asking for 51", outcome(reply), "200")
    expect("per_page after asking for 51", reply.json()["meta"]["pagination"]["per_page"], 50)


@assume("The last page has no next_page")
def last_page(server):
    expect("next_page", server.page(name=server.name)["meta"]["pagination"]["next_page"], None)


@assume("next_page leads to the next servers in the order asked for")
def next_page(server):
    both = [found["id"] for found in server.page(sort="id:desc", per_page=2)["servers"]]
    if len(both) < 2:
        raise Untried("the project has only one server")
    first = server.page(sort="id:desc", per_page=1)
    expect("next_page", first["meta"]["pagination"]["next_page"], 2)
    second = server.page(sort="id:desc", per_page=1, page=2)
    ids = [found["id"] for found in first["servers"] + second["servers"]]
    expect("the IDs on two pages of one", ids, sorted(both, reverse=True))


def rate_limit(server, name):
    value = server.send("GET", server.path).headers.get(f"RateLimit-{name}", "")
    if not value.isdecimal():
        raise Differs(f"RateLimit-{name}: expected a number, found {value!r}")
    return int(value)


@assume("RateLimit-Limit is 3600")
def limit(server):
    expect("RateLimit-Limit", rate_limit(server, "Limit"), 3600)


@assume("RateLimit-Remaining falls with each request")
def remaining(server):
    started = time.monotonic()
    counts = [rate_limit(server, "Remaining") for _ in range(5)]
    if counts[-1] < counts[0]:
        return
    if time.monotonic() - started > 3:
        raise Untried("the replies came too slowly to outrun the refill")
    raise Differs(f"five replies gave {counts}")


@assume("RateLimit-Reset is a Unix time within the next hour")
def reset(server):
    seconds = round(rate_limit(server, "Reset") - time.time())
    if not -300 <= seconds <= 3600 + 300:  # Our clock may be five minutes off.
        raise Differs(f"it is {seconds} s from now")


@assume("An unknown token gets 401 unauthorized")
def unknown_token(server):
    expect("the reply", outcome(server.send("GET", server.path, token="0" * 64)), "401 unauthorized")


@assume("An unknown server gets 404 not_found")
def unknown_server(server):
    expect("the reply", outcome(server.send("GET", "/servers/999999999999")), "404 not_found")


@assume("An invalid label gets 422 invalid_input")
def invalid_label(server):
    expect("the reply", outcome(server.try_write({KEY: "not valid!"})), "422 invalid_input")
