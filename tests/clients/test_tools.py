"""UCX's own ucx_perftest, which keeps its libucs and libuct, on our libucp."""

import packages
from harness import RUN, ClientTest

TESTS = """tag_lat tag_bw tag_sync_lat tag_sync_bw ucp_am_lat ucp_am_bw stream_lat stream_bw
ucp_put_lat ucp_put_bw ucp_get""".split()  # noqa: SIM905
ATOMICS = ["ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"]

# The server says when it listens, but only to a terminal, so the client tries until it does.
SERVER_AND_CLIENT = """
"$@" >/dev/null &
until "$@" 127.0.0.1 >client 2>&1; do grep -q refused client || break; sleep 0.1; done
cat client
wait $!
"""


class StockPerftest(ClientTest):
    def test_every_ucp_test(self):
        runs = [f"{test}_{size} -t {test} -s {size}" for test in TESTS for size in (8, 300000)]
        runs += [f"{test} -t {test} -s 8" for test in ATOMICS]
        (self.folder / "batch").write_text("\n".join(runs) + "\n")
        perftest = [packages.stock_ucx() / "bin/ucx_perftest", "-b", "batch", "-n", 20, "-w", 2]
        command = ["sh", "-c", SERVER_AND_CLIENT, "-", *RUN, *perftest, "-f", "-v"]
        # The wheel's programs have no path to its libraries.
        output = self.job(*command, LD_LIBRARY_PATH=packages.stock_ucx() / "lib")
        for run in runs:
            self.assertRegex(output, rf"(?m)^{run.split()[0]}, *20,")
