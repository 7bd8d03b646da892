"""A few dozen cases. `make judge` runs a thousand."""

from tests.judge.cases import make_case
from tests.judge.trial import Trial, worth_listing
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane


def test_kubernetes_does_what_the_plan_says_and_a_hold_prevents_all_harm(tmp_path):
    with ControlPlane(tmp_path) as plane:
        plane.start_controllers()
        with Bed(plane, tmp_path) as bed:
            planned, happened = Trial(bed, [make_case(seed) for seed in range(30)]).run("warn")
        assert planned == worth_listing(happened)
        for figure in ("podsStopped", "podsAtRisk", "harmed"):
            assert sum(bool(figures[figure]) for figures in planned.values()) >= 8, figure

        with Bed(plane, tmp_path) as bed:
            planned, happened = Trial(bed, [make_case(seed) for seed in range(30, 45)]).run("hold")
        assert sum(figures["harmed"] for figures in planned.values()) >= 4
        assert [name for name, figures in happened.items() if figures["harmed"]] == []
