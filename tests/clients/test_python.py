"""UCXX, Dask and NIXL from their wheels, which each bring a UCX of their own."""

import os
import re

import packages
from harness import PROGRAMS, RUN, SAME_MACHINE, ClientTest, in_own_network, slow

# A listener's connection starts on TCP.
THROUGH_A_LISTENER = {"allowed": SAME_MACHINE | {"tcp"}}
TCP = {"used": ["tcp"], "allowed": ["tcp"], "UCX_TLS": "tcp"}


class Ucxx(ClientTest):
    def exchange(self, mode, *before):
        """Returns the processor time that an echo costs the client's other threads."""
        job = [*before, *RUN, packages.ucxx() / "bin/python", PROGRAMS / "ucxx_pair.py"]
        output = self.timed_job(*job, UCXPY_PROGRESS_MODE=mode, **THROUGH_A_LISTENER)
        self.assertRegex(output, r"^other threads: .*\ntags, active messages and streams agree\n$")
        return float(output.split()[2])

    def test_blocking(self):
        self.exchange("blocking")

    def test_polling(self):
        self.exchange("polling")

    def test_thread(self):
        self.exchange("thread")

    def test_thread_sleeps_and_so_leaves_its_core_to_the_caller(self):
        # One that spins takes a whole time slice. Other load does not add to processor time.
        one_core = ["taskset", "--cpu-list", max(os.sched_getaffinity(0))]
        self.assertLess(self.exchange("thread", *one_core), 0.001)

    def test_thread_polling(self):
        self.exchange("thread-polling")


@in_own_network
class Dask(ClientTest):
    def cluster(self, **path):
        job = [*RUN, packages.ucxx() / "bin/python", PROGRAMS / "dask_cluster.py"]
        self.assertIn("the workers agree", self.timed_job(*job, senders=3, **path))

    def test_shared_memory(self):
        self.cluster(**THROUGH_A_LISTENER)
        local = [row["bytes"] for row in self.summary["traffic"] if row["path"] != "tcp"]
        self.assertGreater(sum(local), 15_000_000)

    @slow
    def test_tcp(self):
        self.cluster(**TCP)
        self.assertGreater(self.summary["bytes_sent"], 15_000_000)


@slow
class Nixl(ClientTest):
    def test_two_agents_read_and_write_over_shared_memory(self):
        python = packages.nixl() / "bin/python"
        output = self.timed_job(*RUN, python, PROGRAMS / "nixl_pair.py")
        self.assertIn("reads, writes and notifications agree", output)
        self.assertGreater(self.summary["bytes_sent"], 32 << 20)

    def read_from_stepping_owner(self, memory, **path):
        job = [*RUN, packages.nixl() / "bin/python", PROGRAMS / "nixl_stepping.py", memory]
        output = self.job(*job, senders=1, **path)
        pieces, steps = map(int, re.search(r"(\d+) pieces in (\d+) steps", output).groups())
        self.assertLess(steps, pieces / 16)

    def test_stepping_owner_over_shared_memory(self):
        self.read_from_stepping_owner("DRAM", UCX_TLS="^cma")

    def test_stepping_owner_over_tcp(self):
        self.read_from_stepping_owner("DRAM", **TCP)

    def test_stepping_owner_of_pool_memory(self):
        driver = {"LD_LIBRARY_PATH": os.environ["FERRYWIRE_SIM_DIR"]}
        paths = {"used": [], "allowed": ["shm", "gpu_bounce"]}
        self.read_from_stepping_owner("VRAM", **paths, **driver)
        self.assertIn("pool", {row["memory"] for row in self.summary["traffic"]})
