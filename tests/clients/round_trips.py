"""Judges the round trips that programs time with `programs/trips.h` or `programs/trips.py`."""

import re

LINE = re.compile(r"^round trips, .*: ([\d. ]+)\n", re.MULTILINE)
# Half of the second after which a client's timer makes up for a lost wake-up, and several times
# what a trip takes on two cores that are shared with a build.
STALL_SECONDS = 0.5


def stalled(output: str) -> list[str]:
    """The lines with more than one stall. One alone may be the machine's."""
    return [
        line[0]
        for line in LINE.finditer(output)
        if sum(float(seconds) > STALL_SECONDS for seconds in line[1].split()) > 1
    ]
