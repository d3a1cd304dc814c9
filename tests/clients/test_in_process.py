"""`ferrywire.install()`, with no `ferrywire run`."""

import packages
from harness import PACKAGE, PROGRAMS, SAME_MACHINE, ClientTest, in_own_network, slow

# Runs the script that follows, as if it began with the call.
INSTALLED = """
import ferrywire, os, runpy, sys
ferrywire.install()
ferrywire.install()
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Install(ClientTest):
    def python(self, prefix, script):
        return [prefix / "bin/python", "-B", "-c", INSTALLED, PROGRAMS / script]

    @in_own_network
    def test_mpi4py(self):
        prefix = packages.mpi4py_on_open_mpi()
        job = [prefix / "bin/mpiexec", "-n", 2, *self.python(prefix, "mpi4py_pair.py")]
        self.timed_job(*job, **PACKAGE)
        self.assertGreaterEqual(self.summary["bytes_sent"], 2 << 20)

    def test_ucxx(self):
        job = self.python(packages.ucxx(), "ucxx_pair.py")
        output = self.timed_job(*job, allowed=SAME_MACHINE | {"tcp"}, **PACKAGE)
        self.assertIn("tags, active messages and streams agree", output)

    @slow
    def test_nixl(self):
        output = self.timed_job(*self.python(packages.nixl(), "nixl_pair.py"), **PACKAGE)
        self.assertIn("reads, writes and notifications agree", output)

    def test_too_late(self):
        late = "import ucxx, ferrywire; ferrywire.install()"
        output = self.execute(packages.ucxx() / "bin/python", "-B", "-c", late, status=1, **PACKAGE)
        self.assertIn("call ferrywire.install() before", output)
