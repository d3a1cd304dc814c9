"""What a site does: its settings files, its stuck jobs, its pairs of hosts and its scheduler."""

import json
import os
import re
import unittest
from pathlib import Path
from typing import Any

import packages
from harness import DIST, PROGRAMS, RUN, RUN_NOLOCAL, ClientTest, in_own_network, slow

FERRYWIRE = DIST / "bin/ferrywire"
GUIDE = Path(__file__).parents[2] / "docs/site.md"

# Inspects the job in "$@" once both its ranks are stuck and have reported, and then ends it.
STUCK = """
"$@" >/dev/null 2>&1 &
until $0 inspect >seen 2>&1 && grep -q offered seen && grep -q 'tag 7' seen; do sleep 0.1; done
until $0 report "$FERRYWIRE_REPORT" | grep -q '^2 of 2'; do sleep 0.1; done
kill $!
wait
cat seen
"""

# In two_networks.sh. The words in "$@" are the server's settings.
DOCTORS = """
nsenter --net --uts --target $SECOND env "$@" $0 doctor --server --json >server 2>waiting &
until grep -qs Waiting waiting; do sleep 0.05; done
$0 doctor 192.0.2.2 --json >client
wait
"""


class Files(ClientTest):
    """Stock UCX says what the files mean."""

    def stock(self, *flags: str, **settings: Any) -> str:
        ucx = packages.stock_ucx()
        return self.execute(ucx / "bin/ucx_info", *flags, LD_LIBRARY_PATH=ucx / "lib", **settings)

    def test_order_and_sections_are_those_of_ucx(self) -> None:
        facts = dict(re.findall(r"^# (CPU \w+): (.*)$", self.stock("-s"), re.M))
        files = {
            "home": "UCX_TLS=tcp\nUCX_TCP_PORT_RANGE=1000-2000\nUCX_RNDV_SCHEME=am\n"
            "UCX_MAX_RMA_RAILS=3\n",
            "site": f"[ours]\nCPU vendor={facts['CPU vendor'].lower()}\nUCX_TLS = self,tcp ; why\n"
            f"CPU model={facts['CPU model'][0]}*\nUCX_MAX_RNDV_RAILS: 4\n"
            "CPU model=none\nUCX_RNDV_SCHEME=put_zcopy\n"
            "[all]\nUCX_TCP_PORT_RANGE=3000-4000\nUCX_NET_DEVICES=absent\n",
            ".": "# The job's own\r\nUCX_TCP_PORT_RANGE=5000-6000\r\n",
        }
        for folder, text in files.items():
            (self.folder / folder).mkdir(exist_ok=True)
            (self.folder / folder / "ucx.conf").write_text(text)
        expected = {
            "UCX_TLS=self,tcp",
            "UCX_TCP_PORT_RANGE=5000-6000",
            "UCX_RNDV_SCHEME=am",
            "UCX_MAX_RMA_RAILS=3",
            "UCX_MAX_RNDV_RAILS=4",
            "UCX_NET_DEVICES=lo",
        }
        places: dict[str, Any] = {"HOME": "home", "UCX_CONFIG_DIR": "site"}
        for printed in self.stock("-c", **places), self.execute(FERRYWIRE, "info", "-c", **places):
            self.assertEqual(expected - set(printed.splitlines()), set())

    def test_the_files_that_ucx_ships_and_prints_draw_no_warning(self) -> None:
        shipped = (packages.stock_ucx() / "etc/ucx/ucx.conf").read_text()
        for text in re.sub("(?m)^CPU .*", "", shipped), self.stock("-f"):
            (self.folder / "ucx.conf").write_text(text)
            printed = self.execute(FERRYWIRE, "info", "-c")
            self.assertIn("ucx.conf:", printed)
            self.assertEqual(re.findall(".*ferrywire WARN.*", printed), [])


