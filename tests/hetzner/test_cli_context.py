"""With no token in the environment, the hcloud CLI's context is used."""

import pytest

from labelprop.hetzner.token import ENDPOINT, find_project
from tests.testbed.bed import labelprop
from tests.testbed.hetzner import Hetzner
from tests.testbed.saving import SAVED_AS

TOKEN = "Ab3d" * 16


def context(name, token, endpoint=None):
    text = f'[[contexts]]\n  name = "{name}"\n  token = "{token}"\n'
    return text + (f'  [contexts.preferences]\n    endpoint = "{endpoint}"\n' if endpoint else "")


@pytest.fixture
def other(bed):
    """A second project. The CLI knows both, each with its own endpoint, and "prod" is the bed's."""
    other = bed.enter_context(Hetzner())
    (bed.folder / ".config/hcloud").mkdir(parents=True)
    contexts = context("other", other.token, other.endpoint) + context(
        "prod", bed.hetzner.token, bed.hetzner.endpoint
    )
    bed.file(".config/hcloud/cli.toml", f'active_context = "prod"\n{contexts}')
    bed.environment |= {"HOME": str(bed.folder), "HCLOUD_TOKEN": None, "HCLOUD_ENDPOINT": None}
    bed.add("a", {"lp.team": "x"})
    return other


def test_the_active_context_is_used_and_named(bed, other):
    assert f'context "prod" in {bed.folder}/.config/hcloud/cli.toml' in bed.sync().err
    assert (bed.kube.labels("a"), other.requests) == ({"team": "x"}, [])


def test_hcloud_context_picks_another_with_its_own_endpoint(bed, other):
    assert 'context "other"' in bed.sync(HCLOUD_CONTEXT="other", code=1).err
    assert ({request.token for request in other.requests}, bed.hetzner.requests) == ({other.token}, [])


def test_a_refused_token_names_its_context(bed, other):
    bed.hetzner.token = "revoked" * 9
    assert 'does not accept the token. Check the hcloud CLI\'s context "prod"' in bed.run("sync").err


LOCAL, SHARED, GIVEN = (f"http://127.0.0.1:9/{name}" for name in ("context", "file", "variable"))


@pytest.mark.parametrize(
    ("variables", "start", "expected"),
    [
        ({}, "", (TOKEN, LOCAL)),
        ({"HCLOUD_CONTEXT": "plain"}, "", ("second", ENDPOINT)),
        ({"HCLOUD_CONTEXT": "plain"}, f'preferences.endpoint = "{SHARED}"\n', ("second", SHARED)),
        ({}, f'preferences.endpoint = "{SHARED}"\n', (TOKEN, LOCAL)),
        ({"HCLOUD_ENDPOINT": GIVEN}, "", (TOKEN, GIVEN)),
        ({"HCLOUD_TOKEN": "mine", "HCLOUD_CONTEXT": "prod"}, "", ("mine", ENDPOINT)),
        ({"HCLOUD_TOKEN": "mine"}, "not TOML\n", ("mine", ENDPOINT)),
    ],
)
def test_a_contexts_endpoint_goes_with_its_token_and_no_other(save, variables, start, expected):
    text = f'{start}active_context = "prod"\n{context("prod", TOKEN, LOCAL)}{context("plain", "second")}'
    project = find_project({"HCLOUD_CONFIG": str(save(text)), **variables})
    assert (project.token(), project.endpoint) == expected


@pytest.mark.parametrize("way", sorted(SAVED_AS.keys() - {"empty documents"}))
def test_the_file_reads_the_same_however_it_was_saved(save, way):
    path = save(SAVED_AS[way](f'active_context = "prod"\n{context("prod", TOKEN, LOCAL)}'))
    project = find_project({"HCLOUD_CONFIG": str(path)})
    assert (project.token(), project.endpoint) == (TOKEN, LOCAL)


ACTIVE = 'active_context = "prod"\n'


@pytest.mark.parametrize(
    ("text", "variables", "words"),
    [
        ("", {}, "there is no Hetzner token"),
        (f"{ACTIVE}[[contexts]]\ntoken = {TOKEN}\n", {}, "(at line 3, column 9)"),
        (f"[{TOKEN}]\n[{TOKEN}]\n", {}, "(at line 2, "),
        (f'{ACTIVE}contexts = "{TOKEN}"', {}, '"contexts" must be a list'),
        (context("prod", TOKEN), {}, "no context is active"),
        (ACTIVE + context(TOKEN, "prod"), {}, 'active_context is "prod", and there is no such context'),
        (ACTIVE + context("prod", TOKEN), {"HCLOUD_CONTEXT": TOKEN}, "one of: prod"),
        (ACTIVE + context("prod", TOKEN) * 2, {}, "is there twice"),
        (ACTIVE + context("prod", ""), {}, "has no token"),
        (ACTIVE + context("prod", f"{TOKEN} # old"), {}, "give the token alone"),
        (
            ACTIVE + context("prod", TOKEN, TOKEN),
            {"HCLOUD_ENDPOINT": None},
            "the endpoint of the hcloud CLI's",
        ),
        ("", {"HCLOUD_CONFIG": TOKEN}, "does not exist"),
    ],
)
def test_a_bad_file_gets_one_line_that_quotes_no_token(save, text, variables, words):
    result = labelprop("sync", **{"HCLOUD_CONFIG": str(save(text, "cli.toml")), **variables})
    [line] = result.err.splitlines()
    assert (result.code, TOKEN in line) == (2, False)
    assert words in line
