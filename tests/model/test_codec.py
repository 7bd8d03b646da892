"""Node keys survive the trip through a server label."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelprop.model.codec import BUILT_IN_ALIASES, Codec, KeyTooLong, mapping_faults
from labelprop.model.keys import EFFECTS, EXCLUDE, Key
from tests.testbed.hetzner import valid_label

names = st.from_regex(r"([a-z0-9]{1,30}(\.[a-z0-9]{1,30}){0,2}/)?[aB0]([aB0._-]{0,61}[aB0])?", fullmatch=True)
keys = st.builds(
    Key, names | st.sampled_from(list(BUILT_IN_ALIASES.values())), st.sampled_from(["", *EFFECTS])
)


@given(st.sets(keys, max_size=8), st.sampled_from(["lp", "a.b", "x" * 32]))
def test_decode_undoes_encode_once_the_suggested_aliases_are_added(keys, prefix):
    def fits(key):
        try:
            return Codec(prefix).encode(key)
        except KeyTooLong:
            return False

    long_names = {key.name for key in keys if not fits(key)}
    mappings = Codec(prefix).suggest_aliases([key for key in keys if key.name in long_names])
    assert list(mapping_faults(mappings)) == []
    codec = Codec(prefix, mappings)
    for key in keys:
        server_key = codec.encode(key)
        assert len(server_key) <= 63
        assert valid_label(server_key, "")
        assert codec.decode(server_key) == key


def test_the_built_in_aliases_are_permanent():
    assert Codec().decode("lp/exclude-lb") == Key("node.kubernetes.io/exclude-from-external-load-balancers")
    assert Codec().decode("lp/exclude-disruption") == Key("node.kubernetes.io/exclude-disruption")


def test_a_users_alias_for_a_built_in_key_wins_and_both_decode():
    codec = Codec(mappings={"out": EXCLUDE.name})
    assert codec.encode(EXCLUDE) == "lp/out"
    assert codec.decode("lp/out") == codec.decode("lp/exclude-lb") == EXCLUDE


@pytest.mark.parametrize("server_key", ["lp", "lpx.team", "lp-team", "lp-noschedule", "kops.k8s.io/cluster"])
def test_other_server_labels_mean_nothing(server_key):
    assert (Codec().decode(server_key), Codec().near_miss(server_key)) == (None, None)


@pytest.mark.parametrize("prefix", ["lp", "my-co.example"])
def test_an_effects_word_with_a_wrong_separator_is_a_near_miss_of_that_taint(prefix):
    codec = Codec(prefix)
    rests = {"a": ".a", "a-b.c": ".a-b.c", "exclude-lb": "/exclude-lb"}
    for effect, before, after, rest in product(EFFECTS, "-._/", "-._/", rests):
        for word in (effect, effect.lower()):
            server_key = f"{prefix}{before}{word}{after}{rest}"
            if server_key.startswith((f"{prefix}-{effect.lower()}.", f"{prefix}-{effect.lower()}/")):
                continue
            plain = Key(f"{word}{after}{rest}") if before == "." and valid_label(server_key, "") else None
            assert codec.near_miss(server_key) == f"{prefix}-{effect.lower()}{rests[rest]}", server_key
            assert codec.looks_like_taint(server_key), server_key
            assert codec.key_for(server_key) == plain, server_key


@pytest.mark.parametrize(
    "server_key", ["lp.noschedule", "lp.noscheduler.a", "lp/noschedule-a", "lp-noexecute.noschedule.a"]
)
def test_a_key_that_only_resembles_an_effect_is_no_near_miss(server_key):
    assert Codec(mappings={"noschedule-a": "a"}).near_miss(server_key) is None
