"""The wheel and the tarball, packed from the tests' own tree. `from_source` builds them afresh."""

import os
import tarfile
import zipfile
from pathlib import Path

from harness import DIST
from installs import CHECKOUT, HEADERS, InstallTest


class Packed(InstallTest):
    def check_headers(self, names: list[str]) -> None:
        """UCX's are in the build folder, and only ours may come along."""
        headers = {Path(name).name for name in names if name.endswith(".h")}
        self.assertEqual(headers, {file.name for file in HEADERS.rglob("*.h")})

    def test_wheel(self) -> None:
        self.pip("wheel", "--config-settings", f"tree={DIST}", CHECKOUT)
        [wheel] = self.folder.glob("ferrywire-*.whl")
        with zipfile.ZipFile(wheel) as archive:
            self.check_headers(archive.namelist())
        self.pip("install", wheel)
        self.assertEqual(list(self.environment.glob("lib/libuc*")), [])
        self.assertEqual(list(self.environment.glob("include/uc*")), [])
        self.check_whole(self.environment, "libexec/ferrywire")
        self.pip("uninstall", "--yes", "ferrywire")
        left = self.environment.rglob("*ferrywire*")
        self.assertEqual([file for file in left if file.is_file()], [])

    def test_tarball(self) -> None:
        tarball = Path(os.environ["FERRYWIRE_TARBALL"])
        with tarfile.open(tarball) as archive:
            self.check_headers(archive.getnames())
        tree = self.unpack(tarball)
        self.check_whole(tree, "lib")
        self.assertIn("Ferrywire", self.execute(tree / "ucx-bin/ucx_info", "-v"))
