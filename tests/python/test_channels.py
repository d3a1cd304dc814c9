"""Channels, on a GPU that is real or simulated."""

import gpu_arrays
import numpy as np
from gpu_arrays import needs
from pair import Case, pattern

import ferrywire

SIZE = 70_000


def open_both(peer, kind, timeout=None):
    held = kind(np.zeros(SIZE, np.uint8))
    ends = peer.send_channel(held.array, 1), peer.recv_channel(held.array, 1, timeout=timeout)
    for end in ends:
        end.matched.wait()
    return held, ends


def mirror(side, kind, rounds):
    """Sends back each message in the next round, and keeps its ends open."""
    side.held, side.ends = open_both(side.peer, kind)
    for _ in range(rounds):
        ferrywire.start(*side.ends, stream=side.held.stream)
    return side.held.host()


class Raw(Case):
    kind = gpu_arrays.Raw

    def test_a_graph_is_replayed_among_plain_starts(self):
        self.other.start(mirror, self.kind, 6)
        held, ends = open_both(self.peer, self.kind)
        self.assertIn(ends[0].path, ["gpu_ipc", "shm"])
        replay = held.capture(lambda stream: ferrywire.start(*ends, stream=stream))
        for value in (1, 2, 3):
            held.fill_late(value)
            replay()
            self.assert_same(held.host(), [0] * SIZE)
            ferrywire.start(*ends, stream=held.stream)
            self.assert_same(held.host(), [value] * SIZE)
        self.assert_same(self.other.result(), [0] * SIZE)
        for end in ends:
            end.check()
            end.close().wait()

    def test_a_timeout_and_a_dead_peer_raise(self):
        self.other.start(mirror, self.kind, 0)
        held, (send, receive) = open_both(self.peer, self.kind, timeout=0.01)
        self.other.result()
        ferrywire.start(receive, stream=held.stream)
        held.host()
        self.assertRaisesRegex(TimeoutError, "timeout", receive.check)
        for _ in range(2):
            ferrywire.start(send, stream=held.stream)
        self.other.kill()
        held.host()
        self.assertRaises(ConnectionError, send.check)

    def test_host_arrays_and_bad_input(self):
        stream, into = self.kind(pattern(8)).stream, np.zeros(SIZE, np.uint8)
        send = self.itself.send_channel(pattern(SIZE), 2)
        with self.assertRaisesRegex(ValueError, "matched"):
            ferrywire.start(send, stream=stream)
        self.assertRaisesRegex(ValueError, "read-only", self.itself.recv_channel, b"12", 2)
        receive = self.itself.recv_channel(into, 2)
        receive.matched.wait()
        ferrywire.start(send, receive, stream=stream)
        gpu_arrays.call("cuCtxSynchronize")
        self.assert_same(into, pattern(SIZE))
        send.close().wait()
        with self.assertRaisesRegex(ValueError, "closed"):
            ferrywire.start(send, stream=stream)


@needs("torch")
class Torch(Raw):
    kind = gpu_arrays.Torch


@needs("cupy")
class Cupy(Raw):
    kind = gpu_arrays.Cupy