@in_own_network
class StuckJobs(ClientTest):
    def deadlock(self, run: list[Any], mpirun: Path) -> None:
        job = [*run, mpirun, "-n", 2, self.compile(mpirun.with_name("mpicc"), "mpi_stuck.c")]
        first, second = self.job("sh", "-c", STUCK, FERRYWIRE, *job).split("\nProcess ")
        self.assertRegex(
            first, r"rank 0\n(.*\n)*.* waits for tag .*\(MPI source 1, tag 7, context 0\)"
        )
        self.assertRegex(first, r"1.0 MiB from rank 1, .*\(MPI source 1, tag 8, .*\): offered")
        self.assertRegex(second, r"tag_send .* rank 0, .*tag 8.* waits for the peer to receive it")

    def test_open_mpi_explains_its_deadlock(self) -> None:
        self.deadlock(RUN, packages.open_mpi_wheel() / "bin/mpirun")
        self.assertEqual(self.summary["unfinished"], 2)

    def test_mpich_explains_its_deadlock(self) -> None:
        self.deadlock(RUN_NOLOCAL, packages.mpich_wheel() / "bin/mpiexec")

    def test_reports_outlast_an_abort(self) -> None:
        tools = packages.open_mpi_wheel() / "bin"
        job = [tools / "mpirun", "-n", 2, self.compile(tools / "mpicc", "mpi_stuck.c"), "abort"]
        # On a busy machine the job may end before its counts have been written.
        self.job(*RUN, *job, status=3, senders=0, used=[])
        self.assertEqual((self.summary["processes"], self.summary["unfinished"]), (2, 2))


@in_own_network
class TwoHosts(ClientTest):
    def doctors(self, *server: str, prepare: str = "") -> dict[str, Any]:
        script = [PROGRAMS / "two_networks.sh", "sh", "-c", prepare + DOCTORS, FERRYWIRE, *server]
        self.execute(*script, privileged=True, UCX_NET_DEVICES="wire", UCX_TLS="^cma")
        ours, theirs = ((self.folder / name).read_text() for name in ("client", "server"))
        self.assertEqual(ours, theirs)
        return {check["name"]: check for check in json.loads(ours)["checks"]}

    def test_a_sound_pair(self) -> None:
        checks = self.doctors()
        self.assertEqual({check["status"] for check in checks.values()}, {"ok"}, checks)
        self.assertRegex(checks["server"]["detail"], "^second: Ferrywire .*; tcp wire; UCX_NET")
        for name in "latency", "bandwidth", "tcp_out", "tcp_in":
            self.assertEqual(checks[name]["paths"], ["tcp"])

    def test_a_firewall_in_one_direction(self) -> None:
        wall = "ip rule add ipproto tcp dport 21000 prohibit"
        checks = self.doctors("UCX_TCP_PORT_RANGE=21000", prepare=wall)
        self.assertIn("differ in UCX_TCP_PORT_RANGE", checks["settings"]["detail"])
        self.assertEqual(
            [checks[name]["status"] for name in ("tcp_out", "tcp_in")], ["failed", "ok"]
        )
        self.assertIn("192.0.2.2:21000", checks["tcp_out"]["detail"])


@slow
class Guide(ClientTest):
    """The recipes of docs/site.md."""

    def recipe(self, first_line: str) -> str:
        text = GUIDE.read_text()
        return text[text.index(first_line) :].split("```")[0].replace("/opt/ferrywire", str(DIST))

    def mpich(self) -> Path:
        return self.compile(packages.mpich_wheel() / "bin/mpicc", "mpi.c")

    def test_modulefile(self) -> None:
        packages.environment_modules()
        (self.folder / "ferrywire").write_text(self.recipe("#%Module"))
        script = '. /usr/share/modules/init/bash; module load ./ferrywire; ferrywire run -- "$@"'
        job = [packages.mpich_wheel() / "bin/mpiexec", "-n", 2, self.mpich()]
        output = self.timed_job("bash", "-c", script, "-", *job, MPIR_CVAR_NOLOCAL="1")
        self.assertEqual(output, "2 ranks agree\n")

    @in_own_network
    @unittest.skipUnless(os.geteuid() == 0, "Slurm's daemons need root")
    def test_slurm_with_export_none(self) -> None:
        packages.slurm()
        for launch in (
            f"{FERRYWIRE} run --mpich-nolocal -- srun --mpi=pmi2",
            f"srun --mpi=pmi2 --export=FERRYWIRE_REPORT {FERRYWIRE} run --mpich-nolocal --",
        ):
            (self.folder / "job").write_text(
                "#!/bin/sh\n#SBATCH --ntasks=2 --export=NONE --output=out\n"
                f'export FERRYWIRE_REPORT="$1" UCX_NET_DEVICES=lo\n{launch} {self.mpich()}\n'
            )
            submit = 'sbatch --wait job "$FERRYWIRE_REPORT"; cat out'
            output = self.job(PROGRAMS / "slurm.sh", "sh", "-c", submit, privileged=True)
            self.assertIn("2 ranks agree", output)
