"""Waits beside other threads, signals and asyncio."""

import asyncio
import signal
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
from pair import Case, echo, paths, pattern, send
from test_messages import call_at

ROUNDS = 300


def send_later(side, seconds, tag):
    time.sleep(seconds)
    send(side, 8, tag)


class Waiting(Case):
    def test_a_wait_lets_other_threads_run_and_cancel(self):
        array, never = bytearray(2), self.worker.recv(bytearray(1), 2)
        threading.Timer(0.05, self.itself.send, [b"hi", 1]).start()
        self.worker.recv(array, 1).wait()
        self.assertEqual(array, b"hi")
        threading.Timer(0.05, never.cancel).start()
        self.assertRaises(CancelledError, never.wait)

    def test_a_wait_answers_ctrl_c(self):
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        array = bytearray(2)
        request = self.worker.recv(array, 3)
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            request.wait()
        self.itself.send(b"hi", 3)
        request.wait()
        self.assertEqual(array, b"hi")

    def test_tasks_exchange_messages(self):
        async def trip(size):
            back = np.zeros(size, np.uint8)
            self.other.start(echo, size, 4)
            both = self.worker.recv(back, 4), self.peer.send(pattern(size), 4)
            received, _ = await asyncio.gather(*both)
            self.assertEqual(received.nbytes, size)
            self.assert_same(back, pattern(size))
            self.other.result()

        for size in (8, 3 << 20):
            asyncio.run(trip(size))
        self.assertEqual(paths(self.peer), {"shm", "cma"})

    def test_the_loop_sleeps(self):
        async def count_turns():
            selector, turns = asyncio.get_running_loop()._selector, []
            select = selector.select
            selector.select = lambda timeout: turns.append(1) or select(timeout)
            await self.worker.recv(bytearray(8), 5)
            return len(turns)

        self.other.start(send_later, 0.3, 5)
        self.assertLess(asyncio.run(count_turns()), 100)
        self.other.result()

    def test_a_cancelled_task_takes_its_receive_back(self):
        abandoned, array = bytearray(8), np.zeros(8, np.uint8)

        async def main():
            request = self.worker.recv(abandoned, 6)
            with self.assertRaises(TimeoutError):
                await asyncio.wait_for(request, 0.01)
            with self.assertRaises(TimeoutError):
                await self.worker.recv(abandoned, 6, timeout=0.01)
            self.other.call(send, 8, 6)
            await self.worker.recv(array, 6)

        asyncio.run(main())
        self.assert_same(array, pattern(8))
        self.assertEqual(abandoned, bytes(8))

    def test_tasks_accept_and_hear_of_a_death(self):
        async def main(other):
            with self.worker.listen("127.0.0.1") as listener:
                other.start(call_at, listener.address)
                client = await listener.accept()
            await client.recv(bytearray(5), 1)
            asyncio.get_running_loop().call_later(0.01, other.kill)
            with self.assertRaises(ConnectionError):
                await client.recv(bytearray(5), 1)

        asyncio.run(main(self.another()))

    def test_threads_and_loops_share_a_worker_and_lose_no_wake_up(self):
        """A counter goes round two loops and a thread, and any of them may take another's event."""

        def steps(index):
            counter = np.zeros(1, np.int64)
            for turn in range(ROUNDS):
                yield self.worker.recv(counter, 10 + index)
                self.assertEqual(counter[0], 3 * turn + index)
                if turn % 50 == 0:
                    time.sleep(0.002)
                yield self.itself.send(counter + 1, 10 + (index + 1) % 3)

        async def awaiting(index):
            for request in steps(index):
                await request

        with ThreadPoolExecutor() as pool:
            loops = [pool.submit(asyncio.run, awaiting(index)) for index in (1, 2)]
            self.itself.send(np.zeros(1, np.int64), 10)
            for request in steps(0):
                request.wait()
            for loop in loops:
                loop.result()
        self.worker.recv(bytearray(8), 10).wait()
