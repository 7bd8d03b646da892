"""A short soak, with the faults that heal within seconds."""

import re

import pytest

from tests.soak.faults import QUICK_TO_HEAL
from tests.soak.running import soak


def test_a_short_soak_breaks_no_rule(bed):
    broken, story = soak(bed, seed=1, seconds=12, lanes=QUICK_TO_HEAL)
    assert broken == {}, f"seed 1: {story}"
    assert not re.search(r" 0 (faults|Node patches|removals)", story)


@pytest.mark.long
def test_the_soak_notices_a_broken_rule(bed):
    assert "others-keys" in soak(bed, seed=1, seconds=60, lanes={}, sabotage="others-keys")[0]
