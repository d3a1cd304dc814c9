"""Times round trips, and prints their seconds on a line for the harness to judge."""

import time
from collections.abc import Iterator

TRIPS = 20
# Before every fourth trip. It is long enough for a link to be taken for quiet.
PAUSE = 0.06


def timed_trips(name: str, leads: bool = True) -> Iterator[int]:
    """The body of a loop over this is one trip. Trip 0 is not timed."""
    seconds = []
    for number in range(TRIPS + 1):
        if leads and number % 4 == 0:
            time.sleep(PAUSE)
        start = time.perf_counter()
        yield number
        seconds.append(time.perf_counter() - start)
    if leads:
        print(f"round trips, {name}:", *(f"{one:.6f}" for one in seconds[1:]), flush=True)
