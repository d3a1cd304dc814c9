"""Regions, and tables of blocks."""

import os
import time
import unittest.mock
import weakref

import numpy as np
from pair import Case, paths, pattern
from test_arrays import Dlpack

BLOCKS, BLOCK = 1200, 576
SHUFFLED = np.random.default_rng(1).permutation(BLOCKS)


def cache(seed):
    return pattern(BLOCKS * BLOCK, seed).reshape(BLOCKS, BLOCK)


def blank():
    return np.zeros((BLOCKS, BLOCK), np.uint8)


def register(side, layers=1, readonly=False):
    side.layers = [cache(seed) for seed in range(layers)]
    side.region = side.worker.register(side.layers, readonly=readonly)
    return side.region.key


def layers_when_told(side, tag):
    side.worker.recv(b"", tag).wait()
    return side.layers


def layers_now(side):
    return side.layers


def close(side):
    side.region.close()


def compute_until_marked(side):
    """Holds the GIL, and ends only if a peer's write lands meanwhile."""
    end = time.monotonic() + 20
    while side.layers[0][0].any() and time.monotonic() < end:
        sum(range(10_000))
    return not side.layers[0][0].any()


class Blocks(Case):
    path = "cma"

    def open(self, *options):
        return self.peer.open(self.other.call(register, *options))

    def test_one_array(self):
        local, ids = blank(), SHUFFLED[:1000]
        self.open().read_blocks(local, remote_ids=ids, local_ids=ids, block_bytes=BLOCK).wait()
        self.assert_same(local[ids], cache(0)[ids])
        self.assertFalse(local[SHUFFLED[1000:]].any())
        self.assertIn(self.path, paths(self.peer))

    def test_layers_there_and_back_with_notifications(self):
        remote, local = self.open(3), [blank() for _ in range(3)]
        self.assertEqual(remote.layer_bytes, [BLOCKS * BLOCK] * 3)
        table = {"local_ids": range(BLOCKS), "block_bytes": BLOCK}
        remote.read_blocks(local, remote_ids=SHUFFLED, notify=1, **table).wait()
        self.other.call(layers_when_told, 1)
        self.other.start(layers_when_told, 2)
        with self.worker.register(local) as region:
            # Nobody waits for it, and this process makes no further call.
            remote.write_blocks(region, remote_ids=range(BLOCKS), notify=2, **table)
        for seed, layer in enumerate(self.other.result()):
            self.assert_same(layer, cache(seed)[SHUFFLED])

    def test_a_write_has_landed_when_it_ends(self):
        table = {"remote_ids": [7, 3], "local_ids": [0, 1], "block_bytes": BLOCK}
        self.open().write_blocks(cache(9).tobytes(), **table).wait()
        wanted = cache(0)
        wanted[[7, 3]] = cache(9)[:2]
        self.assert_same(self.other.call(layers_now)[0], wanted)

    def test_the_owner_is_busy_in_python(self):
        remote, local, table = self.open(), blank(), {"local_ids": [0], "block_bytes": BLOCK}
        self.other.start(compute_until_marked)
        remote.read_blocks(local, remote_ids=[5], **table).wait()
        remote.write_blocks(blank(), remote_ids=[0], **table).wait()
        self.assertTrue(self.other.result())
        self.assert_same(local[0], cache(0)[5])

    def test_ids_as_users_have_them(self):
        remote, ids = self.open(), np.array([9, 2, 100])
        typed = [ids.astype(kind) for kind in ("i1", "i4", "u4", "u8", ">i8")]
        strided = np.repeat(ids, 2)[::2]
        for given in (*typed, Dlpack(ids), strided, [*ids], (9, 2, 100), iter(ids.tolist())):
            local = blank()
            remote.read_blocks(
                local, remote_ids=given, local_ids=range(3), block_bytes=BLOCK
            ).wait()
            self.assert_same(local[:3], cache(0)[ids])
        remote.read_blocks(local, remote_ids=[], local_ids=ids[:0], block_bytes=BLOCK).wait()

    def test_a_bad_table_moves_nothing(self):
        remote, local = self.open(), blank()
        good = {"local": local, "remote_ids": [1, 2], "local_ids": [1, 2], "block_bytes": BLOCK}
        faults = [
            (IndexError, rf"remote_ids\[1\] is {BLOCKS}", {"remote_ids": [1, BLOCKS]}),
            (IndexError, r"local_ids\[1\] is -1", {"local_ids": np.array([1, -1], np.int32)}),
            (IndexError, "local array has 2 blocks", {"local": local.ravel()[: 3 * BLOCK - 1]}),
            (IndexError, "has 0 blocks", {"block_bytes": 2**63}),
            (ValueError, "2 local_ids, and 1 remote_ids", {"remote_ids": [1]}),
            (ValueError, "2 local layers", {"local": [local, local]}),
            (ValueError, "block_bytes", {"block_bytes": 0}),
            (ValueError, "strided", {"local": local[::2]}),
            (TypeError, "1.5", {"local_ids": [1.5, 2]}),
            (TypeError, "True", {"local_ids": np.array([True, True])}),
        ]
        for kind, text, fault in faults:
            for call in (remote.read_blocks, remote.write_blocks):
                self.assertRaisesRegex(kind, text, call, **good | fault)
        fixed = {"local": local.tobytes()}
        self.assertRaisesRegex(ValueError, "read-only", remote.read_blocks, **good | fixed)
        self.assertFalse(local.any())
        self.assert_same(self.other.call(layers_now)[0], cache(0))

    def test_keys_that_do_not_serve(self):
        key, local = self.other.call(register, 1, True), blank()
        for damaged in (b"", key[:-1], key + b"x", key[::-1], self.worker.address):
            self.assertRaisesRegex(ValueError, "key", self.peer.open, damaged)
        remote = self.peer.open(key)
        table = {"remote_ids": [1], "local_ids": [1], "block_bytes": BLOCK}
        self.assertRaisesRegex(ValueError, "allow", remote.write_blocks(local, **table).wait)
        self.other.call(close)
        self.assertRaisesRegex(ValueError, "revoked", remote.read_blocks(local, **table).wait)
        self.assertFalse(local.any())
        self.assert_same(self.other.call(layers_now)[0], cache(0))

    def test_a_dead_owner(self):
        other, local = self.another(), blank()
        remote = other.peer.open(other.call(register))
        other.kill()
        for call in (remote.read_blocks, remote.write_blocks):
            request = call(local, remote_ids=[1, 5], local_ids=[1, 2], block_bytes=BLOCK)
            self.assertRaises(ConnectionError, request.wait)
        self.assertFalse(local.any())

    def test_a_region_holds_its_arrays_until_it_is_closed(self):
        array = blank()
        alive, region = weakref.ref(array), self.worker.register(array)
        del array
        self.assertIsNotNone(alive())
        region.close()
        self.assertIsNone(alive())
        self.assertRaisesRegex(ValueError, "closed", self.worker.register, region)


class BlocksOverTcp(Blocks):
    path = "tcp"

    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(unittest.mock.patch.dict(os.environ, UCX_TLS="tcp"))
        super().setUpClass()
