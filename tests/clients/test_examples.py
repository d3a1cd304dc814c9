"""Each example in each language."""

import os
import sys
from pathlib import Path

from harness import DIST, PACKAGE, SAME_MACHINE, ClientTest

SOURCES = Path(__file__).resolve().parents[2] / "examples"


class Examples(ClientTest):
    def programs(self, name):
        built, lib = self.folder / name, DIST / "lib"
        flags = ["-Wall", "-Werror", f"-I{DIST}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lucp"]
        self.execute("cc", SOURCES / f"{name}.c", "-o", built, *flags)
        rust = Path(os.environ["FERRYWIRE_EXAMPLES"]) / name
        return [built], [rust], [sys.executable, "-B", SOURCES / f"{name}.py"]

    def check(self, name, printed, moved, used=()):
        paths = {"senders": 1, "used": used, "allowed": SAME_MACHINE | {"tcp"}}
        for program in self.programs(name):
            with self.subTest(program[-1]):
                self.assertRegex(self.job(*program, **paths, **PACKAGE), rf"\A{printed}\n\Z")
                self.assertEqual(self.summary["bytes_sent"], moved)

    def test_first_message(self):
        self.check("first_message", "received 0.0 1.0 2.0 3.0 4.0", 40, ["shm"])

    def test_kv_pull(self):
        self.check("kv_pull", "pulled 3 pages of 8 layers( by (cma|mapped))?", 3 * 8 * 4096)

    def test_broadcast(self):
        self.check("broadcast", "3 replicas have the weights", 3 * 4 << 20)
