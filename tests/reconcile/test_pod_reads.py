"""What is fetched of the pods stays small."""

from urllib.parse import parse_qsl, urlsplit

from tests.testbed.workloads import Workloads, pod_spec


def test_pods_come_in_small_pages_and_finished_ones_do_not_come(bed):
    bed.add("a", {"lp.team": "x"})
    shop = Workloads(bed)
    for phase in ("Running", "Succeeded", "Failed"):
        shop.pod(phase.lower(), "a", pod_spec())
        bed.kube.call("PATCH", f"{shop.core}/pods/{phase.lower()}/status", {"status": {"phase": phase}})
    proxy = bed.proxy()
    bed.run("plan")
    [asked] = [urlsplit(path) for _, path in proxy.requests if path.startswith("/api/v1/pods")]
    query = dict(parse_qsl(asked.query))
    sent = bed.kube.call("GET", f"{shop.core}/pods", **query)["items"]
    assert [pod["metadata"]["name"] for pod in sent] == ["running"]
    assert int(query["limit"]) <= 50, query
