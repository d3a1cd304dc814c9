"""Reads scattered pieces from a NIXL agent that has no progress thread, and polls once a step.

It prints how many of the owner's steps the read took. `DRAM` or `VRAM` is the argument. The second
is from a stream-ordered pool, which only its owner can copy from.
"""

import ctypes
import multiprocessing
import random
import sys
import time
from multiprocessing.connection import Connection

from nixl_cu12._api import (  # type: ignore[import-not-found, unused-ignore]
    nixl_agent,
    nixl_agent_config,
)

PIECES, PIECE, STEP = 2048, 576, 0.01
SIZE = PIECES * PIECE
CONTENTS = random.Random(1).randbytes(SIZE)


class Side:
    def __init__(self, name: str, memory: str, contents: bytes, pipe: Connection) -> None:
        self.host = ctypes.create_string_buffer(contents, SIZE)
        self.address = ctypes.addressof(self.host)
        self.cuda = ctypes.CDLL("libcuda.so.1") if memory == "VRAM" else None
        if self.cuda:
            self.address = allocate(self.cuda)
            copy(self.cuda, self.address, ctypes.addressof(self.host))
        self.agent = nixl_agent(name, nixl_agent_config(enable_prog_thread=False))
        self.agent.register_memory([(self.address, SIZE, 0, "")], memory)
        pipe.send((self.agent.get_agent_metadata(), self.address))
        metadata, self.peer_address = pipe.recv()
        self.agent.add_remote_agent(metadata)

    def contents(self) -> bytes:
        if self.cuda:
            copy(self.cuda, ctypes.addressof(self.host), self.address)
        return self.host.raw


def allocate(cuda: ctypes.CDLL) -> int:
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemAllocAsync(ctypes.byref(address), ctypes.c_size_t(SIZE), None) == 0
    return address.value


def copy(cuda: ctypes.CDLL, to: int, source: int) -> None:
    assert cuda.cuMemcpy(*map(ctypes.c_uint64, (to, source, SIZE))) == 0
    assert cuda.cuCtxSynchronize() == 0


def own(memory: str, pipe: Connection, steps: ctypes.c_int) -> None:
    side = Side("owner", memory, CONTENTS, pipe)
    while not pipe.poll(STEP):
        side.agent.get_new_notifs()
        steps.value += 1


def read(memory: str, pipe: Connection, steps: ctypes.c_int) -> None:
    side = Side("reader", memory, bytes(SIZE), pipe)
    forwards = range(0, SIZE, PIECE)
    local, remote = (
        side.agent.get_xfer_descs([(base + at, PIECE, 0) for at in order], memory)
        for base, order in ((side.address, forwards), (side.peer_address, forwards[::-1]))
    )
    transfer = side.agent.initialize_xfer("READ", local, remote, "owner")
    before = steps.value
    state = side.agent.transfer(transfer)
    while state == "PROC":
        time.sleep(0)
        state = side.agent.check_xfer_state(transfer)
    taken = steps.value - before
    assert state == "DONE"
    assert side.contents() == b"".join(CONTENTS[at : at + PIECE] for at in forwards[::-1])
    side.agent.release_xfer_handle(transfer)
    side.agent.remove_remote_agent("owner")
    pipe.send("done")
    print(f"{PIECES} pieces in {taken} steps")


if __name__ == "__main__":
    processes = multiprocessing.get_context("spawn")
    here, there = processes.Pipe()
    counter = processes.RawValue(ctypes.c_int)
    owner = processes.Process(target=own, args=(sys.argv[1], there, counter), daemon=True)
    owner.start()
    there.close()
    read(sys.argv[1], here, counter)
    owner.join()
    assert owner.exitcode == 0
