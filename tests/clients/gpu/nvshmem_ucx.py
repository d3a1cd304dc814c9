"""Puts and gets through NVSHMEM's UCX transport, by its host library. Says how far it gets."""

import ctypes
import os
from importlib import metadata

import cupy
import numpy as np
from mpi4py import MPI

COUNT = 1 << 18
world = MPI.COMM_WORLD
peer = 1 - world.rank


def reached(stage):
    world.Barrier()
    if world.rank == 0:
        print(f"reached: {stage}")


def values(rank):
    return np.arange(COUNT, dtype=np.int32) * 2 + rank


def symmetric(initial):
    address = nvshmem.nvshmem_malloc(initial.nbytes)
    assert address, "nvshmem_malloc failed"
    memory = cupy.cuda.UnownedMemory(address, initial.nbytes, None, device_id=0)
    array = cupy.ndarray(initial.shape, initial.dtype, cupy.cuda.MemoryPointer(memory, 0))
    array.set(initial)
    cupy.cuda.runtime.deviceSynchronize()
    return array


for name, value in {
    "NVSHMEM_BOOTSTRAP": "MPI",
    "NVSHMEM_REMOTE_TRANSPORT": "ucx",
    # Ranks on one machine would otherwise map each other's heaps and never call UCP.
    "NVSHMEM_DISABLE_P2P": "1",
    "NVSHMEM_DISABLE_NCCL": "1",
    "NVSHMEM_SYMMETRIC_SIZE": "64M",
}.items():
    os.environ.setdefault(name, value)

package = metadata.distribution("nvidia-nvshmem-cu13")
library = package.locate_file("nvidia/nvshmem/lib/libnvshmem_host.so.3")
nvshmem = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
nvshmem.nvshmem_malloc.argtypes = [ctypes.c_size_t]
nvshmem.nvshmem_malloc.restype = ctypes.c_void_p
for call in (nvshmem.nvshmem_putmem, nvshmem.nvshmem_getmem):
    call.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
reached(f"NVSHMEM {package.version} is loaded")

cupy.cuda.runtime.setDevice(0)
cupy.cuda.runtime.free(0)
status = nvshmem.nvshmemx_hostlib_init_attr(0, None)
assert status == 0, f"initialisation returned {status}"
reached("initialised")

own, put, got = (symmetric(values(seed)) for seed in (world.rank, -7, -7))
reached("symmetric memory is allocated")

nvshmem.nvshmem_putmem(put.data.ptr, own.data.ptr, own.nbytes, peer)
nvshmem.nvshmem_quiet()
nvshmem.nvshmem_barrier_all()
assert np.array_equal(put.get(), values(peer)), "the put differs"
reached("a put and a barrier, with the right values")

nvshmem.nvshmem_getmem(got.data.ptr, own.data.ptr, own.nbytes, peer)
nvshmem.nvshmem_barrier_all()
assert np.array_equal(got.get(), values(peer)), "the get differs"
reached("a get, with the right values")

nvshmem.nvshmemx_hostlib_finalize()
reached("finalised")
