"""The budget's promise: the replicas keep to their share of the request limit, and only joins may spend more."""

import bisect
import time
from collections import Counter
from contextlib import suppress

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.soak.faults import LIMIT

BUDGET = 0.2 * LIMIT
WINDOW = 10
PAGES = 6
"""Of one list of the servers."""
BURST = 10
"""Joins get this many requests at once, and then about one a second. So do repairs, but within the budget."""
MOST_PAGES = BUDGET * WINDOW / 3600 + 10 * PAGES + BURST
"""The window's share, a burst of repairs, and the lists that need not wait for it: one that straddles the window,
a new leader's first, one after losing the race for the lock, and those for exclusions."""
SAMPLE_EVERY = 2


class BudgetChecks:
    def __init__(self, bed, faults, breach):
        self.bed = bed
        self.faults = faults
        self.breach = breach
        self.busiest = 0
        self.for_joins = []
        """When each request for a join was seen in a replica's metrics. Hetzner cannot tell what a request is for."""
        self._started = time.monotonic()

    def watch_joins(self, stop):
        counted = Counter()
        while not stop.wait(SAMPLE_EVERY):
            for replica in self.faults.replicas:
                with suppress(OSError):  # It may be starting, frozen or dead.
                    total = _requests_for_joins(replica)
                    self.for_joins += [time.monotonic()] * (total - counted[replica])
                    counted[replica] = total

    def look(self):
        hetzner = self.bed.hetzner
        sent = [request for request in list(hetzner.requests) if request.token == hetzner.readonly_token]
        pages = sorted(request.time for request in sent if request.path == "/servers")
        joins = list(self.for_joins)
        self.busiest = max(
            (_within(pages, at, WINDOW) - _within(joins, at, WINDOW + SAMPLE_EVERY) for at in pages),
            default=0,
        )
        if self.busiest > MOST_PAGES:
            self.breach("budget", f"{self.busiest} pages were read in {WINDOW} s, besides those for joins")

        seconds = time.monotonic() - self._started
        spent = len(sent) - len(joins) + 8 * len(self.bed.writes("services"))
        if spent > BUDGET * (1 + seconds // 3600):
            self.breach("budget", f"{spent} requests besides those for joins, with those that we caused HCCM")
        # Or other work could escape the budget under the name of joins.
        if len(joins) > (BURST + PAGES) * len(self.faults.ever_started) + 1.5 * seconds:
            self.breach("budget", f"{len(joins)} requests for joins in {seconds:.0f} s")


def _within(times, start, seconds):
    return bisect.bisect(times, start + seconds) - bisect.bisect_left(times, start)


def _requests_for_joins(replica):
    """Not by `Replica.metric`, which waits for a replica that does not answer."""
    with requests.Session() as http:
        http.trust_env = False
        text = http.get(f"http://127.0.0.1:{replica.port}/metrics", timeout=1).text
    [total] = [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "labelprop_hetzner_requests_total" and sample.labels["purpose"] == "join"
    ]
    return int(total)
