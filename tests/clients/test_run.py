"""`ferrywire run` and `ferrywire env`, as a program sees them."""

import shutil

import packages
from harness import DIST, RUN, ClientTest


class Run(ClientTest):
    def setUp(self):
        super().setUp()
        self.tree = self.moved_tree("it's$moved")

    def moved_tree(self, name):
        tree = self.folder / name
        (tree / "bin").mkdir(parents=True)
        shutil.copy(DIST / "bin/ferrywire", tree / "bin")
        (tree / "lib").symlink_to(DIST / "lib")
        return tree

    def shell(self, script, **settings):
        """In `script`, $0 is the command."""
        return self.execute("sh", "-c", script, self.tree / "bin/ferrywire", **settings)

    def variables(self, script, **settings):
        pairs = (line.split("=", 1) for line in self.shell(script, **settings).splitlines())
        return {name: value for name, value in pairs if name not in ("_", "SHLVL")}

    def test_the_program_takes_the_place_of_the_command(self):
        before, after = self.shell("echo $$; exec $0 run -- sh -c 'echo $$'").split()
        self.assertEqual(before, after)
        self.shell("$0 run -- sh -c 'exit 42'", status=42)
        self.assertIn("/lib/libucp.so.0", self.shell("$0 run -- cat /proc/self/maps"))

    def test_arguments_arrive_untouched(self):
        for run in ("run --", "run"):
            printed = self.shell(f"$0 {run} printf '[%s]' --help -- '' 'a b' -V")
            self.assertEqual(printed, "[--help][--][][a b][-V]")

    def test_settings_of_the_user_win_under_any_name(self):
        own = {"OMPI_MCA_pml": "ob1", "MPICH_NO_LOCAL": "0", "LD_PRELOAD": "libm.so.6"}
        chosen = self.variables("$0 run --mpich-nolocal -- env", **own)
        self.assertEqual(chosen["OMPI_MCA_pml"], "ob1")
        self.assertEqual(chosen["MPIR_CVAR_CH4_NETMOD"], "ucx")
        self.assertNotIn("MPIR_CVAR_NOLOCAL", chosen)
        self.assertEqual(chosen["LD_PRELOAD"], f"libm.so.6:{self.tree}/lib/libucp.so.0")

    def test_env_and_nested_runs_and_links_give_what_one_run_does(self):
        once = self.variables("$0 run -- env")
        self.assertEqual(self.variables('eval "$($0 env)"; env'), once)
        self.assertEqual(self.variables("$0 run -- $0 run -- env"), once)
        self.assertEqual(self.variables("ln -s $0 link; ./link run -- env"), once)

    def test_mpich_nolocal_is_set_only_on_request(self):
        plain = self.variables("$0 run -- env")
        self.assertNotIn("MPIR_CVAR_NOLOCAL", plain)
        for script in (
            "$0 run --mpich-nolocal env",
            "$0 run --mpich-nolocal -- $0 run -- env",
            'eval "$($0 env --mpich-nolocal)"; env',
        ):
            self.assertEqual(self.variables(script), plain | {"MPIR_CVAR_NOLOCAL": "1"})
        self.assertEqual(self.shell("$0 run echo --mpich-nolocal"), "--mpich-nolocal\n")

    def test_srun_is_told_to_pass_the_settings_and_no_more(self):
        own = {"OMPI_MCA_pml": "ob1", "FERRYWIRE_REPORT": "out", "PRIVATE": "1"}
        for given in ("NONE", "nil", "HOME,A=b"):
            once = self.variables("$0 run -- env", SLURM_EXPORT_ENV=given, **own)
            passed = set(once["SLURM_EXPORT_ENV"].split(","))
            wanted = {
                "LD_PRELOAD",
                "OMPI_MCA_pml",
                "OMPI_MCA_osc",
                "FERRYWIRE_REPORT",
                "UCX_NET_DEVICES",
            }
            self.assertEqual(wanted - passed, set())
            self.assertEqual(passed & {"NONE", "nil", "PRIVATE"}, set())
            self.assertEqual("A=b" in passed, "A=b" in given)
            self.assertEqual(
                self.variables("$0 run -- $0 run -- env", SLURM_EXPORT_ENV=given, **own), once
            )
        self.assertEqual(
            self.variables("$0 run -- env", SLURM_EXPORT_ENV="ALL")["SLURM_EXPORT_ENV"], "ALL"
        )
        self.assertNotIn("SLURM_EXPORT_ENV", self.variables("$0 run -- env"))
        self.shell("ln -s /bin/true srun")
        self.assertIn("keeps Ferrywire from", self.shell("$0 run -- ./srun --export=NONE app"))
        self.assertEqual(self.shell("$0 run -- ./srun --export ALL,A=b app"), "")

    def test_a_real_libucs_is_not_hidden(self):
        self.shell("mkdir -p ucx/bin ucx/lib; touch ucx/lib/libucs.so.0; cp /usr/bin/env ucx/bin")
        searched = self.variables("$0 run -- env", LD_LIBRARY_PATH="ucx/lib")
        self.assertEqual(searched["LD_LIBRARY_PATH"], "ucx/lib")
        self.assertNotIn("LD_LIBRARY_PATH", self.variables("$0 run -- ucx/bin/env"))

    def test_failures_name_their_cause(self):
        self.assertIn("<PROGRAM>", self.shell("$0 run", status=2))
        self.assertIn("./absent: No such file", self.shell("$0 run -- ./absent", status=127))
        self.assertIn("/: Permission denied", self.shell("$0 run -- /", status=126))
        (self.tree / "lib").unlink()
        self.assertIn("libucp.so.0 is missing", self.shell("$0 run -- true", status=1))
        (self.tree / "lib").mkdir()
        (self.tree / "lib/libucp.so.0").symlink_to(packages.stock_ucx() / "lib/libucp.so.0")
        self.assertIn("pip install", self.shell("$0 run -- true", status=1))
        spaced = self.moved_tree("a space") / "bin/ferrywire"
        self.assertIn("splits paths at spaces", self.execute(spaced, "env", status=1))

    def test_the_tools_have_the_names_that_ucx_gives_them(self):
        self.assertIn("Ferrywire", self.execute(DIST / "ucx-bin/ucx_info", "-v"))
        perftest = [DIST / "ucx-bin/ucx_perftest", "-l", "-t", "tag_lat", "-n", "10"]
        self.job(*perftest, senders=1, used=["self"])


class Guest(ClientTest):
    """A program that is linked to stock UCX, and looks for signal handlers and patched code."""

    def guest(self, *flags):
        include, lib = (packages.stock_ucx() / name for name in ("include", "lib"))
        link = [f"-L{lib}", f"-Wl,-rpath-link,{lib}", "-Wl,--no-as-needed", "-lucp", "-lucs"]
        return self.compile("cc", "guest.c", f"-isystem{include}", *link, "-ldl", *flags)

    def test_a_real_libucs_stays_loaded_and_hooks_nothing(self):
        lib = packages.stock_ucx() / "lib"
        guest = self.guest(f"-Wl,--disable-new-dtags,-rpath,{lib}")
        self.assertIn("has a handler", self.execute(guest, status=1))
        self.assertIn(f"{lib}/libucs.so", self.job(*RUN, guest, senders=1, used=["self"]))

    def test_a_program_needs_no_ucx(self):
        self.job(*RUN, self.guest(), senders=1, used=["self"])
