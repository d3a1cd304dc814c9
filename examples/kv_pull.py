"""A decoder pulls one request's pages out of a prefill server's KV cache, in every layer at once.

The server takes no part, and hears when it may reuse the pages.
"""

import multiprocessing
from multiprocessing.connection import Connection

import numpy as np

import ferrywire

LAYERS, PAGES, PAGE_BYTES, REQUEST = 8, 64, 4096, 17


def new_cache() -> list[np.ndarray]:
    # On a GPU: torch.zeros(PAGES, PAGE_BYTES, dtype=torch.uint8, device="cuda")
    return [np.zeros((PAGES, PAGE_BYTES), np.uint8) for _ in range(LAYERS)]


def prefill(pipe: Connection) -> None:
    worker, cache, pages = ferrywire.Worker(), new_cache(), [40, 3, 21]
    with worker.register(cache, readonly=True) as region:
        for index, layer in enumerate(cache):
            layer[pages] = np.array(pages)[:, None] + index
        pipe.send((worker.address, region.key, pages))
        worker.recv(b"", tag=REQUEST).wait(timeout=30)


def main() -> None:
    pipe, far = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=prefill, args=[far])
    server.start()

    worker, cache, free = ferrywire.Worker(), new_cache(), [0, 1, 2]
    local = worker.register(cache)
    address, key, pages = pipe.recv()
    peer = worker.connect(address)
    peer.open(key).read_blocks(
        local, remote_ids=pages, local_ids=free, block_bytes=PAGE_BYTES, notify=REQUEST
    ).wait(timeout=30)

    for index, layer in enumerate(cache):
        assert (layer[free] == np.array(pages)[:, None] + index).all()
    busiest = max(peer.traffic(), key=lambda row: row.bytes)
    print(f"pulled {len(pages)} pages of {LAYERS} layers by {busiest.path}")
    server.join()


if __name__ == "__main__":
    main()
