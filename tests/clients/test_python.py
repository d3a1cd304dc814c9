"""UCXX and NIXL from their wheels, which each bring a UCX of their own."""

import packages
from harness import PROGRAMS, RUN, SAME_MACHINE, ClientTest, slow


class Ucxx(ClientTest):
    def exchange(self, mode):
        python = packages.ucxx() / "bin/python"
        program = PROGRAMS / "ucxx_pair.py"
        # A listener's connection starts on TCP.
        allowed = SAME_MACHINE | {"tcp"}
        output = self.job(*RUN, python, program, allowed=allowed, UCXPY_PROGRESS_MODE=mode)
        self.assertEqual(output, "tags, active messages and streams agree\n")

    def test_blocking(self):
        self.exchange("blocking")

    def test_polling(self):
        self.exchange("polling")

    def test_thread(self):
        self.exchange("thread")

    def test_thread_polling(self):
        self.exchange("thread-polling")


@slow
class Nixl(ClientTest):
    def test_two_agents_read_and_write_over_shared_memory(self):
        python = packages.nixl() / "bin/python"
        output = self.job(*RUN, python, PROGRAMS / "nixl_pair.py")
        self.assertIn("reads, writes and notifications agree", output)
        self.assertGreater(self.summary["bytes_sent"], 32 << 20)
