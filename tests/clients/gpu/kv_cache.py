"""A decoder reads and writes pages of another process's KV cache through NIXL, and checks them.

Both agents run NIXL's progress thread, as they do by default. The owner's cache is on the GPU, or
with the argument `offload` in pinned host memory. Each line gives the best of a few transfers.
"""

import multiprocessing
import sys
import time

import numpy as np
import torch
from nixl import nixl_agent, nixl_agent_config

LAYERS, PAGES, MOVED, PAGE, ROUNDS = 32, 256, 128, 65536, 5


class Side:
    def __init__(self, name, device, pipe):
        torch.set_num_threads(1)
        self.pipe, self.device = pipe, device
        shape = {"size": (PAGES, PAGE // 4), "dtype": torch.int32, "device": device}
        self.layers = [torch.zeros(**shape, pin_memory=device == "cpu") for _ in range(LAYERS)]
        self.agent = nixl_agent(name, nixl_agent_config(backends=["UCX"]))
        self.memory = "DRAM" if device == "cpu" else "VRAM"
        self.bases = [layer.data_ptr() for layer in self.layers]
        self.agent.register_memory([(at, PAGES * PAGE, 0, "") for at in self.bases], self.memory)
        pipe.send((self.agent.get_agent_metadata(), self.bases, self.memory))
        metadata, self.peer_bases, self.peer_memory = pipe.recv()
        self.peer = self.agent.add_remote_agent(metadata)

    def values(self, seed, layer):
        ramp = torch.arange(MOVED * PAGE // 4, dtype=torch.int32, device=self.device)
        return (ramp * 7 + seed * LAYERS + layer).view(MOVED, -1)

    def fill(self, table, seed):
        for index, layer in enumerate(self.layers):
            layer[table] = self.values(seed, index)
        torch.cuda.synchronize()

    def check(self, table, seed):
        for index, layer in enumerate(self.layers):
            assert torch.equal(layer[table], self.values(seed, index)), f"layer {index} differs"

    def pages(self, bases, table, memory):
        starts = np.add.outer(np.array(bases), table * PAGE).ravel()
        rows = np.stack([starts, np.full_like(starts, PAGE), np.zeros_like(starts)], 1)
        return self.agent.get_xfer_descs(rows.astype(np.uint64), memory)

    def transfer(self, operation, own, theirs):
        """Returns the seconds that it takes."""
        local = self.pages(self.bases, own, self.memory)
        remote = self.pages(self.peer_bases, theirs, self.peer_memory)
        handle = self.agent.initialize_xfer(operation, local, remote, self.peer)
        began = time.perf_counter()
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        seconds = time.perf_counter() - began
        assert state == "DONE", state
        self.agent.release_xfer_handle(handle)
        return seconds

    def ask(self, *request):
        self.pipe.send(request)
        self.pipe.recv()


def own(device, pipe):
    side = Side("owner", device, pipe)
    while request := pipe.recv():
        getattr(side, request[0])(*request[1:])
        pipe.send(None)


def decode(pipe):
    side, random = Side("decoder", "cuda", pipe), np.random.default_rng(1)
    seconds = {"READ": [], "WRITE": []}
    for seed in range(0, 2 * ROUNDS, 2):
        here, there = (random.permutation(PAGES)[:MOVED] for _ in range(2))
        side.ask("fill", there, seed)
        seconds["READ"].append(side.transfer("READ", here, there))
        side.check(here, seed)
        side.fill(here, seed + 1)
        seconds["WRITE"].append(side.transfer("WRITE", here, there))
        side.ask("check", there, seed + 1)
    pipe.send(None)
    for operation, times in seconds.items():
        print(f"{operation}: {LAYERS * MOVED * PAGE / min(times) / 1e9:.1f} GB/s")


if __name__ == "__main__":
    near, far = multiprocessing.Pipe()
    arguments = ("cpu" if "offload" in sys.argv else "cuda", far)
    owner = multiprocessing.get_context("spawn").Process(target=own, args=arguments, daemon=True)
    owner.start()
    far.close()
    decode(near)
    owner.join()
    sys.exit(owner.exitcode)
