"""Waiting for a condition, with a deadline."""

import time

TIMEOUT = 60


def until(what, probe):
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return result
