"""Samples of the annotations that each release wrote. They must open, whole, for ever."""

from labelprop.balancers.record import Record, digest, format_record, parse_record
from labelprop.model.keys import ANNOTATION, Key
from labelprop.model.objects import Node
from labelprop.model.ownership import Claim, claim_on, format_claims, parse_claims

TARGETS_1 = (
    '{"version":1,"digest":"a9f8e6b63a2628a8+b00f51d65d311963","attempt":2,"time":"2027-01-15T08:00:00.000Z"}'
)
OWNED_2 = (
    '{"version":2,"keys":{"a":{"value":"1","from":["lp.a"]},"b:NoSchedule":{"value":"","from":["group:db"]},'
    '"c:annotation":{"value":"80c1a09461145f78","from":["group:db"]},"d":{"value":"fsn1","from":["fact:location"]},'
    '"e":{"value":"x","from":["wildcard:team-e"]}}}'
)


def test_targets_version_1():
    record = Record(digest([Node("a", "hcloud://1"), Node("b", "hrobot://2")]), 2, 1800000000)
    assert (parse_record(TARGETS_1, now=1800000001), format_record(record)) == (record, TARGETS_1)


def test_owned_version_2():
    claims = {
        Key("a"): Claim("1", ("lp.a",)),
        Key("b", "NoSchedule"): Claim("", ("group:db",)),
        Key("c", ANNOTATION): claim_on(Key("c", ANNOTATION), '["ssd"]', ("group:db",)),
        Key("d"): Claim("fsn1", ("fact:location",)),
        Key("e"): Claim("x", ("wildcard:team-e",)),
    }
    assert (parse_claims(OWNED_2), format_claims(claims)) == (claims, OWNED_2)


def test_owned_version_1_stays_until_its_node_has_a_change_of_its_own(bed):
    server = bed.add("a", {"lp.team": "x"})
    bed.add("b")
    bed.sync()
    assert bed.run("drain", "a").code == 0
    old = bed.kube.annotations("a")["labelprop/owned"].replace('"version":2', '"version":1')
    bed.kube.annotate("a", {"labelprop/owned": old})
    bed.forget_requests()
    for command in ("plan --check", "sync", "drain a"):
        result = bed.run(*command.split())
        assert (result.code, bed.writes("nodes")) == (0, []), (command, result.err)

    server.labels = {"lp.team": "y"}
    bed.sync()
    assert bed.kube.annotations("a")["labelprop/owned"].startswith('{"version":2,')
