"""A chart that is given no config removes nothing."""

import pytest

from tests.testbed.chart import by_kind, render
from tests.testbed.kube import EXCLUDE, NODES

COPY = "copy: {pool: pool}"


@pytest.mark.parametrize(("config", "text"), [(None, ""), ({}, ""), ("", ""), ("{}", "{}\n")])
def test_only_the_text_of_an_empty_mapping_is_a_config_with_no_settings(config, text):
    assert by_kind(render(config=config))["ConfigMap"]["data"] == {"labelprop.yaml": text}


@pytest.mark.parametrize(
    ("config", "key"),
    [(COPY, "pool"), ("loadBalancers: {drainCordoned: true}", EXCLUDE)],
    ids=["copy", "cordon"],
)
def test_an_upgrade_that_forgets_the_config_removes_nothing_and_doctor_fails(bed, install, config, key):
    def failures(*args, **environment):
        checks = bed.run("doctor", "-o", "json", *args, **environment).json["checks"]
        return [(c["name"], key in c["message"]) for c in checks if c["result"] == "fail"]

    bed.add("a", {"pool": "web"})
    bed.kube.call("PATCH", f"{NODES}/a", {"spec": {"unschedulable": True}})
    given = ("--config", bed.file("earlier.yaml", config))
    bed.sync(*given)
    assert failures(*given) == []
    assert failures() == [("config", True)]

    installed = install(render(mode="cronjob"))
    args, settings = installed.container()
    result = bed.run(*args, **settings)
    assert (result.code, bed.kube.having(key)) == (0, ["a"]), result.err
    assert "is empty" not in result.err
    installed.running()
    assert failures() == failures(*given) == failures(**settings) == [("config", True)]

    bed.kube.call("PATCH", f"{installed.path}/configmaps/labelprop", {"data": {"labelprop.yaml": "{}"}})
    bed.sync()
    assert (bed.kube.having(key), failures()) == ([], [])


@pytest.mark.parametrize("empty", ["", "# To be written.\n"])
def test_beside_an_empty_installed_config_one_with_settings_may_only_preview(bed, empty):
    bed.add("a", {"pool": "web", "lp.team": "x"})
    bed.install(empty)
    bed.configure(COPY)
    refused = bed.run("sync")
    assert (refused.code, bed.writes("nodes")) == (2, [])
    assert "Install it first" in refused.err
    assert [change["key"] for change in bed.run("plan", "-o", "json").json["changes"]] == ["pool"]
    bed.configure("{}")
    bed.sync()
    assert bed.kube.labels("a") == {"team": "x"}
