"""What counts as an array in host memory, by each protocol."""

import array
import ctypes
import mmap
import weakref

import numpy as np
from pair import Case, paths, pattern


class Dlpack:
    """Speaks nothing else, as a tensor of PyTorch's does."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDlpack(Dlpack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Interface:
    """The CUDA array interface, which may also name host memory."""

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__


PROTOCOLS = (np.asarray, Dlpack, OldDlpack, Interface)


class Arrays(Case):
    def move(self, source, destination):
        receive = self.worker.recv(destination, 1)
        self.itself.send(source, 1).wait()
        self.assertEqual(paths(self.itself), {"self"})
        return receive.wait().nbytes

    def test_dense_shapes(self):
        whole = np.arange(1, 61, dtype=np.int16).reshape(3, 4, 5)
        shapes = (whole, whole[1:], whole[1:2, 2:3], whole[:0], whole[0, 0, 1, ...], whole[::9])
        for protocol in PROTOCOLS:
            for source in shapes:
                with self.subTest(protocol=protocol, shape=source.shape):
                    got = np.zeros(source.shape, source.dtype)
                    self.assertEqual(self.move(protocol(source), protocol(got)), source.nbytes)
                    self.assert_same(got, source)

    def test_other_buffers_and_types(self):
        sent = pattern(24).tobytes()
        record = np.dtype([("Offset", "i4"), ("Other", "f4")])
        arrays = [np.zeros(3, kind) for kind in (record, "M8[ns]", "U2", ">u8")]
        others = [bytearray(24), array.array("d", [0] * 3), (ctypes.c_int * 6)(), mmap.mmap(-1, 24)]
        for buffer in arrays:
            for protocol in (np.asarray, Interface):
                buffer.view(np.uint8)[:] = 0
                self.move(sent, protocol(buffer))
                self.assertEqual(buffer.tobytes(), sent)
        for buffer in others:
            self.move(memoryview(sent), buffer)
            self.assertEqual(bytes(buffer), sent)

    def test_strided_arrays_are_refused(self):
        whole = np.zeros((4, 6), np.int32)
        for protocol in PROTOCOLS:
            for strided in (whole[:, :3], whole[::2], whole.T, whole[0, ::-1]):
                for call in (self.itself.send, self.worker.recv, self.worker.register):
                    self.assertRaisesRegex(ValueError, "strided", call, protocol(strided))

    def test_read_only_arrays_are_only_sent(self):
        fixed, got = pattern(8), np.zeros(8, np.uint8)
        fixed.flags.writeable = False
        for source in (fixed, Dlpack(fixed), Interface(fixed), fixed.tobytes()):
            self.assertRaisesRegex(ValueError, "read-only", self.worker.recv, source)
            got[:] = 0
            self.move(source, got)
            self.assert_same(got, fixed)

    def test_what_is_no_array(self):
        objects = np.array([None, "text"])
        records = np.zeros(2, [("a", "i4"), ("b", "O")])
        for wrong in (objects, records, Interface(objects)):
            self.assertRaisesRegex(TypeError, "Python objects", self.worker.recv, wrong)
        for wrong in ("text", [1, 2], None, 5):
            self.assertRaisesRegex(TypeError, type(wrong).__name__, self.itself.send, wrong)

    def test_each_protocol_keeps_its_array_and_lets_go(self):
        for protocol in PROTOCOLS:
            held = np.zeros(4, np.uint8)
            alive, request = weakref.ref(held), self.worker.recv(protocol(held), 2)
            del held
            self.itself.send(b"four", 2)
            self.assertIsNotNone(alive())
            request.wait()
            self.assertIsNone(alive())
