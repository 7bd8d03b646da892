"""What the Hetzner edge does that no command can show quickly."""

import gc
import json

import pytest
import urllib3

from labelprop.hetzner.api import Hetzner
from labelprop.hetzner.token import Project
from labelprop.model.errors import ApiFailure
from labelprop.model.selector import Selector
from tests.testbed import hetzner as simulator


@pytest.fixture
def project():
    with simulator.Hetzner() as project:
        yield project


def test_a_hang_times_out_after_our_three_attempts_and_none_of_the_librarys(project):
    project.fault = lambda _: "hang"
    with pytest.raises(ApiFailure, match="no answer in time"):
        Hetzner(Project(lambda: project.token, project.endpoint), timeout=0.5).server(1)
    assert len(project.requests) == 3


@pytest.mark.parametrize("status", [409, 429, 504])
def test_a_refusal_gets_our_three_attempts_and_none_of_the_librarys(project, status):
    project.fault = lambda _: status
    with pytest.raises(ApiFailure, match=str(status)):
        Hetzner(Project(lambda: project.token, project.endpoint)).server(1)
    assert len(project.requests) == 3


def test_a_list_that_never_ends_is_given_up(project):
    project.fault = lambda _: json.dumps({"servers": [], "meta": {"pagination": {"next_page": 1}}}).encode()
    with pytest.raises(ApiFailure, match="does not end"):
        Hetzner(Project(lambda: project.token, project.endpoint)).servers(Selector())


def test_replies_are_freed_without_the_cycle_collector(project):
    """It runs rarely in a large heap, so whole pages of replies would pile up between its runs."""
    cloud = Hetzner(Project(lambda: project.token, project.endpoint))
    project.add_server("a")
    gc.collect()
    gc.disable()
    try:
        assert len(cloud.servers(Selector())) == 1
        replies = [found for found in gc.get_objects() if type(found) is urllib3.HTTPResponse]
        assert [reply for reply in replies if "/v1/servers" in (reply.url or "")] == []
    finally:
        gc.enable()
