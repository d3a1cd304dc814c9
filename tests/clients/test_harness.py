"""What the harness gives a job, and what it asks of one."""

import unittest

import round_trips
from harness import RUN, ClientTest


class Means(ClientTest):
    def test_jobs_run_as_an_ordinary_user(self):
        script = "grep -E '^Cap(Prm|Eff)' /proc/self/status; ulimit -Sn; ulimit -Hn"
        printed = self.execute(*RUN, "sh", "-c", script).split()
        self.assertEqual(printed, ["CapPrm:", "0" * 16, "CapEff:", "0" * 16, "1024", "1024"])


class RoundTrips(unittest.TestCase):
    def test_a_second_stall_is_found(self):
        once, twice = (f"round trips, tags: 0.001 1.001 {last}\n" for last in ("0.2", "0.9"))
        self.assertEqual(round_trips.stalled(f"noise\n{once}{twice}"), [twice])
