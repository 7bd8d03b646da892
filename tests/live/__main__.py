"""Tries each assumption on one server, prints the verdicts, and restores the server's labels."""

import json
import os
import signal
import sys
from collections import Counter

import requests

from tests.live.assumptions import ASSUMPTIONS, Differs, Untried, replacement
from tests.live.server import PROBE, Server, Stopped

HETZNER = "https://api.hetzner.cloud/v1"
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def judge(check, server):
    try:
        check(server)
    except Differs as difference:
        return "NOT CONFIRMED", str(difference)
    except (KeyError, TypeError) as error:
        return "NOT CONFIRMED", f"a reply has another shape: {error!r}"
    except Untried as reason:
        return "not tried", str(reason)
    return "confirmed", ""


def try_assumptions(server, say):
    """Whether none of them differed."""
    verdicts = Counter()
    for sentence, check in ASSUMPTIONS.items():
        if server.interrupted:
            raise Stopped("interrupted")
        verdict, detail = judge(check, server)
        verdicts[verdict] += 1
        say(f"{verdict:15}{sentence}")
        if detail:
            say(f"{'':17}{detail}")
        if check is replacement and verdict != "confirmed":
            raise Stopped("further probe labels might be impossible to remove")
    say(f"\n{verdicts['confirmed']} of {len(ASSUMPTIONS)} assumptions are confirmed.")
    say("The check provokes no other errors, such as 409, 423 or 429.")
    return not verdicts["NOT CONFIRMED"]


def check_and_restore(server, say):
    def interrupt(*_):
        # Raising here could cut the restore short, or let a write in flight land after it.
        server.interrupted = True

    handlers = {number: signal.signal(number, interrupt) for number in SIGNALS}
    try:
        say(f"{server.name} (server {server.id}) has these labels: {json.dumps(server.original)}\n")
        confirmed = try_assumptions(server, say)
    finally:
        restored = server.restore()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if restored:
            say(f"The labels of {server.name} are restored.")
        else:
            say(
                f"error: the labels of {server.name} are NOT restored. Compare them with the first line above, and\n"
                f'remove each key that contains "{PROBE}": hcloud server remove-label {server.name} KEY'
            )
    if not restored:
        return 2
    return 0 if confirmed else 1


def main(name, environment):
    token = environment.get("HCLOUD_TOKEN", "").strip()

    def say(text):
        print(text.replace(token, "[token]") if token else text, flush=True)

    try:
        if not name:
            raise Stopped("name the server whose labels may be written: make live SERVER=name")
        if not (token.isascii() and token.isalnum()):
            raise Stopped("set HCLOUD_TOKEN to a Read & Write token of the server's project")
        return check_and_restore(Server(environment.get("HCLOUD_ENDPOINT") or HETZNER, token, name), say)
    except (Stopped, requests.RequestException) as error:
        say(f"error: {error}")
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if sys.argv[1:] else "", os.environ))
