"""Arrays on a GPU: the driver's own, which the simulated one has too, and two libraries'."""

import ctypes
import importlib.util
import unittest
from functools import cache

import numpy as np


def needs(module):
    is_there = importlib.util.find_spec(module)
    return unittest.skipUnless(is_there, f"needs {module} and a real GPU")


@cache
def driver():
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


def call(name, *arguments):
    words = (ctypes.c_size_t(at) if isinstance(at, int) else at for at in arguments)
    assert getattr(driver(), name)(*words) == 0, name


def made_by(name, *arguments):
    handle = ctypes.c_size_t()
    call(name, ctypes.byref(handle), *arguments)
    return handle.value


class Raw:
    """Each kind makes a copy of host bytes, and has `fill_late`, which queues a fill behind work,
    and `capture`, which returns what replays the work that its argument puts in a stream."""

    def __init__(self, host):
        self.size, self.address = host.size, made_by("cuMemAlloc_v2", host.size)
        call("cuMemcpy", self.address, host.ctypes.data, host.size)
        call("cuCtxSynchronize")
        self.array, self.stream = self, made_by("cuStreamCreate", 1)

    @property
    def __cuda_array_interface__(self):
        data = (self.address, False)
        return {"shape": (self.size,), "typestr": "|u1", "data": data, "stream": self.stream}

    def fill_late(self, value):
        call("cuMemsetD8Async", self.address, value, self.size, self.stream)

    def capture(self, queue):
        call("cuStreamBeginCapture_v2", self.stream, 0)
        queue(self.stream)
        call("cuStreamEndCapture", self.stream, ctypes.byref(graph := ctypes.c_size_t()))
        executable = made_by("cuGraphInstantiateWithFlags", graph, 0)
        return lambda: call("cuGraphLaunch", executable, self.stream)

    def host(self):
        host = np.zeros(self.size, np.uint8)
        call("cuStreamSynchronize", self.stream)
        call("cuMemcpy", host.ctypes.data, self.address, self.size)
        return host


class Torch:
    def __init__(self, host):
        import torch

        self.torch, self.stream = torch, torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        self.array = torch.from_numpy(host).cuda().view(torch.bfloat16)

    def fill_late(self, value):
        self.torch.cuda.set_stream(self.stream)
        self.torch.cuda._sleep(20_000_000)
        self.array.view(self.torch.uint8).fill_(value)

    def capture(self, queue):
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            queue(self.torch.cuda.current_stream())
        return graph.replay

    def host(self):
        self.stream.synchronize()
        return self.array.view(self.torch.uint8).cpu().numpy()


class Cupy:
    def __init__(self, host):
        import cupy

        self.stream = cupy.cuda.Stream(non_blocking=True).use()
        self.array, self.work = cupy.asarray(host), cupy.ones((4096, 4096))

    def fill_late(self, value):
        self.stream.use()
        for _ in range(50):
            self.work += 1
        self.array.fill(value)

    def capture(self, queue):
        self.stream.begin_capture()
        queue(self.stream)
        graph = self.stream.end_capture()
        return lambda: graph.launch(self.stream)

    def host(self):
        self.stream.synchronize()
        return self.array.get()
