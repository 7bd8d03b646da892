"""Controllers with a fast schedule, or with none to speak of, on a project whose limit is out of the way."""

import pytest

FAST = "schedule: {interval: 200ms}\n"
HOURLY = "schedule: {interval: 1h}\n"


@pytest.fixture
def start(bed):
    def start(config="", *args, fast=False, limit=3_600_000, file="config.yaml", **environment):
        if limit:
            bed.hetzner.set_limit(limit)
        bed.configure((FAST if fast else HOURLY) + config, file)
        return bed.controller(*args, **environment).started()

    return start
