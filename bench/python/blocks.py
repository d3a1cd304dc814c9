"""Reads scattered blocks of another process's KV cache, with `read_blocks` and with NIXL on UCX.

Needs a GPU, PyTorch and NIXL. Each round has a new table, whose blocks are checked. A time runs
from having the ids to the end of the transfer; NIXL's leaves out the making of its descriptors.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import numpy.typing as npt
import torch  # type: ignore[import-not-found, unused-ignore]
from nixl import nixl_agent, nixl_agent_config  # type: ignore[import-not-found, unused-ignore]

import ferrywire

LAYERS, LAYER_BYTES, BLOCKS = 32, 64 << 20, 512
SIZES = (576, 4096, 16384, 65536)

Ids = npt.NDArray[np.int64]


def contents(layer: int) -> torch.Tensor:
    words = torch.arange(LAYER_BYTES // 4, dtype=torch.int32, device="cuda") * 7 + layer
    return words.view(torch.uint8)


class Side:
    def __init__(self, name: str, pipe: Connection) -> None:
        self.layers = [contents(layer) for layer in range(LAYERS)]
        torch.cuda.synchronize()
        self.bases = [layer.data_ptr() for layer in self.layers]
        self.agent = nixl_agent(name, nixl_agent_config(backends=["UCX"]))
        self.agent.register_memory([(at, LAYER_BYTES, 0, "") for at in self.bases], "VRAM")
        self.worker = ferrywire.Worker()
        self.region = self.worker.register(self.layers)
        metadata = self.agent.get_agent_metadata()
        pipe.send((metadata, self.bases, self.worker.address, self.region.key))
        metadata, self.peer_bases, address, key = pipe.recv()
        self.peer = self.agent.add_remote_agent(metadata)
        self.remote = self.worker.connect(address).open(key)

    def by_ferrywire(self, size: int, here: Ids, there: Ids) -> float:
        began = time.perf_counter()
        self.remote.read_blocks(
            self.region, remote_ids=there, local_ids=here, block_bytes=size
        ).wait(timeout=20)
        return time.perf_counter() - began

    def by_nixl(self, size: int, here: Ids, there: Ids) -> float:
        lists = []
        for bases, ids in ((self.bases, here), (self.peer_bases, there)):
            starts = np.add.outer(np.array(bases), ids * size).ravel()
            rows = np.stack([starts, np.full_like(starts, size), np.zeros_like(starts)], 1)
            lists.append(self.agent.get_xfer_descs(rows.astype(np.uint64), "VRAM"))
        handle = self.agent.initialize_xfer("READ", *lists, self.peer)
        began = time.perf_counter()
        state = self.agent.transfer(handle)
        while state == "PROC" and time.perf_counter() < began + 20:
            state = self.agent.check_xfer_state(handle)
        seconds = time.perf_counter() - began
        if state != "DONE":
            raise RuntimeError(f"NIXL's transfer is in state {state}")
        self.agent.release_xfer_handle(handle)
        return seconds

    def rate(self, read: Callable[[int, Ids, Ids], float], size: int, rounds: int) -> float:
        """The median of the rounds after the first, in GB/s."""
        random, count, times = np.random.default_rng(size), LAYER_BYTES // size, []
        for _ in range(1 + rounds):
            here, there = (random.choice(count, BLOCKS, replace=False) for _ in range(2))
            for layer in self.layers:
                layer.zero_()
            torch.cuda.synchronize()
            times.append(read(size, here, there))
            for index, layer in enumerate(self.layers):
                got, wanted = (
                    at[: count * size].view(count, size) for at in (layer, contents(index))
                )
                if not torch.equal(got[here], wanted[there]):
                    raise RuntimeError(f"{read.__name__} read wrong bytes into layer {index}")
        return LAYERS * BLOCKS * size / statistics.median(times[1:]) / 1e9


def own(pipe: Connection) -> None:
    _side = Side("owner", pipe)
    pipe.recv()


def main() -> None:
    near, far = multiprocessing.Pipe()
    owner = multiprocessing.get_context("spawn").Process(target=own, args=[far], daemon=True)
    owner.start()
    far.close()
    side = Side("reader", near)
    print(f"{LAYERS * BLOCKS} blocks of   read_blocks   NIXL on UCX   speed-up")
    for size in SIZES:
        ours, theirs = side.rate(side.by_ferrywire, size, 9), side.rate(side.by_nixl, size, 1)
        print(f"{size:13} B {ours:8.1f} GB/s {theirs:8.3f} GB/s {ours / theirs:10.0f}", flush=True)
    near.send(None)
    owner.join()


if __name__ == "__main__":
    main()
