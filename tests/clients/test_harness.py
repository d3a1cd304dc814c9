"""What the harness gives a job."""

from harness import RUN, ClientTest


class Means(ClientTest):
    def test_jobs_run_as_an_ordinary_user(self):
        script = "grep -E '^Cap(Prm|Eff)' /proc/self/status; ulimit -Sn; ulimit -Hn"
        printed = self.execute(*RUN, "sh", "-c", script).split()
        self.assertEqual(printed, ["CapPrm:", "0" * 16, "CapEff:", "0" * 16, "1024", "1024"])
