"""Arrays on a GPU, be it real or simulated."""

import gpu_arrays
import numpy as np
from gpu_arrays import needs
from pair import Case, paths, pattern, receive, send
from test_blocks import BLOCK, BLOCKS, SHUFFLED, cache

LONG = 4 << 20


def echo(side, kind, size, tag):
    held = kind(np.zeros(size, np.uint8))
    side.worker.recv(held.array, tag).wait()
    side.peer.send(held.array, tag).wait()


def register(side, kind):
    side.layers = [kind(cache(seed).ravel()) for seed in range(3)]
    side.region = side.worker.register([layer.array for layer in side.layers])
    return side.region.key


def layers_when_told(side, tag):
    side.worker.recv(b"", tag).wait()
    return [layer.host() for layer in side.layers]


class Raw(Case):
    kind = gpu_arrays.Raw

    def blank(self, size):
        return self.kind(np.zeros(size, np.uint8))

    def test_messages(self):
        for size in (8, LONG):
            out, back = self.kind(pattern(size)), self.blank(size)
            self.other.start(echo, self.kind, size, 1)
            self.peer.send(out.array, 1).wait()
            self.assertEqual(self.worker.recv(back.array, 1).wait().nbytes, size)
            self.assert_same(back.host(), pattern(size))
            self.other.result()
        self.assertIn("gpu_ipc", paths(self.peer))
        self.assertIn(self.peer.explain(out.array).path, ["gpu_ipc", "shm"])

    def test_queued_work_comes_first_with_or_without_a_stream(self):
        held = self.blank(1000)
        # The first launch of a kernel waits for the GPU.
        held.fill_late(1)
        for value, order in ((2, {}), (3, {"stream": held.stream})):
            self.other.start(receive, 1000, 2)
            held.fill_late(value)
            self.peer.send(held.array, 2, **order).wait()
            self.assert_same(self.other.result(), [value] * 1000)
            self.other.call(send, 1000, 2)
            held.fill_late(value)
            self.worker.recv(held.array, 2, **order).wait()
            self.assert_same(held.host(), pattern(1000))

    def test_later_work_waits_even_if_the_request_is_dropped(self):
        held = self.blank(1000)
        self.worker.recv(held.array, 3, stream=held.stream)
        forward = self.peer.send(held.array, 4, stream=held.stream)
        self.other.call(send, 1000, 3)
        forward.wait()
        self.assert_same(self.other.call(receive, 1000, 4), pattern(1000))

    def test_an_exchange_overlaps(self):
        out, back = self.kind(pattern(LONG)), self.blank(LONG)
        out.host()
        self.itself.send(out.array, 5, stream=back.stream, overlap=True)
        self.itself.recv(back.array, 5, stream=back.stream).wait()
        self.assert_same(back.host(), pattern(LONG))

    def test_what_is_no_stream(self):
        for wrong in ("default", True, -1):
            with self.assertRaisesRegex(TypeError, "stream"):
                self.peer.send(self.blank(8).array, stream=wrong)

    def test_blocks(self):
        remote = self.peer.open(self.other.call(register, self.kind))
        local = [self.blank(BLOCKS * BLOCK) for _ in range(3)]
        table = {"local_ids": range(BLOCKS), "block_bytes": BLOCK}
        remote.read_blocks([at.array for at in local], remote_ids=SHUFFLED, **table).wait()
        region = self.worker.register([at.array for at in local])
        remote.write_blocks(region, remote_ids=range(BLOCKS), notify=6, **table).wait()
        for seed, layer in enumerate(self.other.call(layers_when_told, 6)):
            self.assert_same(layer, cache(seed)[SHUFFLED].ravel())
        [row] = [row for row in self.peer.traffic() if row.path == "gpu_ipc"]
        self.assertGreaterEqual(row.bytes, 6 * BLOCKS * BLOCK)


@needs("torch")
class Torch(Raw):
    kind = gpu_arrays.Torch


@needs("cupy")
class Cupy(Raw):
    kind = gpu_arrays.Cupy
