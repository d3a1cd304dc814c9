"""Two ranks exchange CuPy or PyTorch buffers through mpi4py, and check every value on the host.

Buffers are new for each size and the allocator's cache is emptied, so addresses get reused.
"""

import sys
import time

import numpy as np
from mpi4py import MPI

# The largest spans several of PyTorch's expandable segments.
COUNTS = [1, 72, 4099, 65536, 1 << 20, (12 << 20) + 3]
TIMED_EXCHANGES = 20


class Cupy:
    def __init__(self):
        import cupy

        self.upload, self.download = cupy.asarray, cupy.asnumpy
        self.synchronize = cupy.cuda.runtime.deviceSynchronize
        self.empty_cache = cupy.get_default_memory_pool().free_all_blocks


class Torch:
    def __init__(self):
        import torch

        self.upload = lambda array: torch.from_numpy(array).cuda()
        self.download = lambda tensor: tensor.cpu().numpy()
        self.synchronize, self.empty_cache = torch.cuda.synchronize, torch.cuda.empty_cache


def values(rank, count, turn):
    return np.arange(count, dtype=np.int32) * 3 + rank + 1000 * turn


def exchange(gpu, count, turn):
    """Returns the seconds that a warm exchange takes."""
    world = MPI.COMM_WORLD
    peer = 1 - world.rank
    sent = gpu.upload(values(world.rank, count, turn))
    guarded = gpu.upload(np.full(count + 2, -1, np.int32))
    into = guarded[1:-1]
    gpu.synchronize()

    def swap():
        MPI.Request.Waitall([world.Irecv(into, peer), world.Isend(sent, peer)])

    swap()
    expected = np.concatenate([[-1], values(peer, count, turn), [-1]])
    assert np.array_equal(gpu.download(guarded), expected), f"{count} values differ"
    world.Barrier()
    began = time.perf_counter()
    for _ in range(TIMED_EXCHANGES):
        swap()
    seconds = (time.perf_counter() - began) / TIMED_EXCHANGES

    on_host = np.zeros(count, np.int32)
    world.Sendrecv(sent, peer, recvbuf=on_host, source=peer)
    assert np.array_equal(on_host, expected[1:-1]), f"{count} values differ on the host"
    return seconds


gpu = {"cupy": Cupy, "torch": Torch}[sys.argv[1]]()
for turn in range(2):
    times = []
    for count in COUNTS:
        times.append(f"{count * 4} B {exchange(gpu, count, turn) * 1e6:.0f} us")
        gpu.empty_cache()
if MPI.COMM_WORLD.rank == 0:
    print("values agree;", ", ".join(times))
