"""MPI and OpenSHMEM programs on the builds that users have, with the launcher on either side."""

import ctypes.util
import json
import re
import unittest

import packages
from harness import PROGRAMS, RUN, RUN_NOLOCAL, ClientTest, in_own_network, slow


class Mpi(ClientTest):
    def both_ways(self, mpirun, *program, run=RUN, timed=True):
        job = self.timed_job if timed else self.job
        for command in ([*run, mpirun, "-n", 2, *program], [mpirun, "-n", 2, *run, *program]):
            self.assertEqual(job(*command), "2 ranks agree\n")

    def two_networks(self, mpirun, program, paths=("tcp",), provider="auto"):
        """The second rank is started as on another machine, with no environment to inherit."""
        script = PROGRAMS / "two_networks.sh"
        agent = f"{script} --enter"
        output = self.timed_job(
            *[script, *RUN, mpirun, "--host", "192.0.2.1,192.0.2.2", "--map-by", "node"],
            *["-x", "FERRYWIRE_REPORT", "-x", "UCX_NET_DEVICES", "-x", "UCX_TLS"],
            *["-x", "FERRYWIRE_FABRIC"],
            *["-n", 2, self.ordinary, program],
            # The launcher has to enter the second network. The ranks are ordinary again.
            privileged=True,
            used=paths,
            allowed=[*paths, "self"],
            FERRYWIRE_FABRIC=provider,
            UCX_NET_DEVICES="wire",
            # Two machines cannot read each other's memory.
            UCX_TLS="^cma",
            OMPI_MCA_btl_tcp_if_include="wire",
            OMPI_MCA_oob_tcp_if_include="wire",
            PRTE_MCA_prte_if_include="wire",
            OMPI_MCA_plm_rsh_agent=agent,
            PRTE_MCA_plm_ssh_agent=agent,
        )
        self.assertIn("2 ranks agree", output)


class Wheels(Mpi):
    @in_own_network
    def test_open_mpi(self):
        tools = packages.open_mpi_wheel() / "bin"
        self.both_ways(tools / "mpirun", self.compile(tools / "mpicc", "mpi.c"))

    def test_mpich(self):
        tools = packages.mpich_wheel() / "bin"
        self.both_ways(tools / "mpiexec", self.compile(tools / "mpicc", "mpi.c"), run=RUN_NOLOCAL)

    def test_mpich_on_two_machines_needs_no_flag(self):
        tools = packages.mpich_wheel() / "bin"
        hosts = ["-launcher", "fork", "-hosts", "127.0.0.1,127.0.0.2", "-n", 2]
        program = self.compile(tools / "mpicc", "mpi.c")
        output = self.timed_job(*RUN, tools / "mpiexec", *hosts, program)
        self.assertEqual(output, "2 ranks agree\n")

    def test_mpich_keeps_its_local_ranks_unless_asked(self):
        tools = packages.mpich_wheel() / "bin"
        job = [tools / "mpiexec", "-n", 2, self.compile(tools / "mpicc", "mpi_local.c")]
        unaided = {"senders": 0, "used": [], "allowed": []}
        self.assertEqual(self.job(*RUN, *job, "all", **unaided), "0 1\n")
        self.assertEqual(self.job(*RUN_NOLOCAL, *job), "0 0\n")

    @in_own_network
    def test_open_mpi_keeps_its_local_ranks(self):
        tools = packages.open_mpi_wheel() / "bin"
        job = [tools / "mpirun", "-n", 2, self.compile(tools / "mpicc", "mpi_local.c"), "all"]
        self.assertEqual(self.job(*RUN, *job), "0 1\n")

    @in_own_network
    def test_open_mpi_over_two_networks(self):
        tools = packages.open_mpi_wheel() / "bin"
        self.two_networks(tools / "mpirun", self.compile(tools / "mpicc", "mpi.c"))

    @in_own_network
    @unittest.skipUnless(ctypes.util.find_library("fabric"), "libfabric is not installed")
    def test_open_mpi_over_libfabric(self):
        tools = packages.open_mpi_wheel() / "bin"
        program = self.compile(tools / "mpicc", "mpi.c")
        self.two_networks(tools / "mpirun", program, ("fabric", "fabric_rma"), "tcp")

    @in_own_network
    def test_sixteen_ranks(self):
        tools = packages.open_mpi_wheel() / "bin"
        program = self.compile(tools / "mpicc", "mpi.c")
        output = self.job(*RUN, tools / "mpirun", "-n", 16, program, senders=16, seconds=300)
        self.assertEqual(output, "16 ranks agree\n")
        for file in self.reports.iterdir():
            traffic = json.loads(file.read_text())["traffic"]
            self.assertGreaterEqual(len({row["peer"] for row in traffic}), 15)


@slow
class Conda(Mpi):
    """These find their own UCX through RPATH, and Open MPI brings UCC."""

    @in_own_network
    def test_open_mpi(self):
        tools = packages.open_mpi_conda() / "bin"
        self.both_ways(tools / "mpirun", self.compile(tools / "mpicc", "mpi.c", OMPI_CC="cc"))

    def test_mpich(self):
        prefix = packages.mpich_conda()
        rpath = f"-Wl,-rpath,{prefix}/lib"
        program = self.compile(prefix / "bin/mpicc", "mpi.c", rpath, MPICH_CC="cc")
        self.both_ways(prefix / "bin/mpiexec", program, run=RUN_NOLOCAL)

    @in_own_network
    def test_openshmem(self):
        tools = packages.open_mpi_conda() / "bin"
        program = self.compile(tools / "oshcc", "shmem.c", OSHMEM_CC="cc")
        self.assertEqual(self.timed_job(*RUN, tools / "oshrun", "-n", 2, program), "2 PEs agree\n")


@slow
class Debian(Mpi):
    def setUp(self):
        super().setUp()
        packages.open_mpi_debian()

    def test_c(self):
        # By its bare name, which mpirun also looks for in the working directory.
        self.both_ways("mpirun.openmpi", self.compile("mpicc.openmpi", "mpi.c").name)

    def test_fortran(self):
        self.both_ways("mpirun.openmpi", self.compile("mpifort.openmpi", "ring.f90"), timed=False)

    def test_openshmem(self):
        program = self.compile("oshcc", "shmem.c")
        self.assertEqual(self.timed_job(*RUN, "oshrun", "-n", 2, program), "2 PEs agree\n")

    @in_own_network
    def test_two_networks(self):
        self.two_networks("mpirun.openmpi", self.compile("mpicc.openmpi", "mpi.c"))

    def test_lammps_gives_the_thermo_output_of_ob1(self):
        lmp = packages.lammps() / "bin/lmp"
        job = ["mpirun.openmpi", "-n", 2, lmp, "-log", "none", "-in", PROGRAMS / "melt.lmp"]
        expected = thermo(self.execute(*job, OMPI_MCA_pml="ob1"))
        self.assertEqual(len(expected), 11)
        self.assertEqual(thermo(self.job(*RUN, *job)), expected)


def thermo(output):
    return re.search(r"^ *Step .*?\n(.*?)^Loop time", output, re.M | re.S)[1].splitlines()
