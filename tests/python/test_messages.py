"""Sends and receives: what arrives, how they are taken back, and how they fail."""

import gc
import socket
import weakref
from concurrent.futures import CancelledError

import numpy as np
from pair import Case, echo, paths, pattern, receive, send

import ferrywire

LONG = 3 << 20


def send_and_close(side, tag):
    side.peer.send(b"last", tag).wait()
    side.peer.close().wait()


def call_at(side, address):
    peer = side.worker.connect(address)
    peer.send(b"hello", 1).wait()
    answer = bytearray(2)
    peer.recv(answer, 2).wait()
    return answer


class Messages(Case):
    def test_every_size_comes_back(self):
        for size in (0, 8, 5000, 70_001, LONG):
            self.other.start(echo, size, 1)
            back = np.zeros(size + 3, np.uint8)
            self.assertIsNone(self.peer.send(pattern(size), tag=1).wait(timeout=5))
            received = self.worker.recv(back, tag=1).wait()
            self.assertEqual((received.tag, received.nbytes), (1, size))
            self.assert_same(back, [*pattern(size), 0, 0, 0])
            self.other.result()
        self.assertEqual(paths(self.peer), {"shm", "cma"})

    def test_a_mask_leaves_bits_of_the_tag_open(self):
        self.other.call(send, 4, 2**64 - 1)
        received = self.worker.recv(bytearray(4), 0xFF00, mask=0xFF00).wait()
        self.assertEqual(received.tag, 2**64 - 1)

    def test_an_array_lives_while_in_flight_and_no_longer(self):
        array = pattern(LONG)
        alive = weakref.ref(array)
        self.peer.send(array, 2)
        del array
        gc.collect()
        self.assertIsNotNone(alive())
        self.assert_same(self.other.call(receive, LONG, 2), pattern(LONG))
        self.other.call(send, 1, 2)
        self.worker.recv(bytearray(1), 2).wait()
        self.assertIsNone(alive())

    def test_a_bytearray_cannot_move_under_a_receive(self):
        array = bytearray(4)
        request = self.worker.recv(array, 3)
        self.assertRaises(BufferError, array.extend, b"more")
        self.itself.send(b"four", 3)
        request.wait()
        array.extend(b"more")
        self.assertEqual(array, b"fourmore")

    def test_a_short_array_is_untouched_and_the_message_waits(self):
        for size in (100, LONG):
            short, whole = np.zeros(size - 1, np.uint8), np.zeros(size, np.uint8)
            early = self.worker.recv(short, 4)
            self.other.start(send, size, 4)
            self.assertRaisesRegex(ferrywire.Truncated, f"too short.* {size} bytes", early.wait)
            with self.assertRaises(ferrywire.Truncated) as late:
                self.worker.recv(short, 4).wait()
            self.assertEqual((late.exception.tag, late.exception.nbytes), (4, size))
            self.assertFalse(short.any())
            self.worker.recv(whole, 4).wait()
            self.assert_same(whole, pattern(size))
            self.other.result()

    def test_a_wait_that_times_out_leaves_the_operation_running(self):
        array = np.zeros(9, np.uint8)
        request = self.worker.recv(array, 5)
        for seconds in (0, -1, 0.01):
            self.assertRaises(TimeoutError, request.wait, seconds)
        self.assertRaisesRegex(ValueError, "not a number", request.wait, float("nan"))
        self.assertFalse(request.done())
        self.other.call(send, 9, 5)
        self.assertIs(request.wait(float("inf")), request.wait())
        self.assert_same(array, pattern(9))

    def test_what_is_taken_back_delivers_nothing(self):
        array = np.zeros(LONG, np.uint8)
        for start in (self.worker.recv, self.peer.send):
            self.assertRaises(TimeoutError, start(array, 6, timeout=0.01).wait)
            request = start(array, 6)
            request.cancel()
            self.assertRaises(CancelledError, request.wait)
        self.worker.recv(array, 6)
        self.other.start(echo, 7, 6)
        self.peer.send(pattern(7), 6).wait()
        self.assertEqual(self.worker.recv(bytearray(7), 6).wait().nbytes, 7)
        self.other.result()
        self.assertFalse(array.any())

    def test_explain_names_the_path_and_the_obstacles(self):
        short = self.peer.explain(b"short")
        self.assertEqual((short.path, short.ruled_out[0][0]), ("shm", "cma"))
        self.assertRegex(str(short), "^shm\nnot cma: messages under")
        self.assertEqual(self.peer.explain(pattern(LONG)).path, "cma")

    def test_counters_are_live(self):
        def sent():
            [row] = self.itself.traffic()
            self.assertEqual((row.path, row.memory), ("self", "host"))
            return np.array([row.messages, row.bytes])

        counts = []
        for _ in range(2):
            self.itself.send(b"12345", 7).wait()
            self.worker.recv(bytearray(5), 7).wait()
            counts.append(sent())
        self.assert_same(counts[1] - counts[0], [1, 5])


class Connections(Case):
    def test_a_dead_peer_fails_what_names_it(self):
        other, array = self.another(), np.zeros(LONG, np.uint8)
        other.call(send, 5, 1)
        requests = [other.peer.send(array, 2), other.peer.recv(array, 2)]
        other.kill()
        for request in requests:
            self.assertRaisesRegex(ConnectionError, "died", request.wait)
        self.assertRaises(ConnectionError, other.peer.send(b"late").wait)
        self.assertEqual(other.peer.recv(bytearray(5), 1).wait().nbytes, 5)
        self.assertFalse(array.any())

    def test_a_peer_that_closes_is_heard_out(self):
        other, array = self.another(), bytearray(4)
        requests = [other.peer.recv(array, 3) for _ in range(2)]
        other.call(send_and_close, 3)
        other.kill()
        requests[0].wait()
        self.assertEqual(array, b"last")
        self.assertRaises(ConnectionError, requests[1].wait)

    def test_a_closed_peer_says_so(self):
        peer = self.worker.connect(self.worker.address)
        pending = peer.send(pattern(LONG), 4)
        peer.close(force=True).wait()
        self.assertRaises(CancelledError, pending.wait)
        peer.close().wait()
        self.assertRaisesRegex(ValueError, "closed", peer.send, b"late")

    def test_bad_addresses(self):
        address, connect = self.worker.address, self.worker.connect
        for damaged in (b"", address[:-1], address[::-1]):
            self.assertRaisesRegex(ValueError, "address", connect, damaged)
        for mistyped in (address.hex(), None, ("localhost", "80")):
            self.assertRaisesRegex(TypeError, "host and a port", connect, mistyped)

    def test_a_listener_accepts_by_name(self):
        with self.worker.listen("localhost") as listener:
            host, port = listener.address
            self.assertEqual(host, "127.0.0.1")
            self.assertRaises(OSError, self.worker.listen, host, port)
            self.assertRaises(TimeoutError, listener.accept().wait, 0.01)
            self.other.start(call_at, ("localhost", port))
            client, greeting = listener.accept().wait(), bytearray(5)
            client.recv(greeting, 1).wait()
            client.send(b"hi", 2).wait()
            self.assertEqual((greeting, self.other.result()), (b"hello", b"hi"))
            self.assertLessEqual(paths(client), {"tcp", "shm"})
            waiting = listener.accept()
        self.assertRaisesRegex(CancelledError, "closed", waiting.wait)

    def test_nobody_listens(self):
        with socket.socket() as bound:
            bound.bind(("127.0.0.1", 0))
            request = self.worker.connect(bound.getsockname()).send(b"hello")
            self.assertRaises(ConnectionError, request.wait)
