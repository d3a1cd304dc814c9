"""mpi4py's own suite on two ranks: every test that passes on UCX."""

import re

import packages
from harness import RUN, RUN_NOLOCAL, ClientTest, in_own_network, slow

# These fail on UCX too. docs/clients.md gives the causes.
OPEN_MPI_FAULTS = ["TestIntercommCreateFromGroups", "testRevoke"]
MPICH_FAULTS = ["*World*.testDistgraphcomm"]


@slow
class Suite(ClientTest):
    def passed(self, prefix, *options, run=RUN, **settings):
        """Returns how many tests pass on every rank."""
        main = [prefix / "bin/python", packages.mpi4py_suite() / "main.py", "--no-builddir"]
        # Spawning takes minutes, nearly all of them in the launcher.
        job = [prefix / "bin/mpiexec", "-n", 2, *main, "--failfast", "-e", "test_spawn", *options]
        output = self.job(*run, *job, seconds=1800, **settings)
        ran = [int(count) for count in re.findall(r"Ran (\d+) tests", output)]
        skipped = [int(count) for count in re.findall(r"skipped=(\d+)", output)]
        self.assertEqual(len(ran), 2, output)
        return min(ran) - max(skipped, default=0)

    @in_own_network
    def test_open_mpi(self):
        prefix = packages.open_mpi_conda()
        left_out = [f"-x{name}" for name in OPEN_MPI_FAULTS]
        self.assertGreaterEqual(self.passed(prefix, *left_out, OMPI_MCA_osc="ucx"), 1988)

    @in_own_network
    def test_open_mpi_locks_with_the_default_windows(self):
        prefix = packages.open_mpi_conda()
        self.assertEqual(self.passed(prefix, "-i", "test_util_sync", "-k", "World"), 39)

    def test_mpich(self):
        left_out = [f"-x{name}" for name in MPICH_FAULTS]
        passed = self.passed(packages.mpich_conda(), *left_out, run=RUN_NOLOCAL)
        self.assertGreaterEqual(passed, 2006)
